"""Compares a stored certificate with its own parts, and with one made afresh from the same weights."""

import math
from collections.abc import Iterator, Mapping

from pbb_cli.bounds import catoni
from pbb_cli.bounds.assembly import recompute
from pbb_cli.bounds.certificate import Certificate, Term, empirical_range
from pbb_cli.settings.metrics import CAPPED_METRICS
from pbb_cli.settings.schema import Config

FALSE_ALARM = 1e-9  # for each side of each fresh estimate
_ROUNDING = 1e-9
_TIES_PER_VALUE = 2  # one more error raises a limit by less than twice its share


def _close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=1e-6, abs_tol=_ROUNDING)


def faults_in_parts(stored: Certificate) -> Iterator[str]:
    try:
        again = recompute(stored, delta=stored.delta, delta_mc=stored.delta_mc)
    except ValueError as error:
        yield f"it cannot be recomputed: {error}"
        return
    if not abs(again.value - stored.value) <= _ROUNDING:
        yield f"its value is {stored.value:.6g}, but its parts give {again.value:.6g}"
    if not abs(again.confidence - stored.confidence) <= 1e-12:
        yield f"its confidence is {stored.confidence:g}, but its δs leave {again.confidence:g}"
    for term, recomputed in zip(stored.terms, again.terms, strict=True):
        histogram = term.monte_carlo.histogram if term.monte_carlo else None
        if histogram and not _close(term.empirical, histogram.mean):
            yield "its empirical risk is not the mean of its own histogram"
        if not (
            _close(term.empirical_upper, recomputed.empirical_upper) and _close(term.delta, recomputed.delta)
        ):
            yield "its Monte Carlo limit, or a share of δ, does not follow from its parts"


def faults_against(stored: Certificate, fresh: Certificate) -> Iterator[str]:
    """In all that does not depend on the draws."""
    if (stored.bound, stored.predictor, len(stored.terms)) != (
        fresh.bound,
        fresh.predictor,
        len(fresh.terms),
    ):
        yield f"it is not the {fresh.bound} bound on the {fresh.predictor} predictor that the settings ask for"
        return
    for name, label in (("delta", "δ"), ("delta_mc", "δ′"), ("confidence", "confidence")):
        if not math.isclose(getattr(stored, name), getattr(fresh, name), rel_tol=1e-9):
            yield f"its {label} is {getattr(stored, name):g}, but the settings give {getattr(fresh, name):g}"
    for term, found in zip(stored.terms, fresh.terms, strict=True):
        paid, due = (each.monte_carlo.delta if each.monte_carlo else 0.0 for each in (term, found))
        if not math.isclose(paid, due, rel_tol=1e-9):
            yield f"a term pays δ′ = {paid:g} for its Monte Carlo estimate, but the settings give {due:g}"
        if term.n != found.n:
            yield f"its n is {term.n:,}, but the data gives {found.n:,}"
        for name, label in (("kl", "KL"), ("log_union", "price for grids")):
            if not _close(getattr(term, name), getattr(found, name)):
                yield f"its {label} is {getattr(term, name):.8g}, but the weights give {getattr(found, name):.8g}"
    if not _same_parameters(stored, fresh):
        yield f"its parameters are {stored.parameters}, but the settings and the prior set give {fresh.parameters}"


def faults_in_value(
    key: str, stored: Certificate, fresh: Certificate, *, runs_a_model: bool
) -> Iterator[str]:
    """For a metric, where nothing is drawn. The value is compared, since a false histogram may have the true mean.

    Only a model that is run again can break a near tie the other way, and a mean error has no ties.
    """
    least = fresh.value * (1 - (1e-4 if runs_a_model else _ROUNDING))
    if runs_a_model and key not in CAPPED_METRICS:
        least -= _TIES_PER_VALUE * max(map(_leeway, fresh.terms))
    if not fresh.delta_mc and stored.value < least:
        yield f"its value is {stored.value:.6g}, but counting again gives {fresh.value:.6g}"


def faults_in_uncapped(
    stored: Mapping[str, float], fresh: Mapping[str, float], config: Config, *, is_fixed: bool
) -> Iterator[str]:
    """A stochastic predictor's mean comes from one pass, so it varies. Format 2 stored none."""
    for name, mean in fresh.items() if stored or not config.dataset.reads_before_format3 else ():
        if stored.get(name, -1.0) < mean * (0.99 if is_fixed else 0.5):
            yield f"The uncapped mean of {name} is missing or understated: measuring again gives {mean:.6g}."


def _same_parameters(stored: Certificate, fresh: Certificate) -> bool:
    """Where a grid was paid for, other draws may favour another of its points."""
    is_paid = fresh.terms[0].log_union >= math.log(len(catoni.GRID))
    return stored.parameters.keys() == fresh.parameters.keys() and all(
        math.isclose(value, fresh.parameters[name], rel_tol=1e-4)
        or (is_paid and name == "c" and {value, fresh.parameters[name]} <= set(catoni.GRID))
        for name, value in stored.parameters.items()
    )


def ties_allowed(n: int) -> int:
    """Another processor may break one near tie the other way. In a small set, one error is too much to forgive."""
    return 1 if n > 1000 else 0


def _leeway(term: Term) -> float:
    return 1e-6 + ties_allowed(term.n) / term.n


def understatement(term: Term, fresh: Term) -> str | None:
    low, _ = empirical_range(fresh, FALSE_ALARM)
    if low <= term.empirical_upper + _leeway(fresh):
        return None
    if fresh.monte_carlo is None:
        return f"it counts {term.empirical_upper * term.n:g} errors, but the weights make {low * term.n:g}"
    return f"its empirical risk is given as at most {term.empirical_upper:.5f}, but fresh draws show over {low:.5f}"


def tolerance(term: Term, fresh: Term) -> float:
    """An empirical risk that is understated by more than this is caught."""
    low, high = empirical_range(fresh, FALSE_ALARM)
    return (
        term.empirical_upper - term.empirical + max(high - low, 2 * (fresh.empirical - low)) + _leeway(fresh)
    )
