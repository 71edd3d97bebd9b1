"""The columns of a table of runs: each figure's key, title, meaning and rounding, and which columns are shown."""

import csv
import io
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from decimal import ROUND_CEILING, ROUND_FLOOR
from pathlib import Path
from typing import Any

from pbb_cli.bounds.catalogue import BOUNDS, Facts, compare
from pbb_cli.data.decoding import as_utf8
from pbb_cli.errors import InputError, Interface, blaming
from pbb_cli.losses import CROSS_ENTROPY, ZERO_ONE
from pbb_cli.metrics import ANSWERED_ERROR, ERROR, Metric
from pbb_cli.report.grid import Mean
from pbb_cli.report.numbers import amount, rounded
from pbb_cli.report.summary import TUNING
from pbb_cli.report.tables.layout import NAMED_BY, Layout, short_key
from pbb_cli.report.tables.names import Names, function_name
from pbb_cli.settings.validate import suggestion
from pbb_cli.statement import MODEL
from pbb_cli.store.collection import Run
from pbb_cli.store.result import Result
from pbb_cli.user_code import Code, own_bound

COUNTS = ("jobs", "runs", "n")
COUNT_TITLES = {"jobs": "Jobs", "runs": "Runs", "n": "n", "confidence": "Confidence"}
_MOST_PUBLISHED_BYTES = 1 << 20


@dataclass(frozen=True)
class Measure:
    """A column of figures."""

    key: str
    title: str
    read: Callable[[Result], float | None]
    meaning: str = ""  # for the notes under a table
    safe_side: str | None = None  # the way in which a limit must be rounded (V8)
    places: int = 4
    higher_is_better: bool = False
    is_amount: bool = False  # it is in the user's own units, so `places` counts its significant digits
    defines_claim: bool = False  # as a threshold does, so it is neither rounded nor averaged

    @property
    def is_unverified(self) -> bool:
        return self.key.startswith("unverified_")

    def heading(self, names: Names) -> str:
        """Return the title, or the user's label. No label removes the mark of an unverified bound."""
        return names.label(self.key, self.title) + (" (unverified)" if self.is_unverified else "")

    def values(self, runs: Sequence[Run]) -> list[float]:
        return [value for run in runs if (value := self.read(run.result)) is not None]

    def cells(self, runs: Sequence[Run], *, extra_places: int = 0) -> Mean:
        """Return the mean and the sample standard deviation over the runs."""
        values, places = self.values(runs), self.places + extra_places
        if not values:
            return Mean()
        if self.defines_claim:
            shown = values if len(set(values)) > 1 else values[:1]
            return Mean(", ".join(repr(value).removesuffix(".0") for value in shown))
        mean = self._text(statistics.mean(values), places, self.safe_side)
        if len(values) == 1:
            return Mean(mean)
        return Mean(mean, self._text(statistics.stdev(values), 2 if self.is_amount else places, None))

    def _text(self, value: float, places: int, rounding: str | None) -> str:
        if self.is_amount:
            return amount(value, digits=places, rounding=rounding).replace(",", "")
        if rounding:
            return rounded(value, places, rounding)
        text = f"{value:.{places}f}"
        return f"{value:.1e}" if value and not float(text) else text  # only zero is printed as zero


def _certificate(loss: str, title: str, meaning: str = "") -> Measure:
    def read(result: Result) -> float | None:
        return result.certificate[loss].value if loss in result.certificate else None

    return Measure(f"certificate_{loss}", title, read, meaning, ROUND_CEILING)


def _part(key: str, title: str, part: Callable[[float, float, float], float], meaning: str = "") -> Measure:
    """Return a column that `part` computes from the empirical risk, its upper limit and the certificate."""

    def read(result: Result) -> float | None:
        if own := result.unverified_term:
            return part(own.empirical, own.empirical_upper, result.unverified[ZERO_ONE.name])
        if (certificate := result.certificate.get(ZERO_ONE.name)) is None or certificate.step:
            return None
        return part(certificate.main_term.empirical, certificate.main_term.empirical_upper, certificate.value)

    return Measure(key, title, read, meaning)


def _kl_per_example(result: Result) -> float | None:
    has_kl = result.certificate and result.main_certificate.predictor != MODEL and not result.is_indirect
    term = result.main_certificate.main_term if has_kl else result.unverified_term
    return term.kl / term.n if term else None


def _disagreement(result: Result) -> float | None:
    return result.main_certificate.terms[-1].empirical if result.comparison else None


def _test_error(predictor: str | None, title: str, meaning: str = "") -> Measure:
    """Return the column of a predictor's test error. None stands for the predictor that is certified."""
    return Measure(
        f"test_{predictor or 'stochastic'}", title, lambda result: result.test_error(predictor), meaning
    )


def _test_cross_entropy(predictor: str, title: str) -> Measure:
    def read(result: Result) -> float | None:
        return (result.test or {}).get(predictor, {}).get(CROSS_ENTROPY.name)

    return Measure(f"test_{predictor}_cross_entropy", title, read, _CE)


def _validation_error(predictor: str, title: str) -> Measure:
    def read(result: Result) -> float | None:
        return getattr(result.validation, predictor).get(ZERO_ONE.name) if result.validation else None

    return Measure(f"validation_{predictor}", title, read, TUNING)


_CE = "CE is the cross-entropy, bounded and scaled to lie between 0 and 1."
_OTHER_BOUND = "Each further bound holds on its own, at the run's confidence."
_PARTS = "The empirical risk, the Monte Carlo slack and what the KL adds sum to the limit."
_UNCERTIFIED = "The stochastic predictor's certificate does not cover its mean or its ensemble."

CERTIFICATE = _certificate(ZERO_ONE.name, "Certificate")
CROSS_ENTROPY_CERTIFICATE = _certificate(CROSS_ENTROPY.name, "Certificate (CE)", _CE)
UNVERIFIED = Measure(
    "unverified_zero_one", "Own bound", lambda result: result.unverified.get(ZERO_ONE.name), "", ROUND_CEILING
)
STAND_IN = replace(  # the unverified figure of a run with no certificate, which is marked and takes its place
    UNVERIFIED,
    key="unverified_only",
    title="Bound",
    read=lambda result: None if result.certificate else UNVERIFIED.read(result),
)
KL_PER_EXAMPLE = Measure("kl_over_n", "KL/n", _kl_per_example, places=5)
EMPIRICAL = _part("empirical_zero_one", "Empirical risk", lambda risk, _, __: risk)
PARTS = (
    EMPIRICAL,
    _part("monte_carlo_slack", "Monte Carlo slack", lambda risk, upper, _: upper - risk, _PARTS),
    _part("kl_adds", "What the KL adds", lambda _, upper, certificate: certificate - upper, _PARTS),
)
DISAGREEMENT = Measure(
    "disagreement",
    "Disagreement",
    _disagreement,
    "A limit by disagreement is another predictor's certificate, plus a limit on how often the two differ on "
    "unlabelled inputs.",
)
HOLDOUT_BOUND = Measure(
    "holdout",
    "Hold-out bound",
    lambda result: result.holdout.value if result.holdout else None,
    "The hold-out bound is about another predictor, the prior's mean. Quoting the lower of the two limits doubles "
    "the chance of being wrong.",
    ROUND_CEILING,
)
TEST_ERROR = _test_error(None, "Test error")
TEST_MEAN = _test_error("mean", "Test error (mean)", _UNCERTIFIED)
TEST_ENSEMBLE = _test_error("ensemble", "Test error (ensemble)", _UNCERTIFIED)
TEST_PRIOR = _test_error("prior", "Test error (prior mean)")
VALIDATION = (
    _validation_error("mean", "Validation (mean)"),
    _validation_error("stochastic", "Validation (stochastic)"),
)
_OTHERS = (  # these follow the limits
    KL_PER_EXAMPLE,
    EMPIRICAL,
    HOLDOUT_BOUND,
    TEST_ERROR,
    TEST_MEAN,
    TEST_ENSEMBLE,
    TEST_PRIOR,
    _test_error("cross_validated", "Test error (CV)", "CV is a cross-validated baseline."),
    *VALIDATION,
    _test_cross_entropy("stochastic", "Test CE"),
    _test_cross_entropy("mean", "Test CE (mean)"),
    _test_cross_entropy("ensemble", "Test CE (ensemble)"),
    *PARTS[1:],
    DISAGREEMENT,
)


def headed_by(measure: Measure, runs: Sequence[Run]) -> Measure:
    """Return the measure whose heading a column takes. One that holds only unverified figures is no certificate's."""
    is_stand_in = measure is CERTIFICATE and STAND_IN.values(runs) and not CERTIFICATE.values(runs)
    return STAND_IN if is_stand_in else measure


def stored_bound(runs: Sequence[Run]) -> Measure:
    """Return the column of `certify.target` for the certified runs, under its name if they share one."""
    column = replace(UNVERIFIED, read=lambda result: UNVERIFIED.read(result) if result.certificate else None)
    names = {str(run.result.config["certify"].get("target")) for run in runs if column.values([run])}
    return replace(column, title=function_name(*names)) if len(names) == 1 else column


def metric_columns(runs: Sequence[Run]) -> list[Measure]:
    """Return the limit and the test figure of each metric but the error rate, and the constants that define them."""
    metrics = dict.fromkeys(metric for run in runs for metric in run.result.scoring.stated)
    constants = [each for each in map(_constant, ("threshold", "cap", "tolerance")) if each.values(runs)]
    return [*(each for metric in metrics if metric is not ERROR for each in _of_metric(metric)), *constants]


def _constant(name: str) -> Measure:
    return Measure(name, name.capitalize(), lambda result: getattr(result.scoring, name), defines_claim=True)


def _of_metric(metric: Metric) -> tuple[Measure, Measure]:
    def limit(result: Result) -> float | None:
        """Where nothing is proved, the limit is the worst value, so that a mean over runs does not skip it."""
        certificate = result.certificate.get(metric.loss_name)
        return metric.in_own_units(certificate.value, result.scoring) if certificate else None

    def test(result: Result) -> float | None:
        loss = next(iter((result.test or {}).values()), {}).get(metric.loss_name)  # the run's own predictor
        return None if loss is None else metric.in_own_units(loss, result.scoring)

    name = metric.loss_name if metric is ANSWERED_ERROR else metric.name
    words, is_lower = name.replace("_", " "), metric.higher_is_better
    meaning = f"The certificate on {words} is a lower limit." if is_lower else ""
    side = ROUND_FLOOR if is_lower else ROUND_CEILING
    common: dict[str, Any] = {"is_amount": not metric.is_share, "higher_is_better": is_lower}
    return (
        Measure(f"certificate_{name}", f"Certificate ({words})", limit, meaning, side, **common),
        Measure(f"test_{name}", f"Test {words}", test, **common),
    )


def bound_names(text: str) -> list[str]:
    """Return the names in the value of `--bounds`. One with a colon is the user's own function."""
    names = list(BOUNDS) if text == "all" else list(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        if name not in BOUNDS and ":" not in name:
            raise InputError(
                f"There is no bound {name!r}.{suggestion(name, BOUNDS)} Choose from all, {', '.join(BOUNDS)}."
            )
    return names


def facts_of(result: Result) -> Facts | None:
    """Return the inputs for other bounds on a run's 0-1 risk, or None unless it has one KL against one prior."""
    entry = result.certificate.get(ZERO_ONE.name)
    if not (entry and entry.bound in ("kl", "catoni") and 0 < entry.delta < 1) or result.lists_metrics:
        return None
    term = entry.main_term
    constants = {"kl": term.kl + term.log_union}
    if entry.parameters.get("c", 0) > 0:
        constants["c"] = entry.parameters["c"]
    return Facts(term.empirical_upper, term.n, term.delta, constants, zero_one=False)


def bound_columns(names: Sequence[str], runs: Sequence[Run]) -> tuple[list[Measure], list[str]]:
    """Return the columns of `--bounds`, and the names of the bounds that do not apply to some run."""
    built_in, results = [name for name in names if name in BOUNDS], [run.result for run in runs]
    found: dict[int, dict[str, float | None]] = {id(result): {} for result in results}
    own = {name: own_bound(Code("--bounds", name)) for name in names if name not in BOUNDS}
    for result in results:
        if facts := facts_of(result):
            comparison, inputs = compare(facts, built_in), (facts.q, facts["kl"], facts.n, facts.delta)
            found[id(result)] = {name: function(*inputs) for name, function in own.items()}
            found[id(result)] |= {**comparison.values, "lowest": comparison.lowest}

    def column(name: str, kind: str, title: str, meaning: str) -> Measure:
        return Measure(
            f"{kind}_{name}", title, lambda result: found[id(result)].get(name), meaning, ROUND_CEILING
        )

    def own_title(target: str) -> str:
        name = function_name(target)
        return name if list(map(function_name, own)).count(name) == 1 else target

    columns = [
        column(name, "unverified", own_title(name), "")
        if name in own
        else column(name, "bound", name, _OTHER_BOUND)
        for name in names
    ]
    if len(built_in) > 1:
        meaning = (
            "Lowest is the least of the built-in bounds, after a union bound over those that were named."
        )
        columns.append(column("lowest", "bound", "Lowest", meaning))
    bounded = [found[id(result)] for result in results if result.has_bound]
    return columns, [name for name in names if any(name not in values for values in bounded)]


@dataclass(frozen=True)
class Published:
    """Someone else's figures, which `--beside` shows as they are written."""

    columns: Sequence[str] = ()
    rows: dict[tuple[str, ...], tuple[str, ...]] = field(default_factory=dict)  # by the values of NAMED_BY

    def cells(self, names: Sequence[str]) -> tuple[str, ...]:
        return self.rows.get(tuple(name.lower() for name in names), ("not listed",) * len(self.columns))


def read_published(path: Path | None) -> Published:
    if path is None:
        return Published()
    if not path.is_file() or path.stat().st_size > _MOST_PUBLISHED_BYTES:
        raise InputError(f"{path} is not a file of at most 1 MiB. Give --beside a small CSV file.")
    with Interface(takes=lambda key: False).wording_errors(), blaming(path):
        text = as_utf8(path.read_bytes())[0].decode()
    for separator in ",;\t|":
        try:
            table = [
                list(map(str.strip, row)) for row in csv.reader(io.StringIO(text, None), delimiter=separator)
            ]
        except csv.Error:
            continue
        for line, header in enumerate(table):
            if set(NAMED_BY) <= {cell.lower() for cell in header}:
                return _published(path, header, table[line + 1 :])
    raise InputError(f"{path} has no header with the columns {', '.join(NAMED_BY)}. Add one.")


def _published(path: Path, header: list[str], table: list[list[str]]) -> Published:
    keys = [[cell.lower() for cell in header].index(key) for key in NAMED_BY]
    shown = [index for index, cell in enumerate(header) if cell and index not in keys]
    rows: dict[tuple[str, ...], tuple[str, ...]] = {}
    for row in table:
        if any(row[len(header) :]):
            raise InputError(f"{path} has a row with more cells than its header: {row}. Quote any commas.")
        cells = row + [""] * len(header)
        key, values = tuple(cells[index].lower() for index in keys), tuple(cells[index] for index in shown)
        if all(key) and rows.setdefault(key, values) != values:
            raise InputError(f"{path} has two rows for {', '.join(key)}. Keep one.")
    return Published([header[index] for index in shown], rows)


@dataclass(frozen=True)
class Columns:
    """A table's columns, from left to right."""

    settings: Sequence[str]
    counts: Sequence[str]  # some of COUNTS
    measures: Sequence[Measure]
    published: Published
    asked_for: Sequence[str]  # the keys that the user named

    def filled_by(self, runs: Sequence[Run]) -> "Columns":
        """Return the columns without the measures that none of these runs has."""
        has_mark = bool(STAND_IN.values(runs))
        kept = [each for each in self.measures if each.values(runs) or (has_mark and each is CERTIFICATE)]
        return replace(self, measures=kept)


def all_measures(runs: Sequence[Run], more: Sequence[Measure]) -> list[Measure]:
    """Return every column of figures, in CSV's order. `more` are those of `--bounds`."""
    return [
        CERTIFICATE,
        *metric_columns(runs),
        *more,
        CROSS_ENTROPY_CERTIFICATE,
        stored_bound(runs),
        *_OTHERS,
    ]


def _usual_measures(runs: Sequence[Run], more: Sequence[Measure], *, is_brief: bool) -> list[Measure]:
    """Return a paper's columns, and two more unless it is brief. A run with no certificate adds what it has."""
    usual = [CERTIFICATE, *metric_columns(runs), *more, stored_bound(runs)]
    usual += [EMPIRICAL, KL_PER_EXAMPLE, DISAGREEMENT, *([] if is_brief else [HOLDOUT_BOUND]), TEST_ERROR]
    if not is_brief or TEST_MEAN.values([run for run in runs if not TEST_ERROR.values([run])]):
        usual.append(TEST_MEAN)
    uncertified = [run for run in runs if not (run.result.certificate or run.result.unverified)]
    return usual + [each for each in VALIDATION if each.values(uncertified)]


def choose(
    layout: Layout, form: str, *, picked: Sequence[str], more: Sequence[Measure], published: Published
) -> Columns:
    """Return a format's usual columns, or the `picked` ones. The settings that name a row, and `more`, always stay.

    The format `narrow` is plain text with a paper's columns.
    """
    settings = [*NAMED_BY, *layout.differing_keys] if form == "csv" else ["objective", *layout.row_keys]
    by_key = {measure.key: measure for measure in all_measures(layout.runs, more)}
    if form in ("csv", "json") or UNVERIFIED.key in picked:  # the column then holds the figure of every run
        by_key[UNVERIFIED.key] = replace(by_key[UNVERIFIED.key], read=UNVERIFIED.read)
    usual = _usual_measures(layout.runs, more, is_brief=form in ("tex", "narrow"))
    counts = _usual_counts(layout, form)
    sets = {
        "all": [*counts, *by_key],
        "usual": [*counts, *(by_key if form == "csv" else (each.key for each in usual))],
    }
    names = [short_key(name) for word in picked or ["usual"] for name in sets.get(word, [word])]
    names = list(dict.fromkeys([*names, *(measure.key for measure in more)]))

    all_settings, known = layout.names.values, [*sets, *by_key, *COUNTS, *published.columns]
    for name in names:
        if name not in known and name not in all_settings:
            raise InputError(
                f"There is no column {name!r}.{suggestion(name, [*known, *all_settings])} "
                f"Choose from {', '.join(known)}, or name a setting such as seed."
            )
    settings += [name for name in names if name in all_settings and name not in settings]
    counts = [name for name in names if name in COUNTS]
    confidences = {run.result.scoring.confidence for run in layout.runs if run.result.certificate}
    if form != "csv" and len(confidences) > 1:
        counts.append("confidence")
    measures = [by_key[name] for name in names if name in by_key]
    return Columns(settings, counts, measures, published, names if picked else ())


def label_targets(runs: Sequence[Run], more: Sequence[Measure]) -> list[str]:
    """Return the keys and the titles of the columns that are not settings, by which `--label` finds them."""
    of_measures = (name for each in all_measures(runs, more) for name in (each.key, each.title))
    return [*of_measures, *COUNT_TITLES, *COUNT_TITLES.values()]


def _usual_counts(layout: Layout, form: str) -> list[str]:
    if form == "csv":
        return ["runs", "jobs", "n"]
    if form == "tex":  # the caption and the groups' titles give the counts that do not vary
        is_shown = {
            "runs": len({len(row.runs) for row in layout.rows}) > 1,
            "n": any(len({run.result.data.n_bound for run in group.runs}) > 1 for group in layout.groups),
        }
    else:
        has_jobs = any(run.job is not None for run in layout.runs)
        is_shown = {"jobs": has_jobs, "runs": layout.has_means and (form == "md" or not has_jobs)}
    return [key for key, shown in is_shown.items() if shown]
