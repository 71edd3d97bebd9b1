"""The figures that a table can show for a run."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pbb_cli.losses import CROSS_ENTROPY, ZERO_ONE
from pbb_cli.metrics import ANSWERED_ERROR, ERROR, Metric
from pbb_cli.report.numbers import amount, amount_up, rounded_down, rounded_up
from pbb_cli.statement import MODEL
from pbb_cli.store.collection import Run
from pbb_cli.store.result import Result


@dataclass(frozen=True)
class Measure:
    key: str
    title: str
    read: Callable[[Result], float | None]
    is_limit: bool = False  # an upper limit, which must be rounded up
    places: int = 4
    is_lower_limit: bool = False  # which must be rounded down
    is_amount: bool = False  # in the user's own units, so `places` counts its significant digits
    defines_claim: bool = False  # as a threshold does, so it is neither rounded nor averaged

    def values(self, runs: Sequence[Run]) -> list[float]:
        return [value for run in runs if (value := self.read(run.result)) is not None]

    def mean(self, runs: Sequence[Run]) -> float | None:
        return statistics.mean(values) if (values := self.values(runs)) else None

    def cells(self, runs: Sequence[Run], *, extra_places: int = 0) -> tuple[str, str]:
        """The mean and the sample standard deviation. Each is empty if there are too few runs for it."""
        values, places = self.values(runs), self.places + extra_places
        if not values:
            return "", ""
        if self.defines_claim:
            shown = values if len(set(values)) > 1 else values[:1]
            return ", ".join(repr(value).removesuffix(".0") for value in shown), ""
        mean = statistics.mean(values)
        deviation = _never_zero(statistics.stdev(values), places) if len(values) > 1 else ""
        if self.is_amount:
            spread = amount(statistics.stdev(values), digits=2) if deviation else ""
            text = amount_up(mean, places) if self.is_limit else amount(mean, digits=places)
            return text.replace(",", ""), spread.replace(",", "")
        if self.is_lower_limit:
            return rounded_down(mean, places), deviation
        if self.is_limit:
            return rounded_up(mean, places), deviation
        return _never_zero(mean, places), deviation


def _never_zero(value: float, places: int) -> str:
    """Unless it is zero. A tiny KL/n, or a tiny deviation, gets an exponent."""
    text = f"{value:.{places}f}"
    return f"{value:.1e}" if value and not float(text) else text


def _certificate(loss: str) -> Callable[[Result], float | None]:
    return lambda result: result.certificate[loss].value if loss in result.certificate else None


def _term(name: str) -> Callable[[Result], float | None]:
    def read(result: Result) -> float | None:
        entry = result.certificate.get(ZERO_ONE.name)
        return getattr(entry.main_term, name) if entry else None

    return read


def _kl_per_example(result: Result) -> float | None:
    term = result.main_certificate.main_term if result.certificate else None
    return term.kl / term.n if term and result.main_certificate.predictor != MODEL else None


def _test_error(predictor: str | None) -> Callable[[Result], float | None]:
    return lambda result: result.test_error(predictor)


def _test_cross_entropy(predictor: str) -> Callable[[Result], float | None]:
    return lambda result: (result.test or {}).get(predictor, {}).get(CROSS_ENTROPY.name)


def _gap(lower: Measure, upper: Measure) -> Callable[[Result], float | None]:
    def read(result: Result) -> float | None:
        start, end = lower.read(result), upper.read(result)
        return None if start is None or end is None else end - start

    return read


def _validation_error(predictor: str) -> Callable[[Result], float | None]:
    return lambda result: (
        getattr(result.validation, predictor).get(ZERO_ONE.name) if result.validation else None
    )


CERTIFICATE = Measure("certificate_zero_one", "Cert. 0-1", _certificate(ZERO_ONE.name), is_limit=True)
EMPIRICAL = Measure("empirical_zero_one", "Empirical", _term("empirical"))
EMPIRICAL_UPPER = Measure("empirical_upper_zero_one", "Upper", _term("empirical_upper"), is_limit=True)
HOLDOUT = Measure(
    "holdout", "Hold-out", lambda result: result.holdout.value if result.holdout else None, is_limit=True
)
CROSS_ENTROPY_CERTIFICATE = Measure(
    "certificate_cross_entropy", "Cert. CE", _certificate(CROSS_ENTROPY.name), is_limit=True
)
KL_PER_EXAMPLE = Measure("kl_over_n", "KL/n", _kl_per_example, places=5)
TEST_ERROR = Measure("test_stochastic", "Test", _test_error(None))
TEST_MEAN = Measure("test_mean", "Test mean", _test_error("mean"))
TEST_ENSEMBLE = Measure("test_ensemble", "Test ens.", _test_error("ensemble"))
TEST_PRIOR = Measure("test_prior", "Test prior", _test_error("prior"))
VALIDATION = (
    Measure("validation_mean", "Valid. mean", _validation_error("mean")),
    Measure("validation_stochastic", "Valid. stoch.", _validation_error("stochastic")),
)
TEST_CROSS_ENTROPIES = (
    Measure("test_stochastic_cross_entropy", "Test CE", _test_cross_entropy("stochastic")),
    Measure("test_mean_cross_entropy", "Test mean CE", _test_cross_entropy("mean")),
    Measure("test_ensemble_cross_entropy", "Test ens. CE", _test_cross_entropy("ensemble")),
)
# With the empirical risk, these two add up to the certificate.
MONTE_CARLO_SLACK = Measure("monte_carlo_slack", "MC slack", _gap(EMPIRICAL, EMPIRICAL_UPPER))
KL_ADDS = Measure("kl_adds", "KL adds", _gap(EMPIRICAL_UPPER, CERTIFICATE))
PARTS = {"Empirical risk": EMPIRICAL, "Monte Carlo slack": MONTE_CARLO_SLACK, "What the KL adds": KL_ADDS}

OTHER_COLUMNS = (  # after the certificates of the error rate and of any metrics
    CROSS_ENTROPY_CERTIFICATE,
    Measure(
        "unverified_zero_one",
        "Unverified",
        lambda result: result.unverified.get(ZERO_ONE.name),
        is_limit=True,
    ),
    KL_PER_EXAMPLE,
    EMPIRICAL,
    HOLDOUT,
    TEST_ERROR,
    TEST_MEAN,
    TEST_ENSEMBLE,
    TEST_PRIOR,
    Measure("test_cross_validated", "Test CV", _test_error("cross_validated")),
    *VALIDATION,
)


def metric_columns(runs: Sequence[Run]) -> list[Measure]:
    """For the metrics that any of the runs lists, other than the plain error rate, and for what defines them."""
    scorings = [run.result.scoring for run in runs]
    listed = dict.fromkeys(metric for scoring in scorings for metric in scoring.stated)
    columns = [_metric_column(metric) for metric in listed if metric is not ERROR]
    for name in ("threshold", "cap", "tolerance"):
        if any(getattr(scoring, name) is not None for scoring in scorings):
            columns.append(Measure(name, name.capitalize(), _constant(name), defines_claim=True))
    return columns


def _constant(name: str) -> Callable[[Result], float | None]:
    return lambda result: getattr(result.scoring, name)


def _metric_column(metric: Metric) -> Measure:
    def read(result: Result) -> float | None:
        """Where nothing is proved, the limit is the worst value, so that a mean over runs does not skip it."""
        certificate = result.certificate.get(metric.loss_name)
        return metric.in_own_units(certificate.value, result.scoring) if certificate else None

    name = metric.loss_name if metric is ANSWERED_ERROR else metric.name
    return Measure(
        f"certificate_{name}",
        f"Cert. {name.replace('_', ' ')}",
        read,
        is_limit=not metric.higher_is_better,
        is_lower_limit=metric.higher_is_better,
        is_amount=not metric.is_share,
    )
