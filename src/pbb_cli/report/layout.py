"""Arranges runs as the paper does: a group for each data set, architecture and prior, and a row for each
objective. Runs that differ only in their seed share a row."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pbb_cli.report.differences import (
    GROUPED_BY,
    NAMED_BY,
    Described,
    describe,
    differing,
    follows_from_a_sweep,
    swept_keys,
    varies,
)
from pbb_cli.report.run_names import RunNames
from pbb_cli.report.summary import prior_title
from pbb_cli.store.collection import Run

_PAPER_ORDER = (
    "fcn",
    "cnn4",
    "cnn9",
    "cnn13",
    "cnn15",
    "random",
    "learnt",
    "quad",
    "lambda",
    "classic",
    "bbb",
)


@dataclass(frozen=True)
class Row:
    members: tuple[Described, ...]

    @property
    def runs(self) -> list[Run]:
        return [member.run for member in self.members]

    def setting(self, key: str) -> str:
        """Its runs' value. They have several seeds, which are listed."""
        return ",".join(dict.fromkeys(member.settings.get(key, "") for member in self.members))

    def assignments(self, keys: Sequence[str]) -> list[str]:
        return [f"{key}={value}" for key in keys if (value := self.setting(key))]


@dataclass(frozen=True)
class Group:
    names: tuple[str, ...]  # one for each of GROUPED_BY
    rows: tuple[Row, ...]

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    @property
    def title(self) -> str:
        dataset, architecture, prior = self.names
        return f"{dataset}, {architecture}, {prior_title(prior)}"


@dataclass(frozen=True)
class Layout:
    groups: tuple[Group, ...]
    differing: tuple[str, ...]  # all the settings that differ between runs
    columns: tuple[str, ...]  # those that were swept, or that tell a group's rows apart
    of_groups: tuple[str, ...]  # those that have one value in each group. The rest follow from swept ones.
    names: RunNames

    @property
    def rows(self) -> list[Row]:
        return [row for group in self.groups for row in group.rows]

    @property
    def members(self) -> list[Described]:
        return [member for row in self.rows for member in row.members]

    @property
    def runs(self) -> list[Run]:
        return [member.run for member in self.members]

    @property
    def has_means(self) -> bool:
        return any(len(row.members) > 1 for row in self.rows)


def _rank(text: str) -> tuple[int, float, str]:
    if text in _PAPER_ORDER:
        return 0, _PAPER_ORDER.index(text), text
    try:
        return 1, float(text), text
    except ValueError:
        return 2, 0, text


def partition(runs: Sequence[Described], keys: Sequence[str]) -> dict[tuple[str, ...], list[Described]]:
    """By their values for `keys`: names in the paper's order, then numbers by size, then other text."""
    parts = defaultdict(list)
    for each in runs:
        parts[each.values(keys)].append(each)
    return {values: parts[values] for values in sorted(parts, key=lambda values: list(map(_rank, values)))}


def arrange(runs: Sequence[Run]) -> Layout:
    # A copy of a run, or one that differs only in keys that were ignored, must not pass for a second seed.
    by_identity = {
        (each.run.result.weights_sha256, repr(each.settings)): each for each in map(describe, runs)
    }
    distinct = list(by_identity.values())
    keys, swept = differing(distinct), swept_keys(distinct)
    set_by_hand = [key for key in keys if key not in swept and not follows_from_a_sweep(key, distinct)]
    of_groups = [key for key in set_by_hand if not varies(key, distinct, given=GROUPED_BY)]
    columns = [key for key in keys if key in (*swept, *set_by_hand) and key not in of_groups]
    for key in keys:  # no two rows may look the same
        if varies(key, distinct, given=[*NAMED_BY, *columns]):
            columns.append(key)
    row_keys = ["objective", *columns, *keys]
    groups = tuple(
        Group(names, tuple(Row(tuple(row)) for row in partition(members, row_keys).values()))
        for names, members in partition(distinct, GROUPED_BY).items()
    )
    return Layout(
        groups=groups,
        differing=tuple(keys),
        columns=tuple(columns),
        of_groups=tuple(of_groups),
        names=RunNames(runs),
    )
