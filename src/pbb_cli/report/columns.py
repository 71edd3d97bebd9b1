"""Which columns a table has, by default or as `--columns` picks them, and what their cells hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pbb_cli.errors import InputError
from pbb_cli.report.differences import NAMED_BY, describe, short_key
from pbb_cli.report.layout import Group, Layout, Row
from pbb_cli.report.measures import (
    CERTIFICATE,
    KL_ADDS,
    MONTE_CARLO_SLACK,
    OTHER_COLUMNS,
    TEST_CROSS_ENTROPIES,
    Measure,
    metric_columns,
)
from pbb_cli.report.published import Published
from pbb_cli.settings.validate import flatten, suggestion
from pbb_cli.store.collection import Run

JOBS, RUNS, N = "jobs", "runs", "n"
COUNTS = (JOBS, RUNS, N)
_TITLES = {"objective": "Objective", JOBS: "Jobs", RUNS: "Runs"}
_ON_REQUEST = (*TEST_CROSS_ENTROPIES, MONTE_CARLO_SLACK, KL_ADDS)


@dataclass(frozen=True)
class Columns:
    """In the order in which they stand."""

    settings: tuple[str, ...]
    counts: tuple[str, ...]  # of COUNTS
    measures: tuple[Measure, ...]
    published: Published
    asked_for: tuple[str, ...]  # the keys of those that the user named, which no narrow terminal loses

    @property
    def labels(self) -> tuple[str, ...]:
        return *self.settings, *self.counts

    @property
    def label_titles(self) -> list[str]:
        return [_TITLES.get(key, key) for key in self.labels]

    def label_cells(self, layout: Layout, row: Row) -> list[str]:
        counts = {
            JOBS: layout.names.of(row.runs),
            RUNS: str(len(row.runs)),
            N: ",".join(dict.fromkeys(str(run.result.data.n_bound) for run in row.runs)),
        }
        return [*map(row.setting, self.settings), *(counts[key] for key in self.counts)]

    def published_cells(self, group: Group, row: Row) -> tuple[str, ...]:
        return self.published.cells((*group.names, row.setting("objective")))


def choose(
    layout: Layout, form: str, *, picked: Sequence[str], more: Sequence[Measure], published: Published
) -> Columns:
    """The settings that name a row are always there, and so are `more` and `published`."""
    settings = [*NAMED_BY, *layout.differing] if form == "csv" else ["objective", *layout.columns]
    measures = [CERTIFICATE, *metric_columns(layout.runs), *more, *OTHER_COLUMNS]
    asked_for = (*map(short_key, picked), *(measure.key for measure in more))
    if not picked:
        measures += {"csv": _ON_REQUEST, "tex": TEST_CROSS_ENTROPIES}.get(form, ())
        return Columns(tuple(settings), _usual_counts(layout, form), tuple(measures), published, asked_for)

    by_key = {measure.key: measure for measure in (*measures, *_ON_REQUEST)}
    all_settings = dict.fromkeys(key for member in layout.members for key in member.settings)
    names, known = list(dict.fromkeys(map(short_key, picked))), [*by_key, *COUNTS, *published.columns]
    for name in names:
        if name not in known and name not in all_settings:
            raise InputError(
                f"There is no column {name!r}.{suggestion(name, [*known, *all_settings])} "
                f"Choose from {', '.join(known)}, or name a setting such as seed."
            )
    chosen = [by_key[name] for name in names if name in by_key]
    return Columns(
        settings=tuple(dict.fromkeys([*settings, *(name for name in names if name in all_settings)])),
        counts=tuple(name for name in names if name in COUNTS),
        measures=tuple(dict.fromkeys([*chosen, *more])),
        published=published,
        asked_for=asked_for,
    )


def picked_values(run: Run, layout: Layout, columns: Columns) -> dict[str, Any]:
    """Those of one run, unrounded, for JSON."""
    stored = {short_key(key): value for key, value in flatten(run.result.config).items()}
    values = describe(run).settings | stored
    values |= {JOBS: layout.names.of([run]), RUNS: 1, N: run.result.data.n_bound}
    values |= {measure.key: measure.read(run.result) for measure in columns.measures}
    return {name: values.get(name) for name in columns.asked_for}


def _usual_counts(layout: Layout, form: str) -> tuple[str, ...]:
    if form == "csv":
        return RUNS, JOBS, N
    if form == "tex":  # its caption and its headings give those that do not vary
        is_shown = {
            RUNS: len({len(row.runs) for row in layout.rows}) > 1,
            N: any(len({run.result.data.n_bound for run in group.runs}) > 1 for group in layout.groups),
        }
    else:
        has_jobs = any(run.job is not None for run in layout.runs)
        is_shown = {JOBS: has_jobs, RUNS: layout.has_means and (form == "md" or not has_jobs)}
    return tuple(key for key, shown in is_shown.items() if shown)
