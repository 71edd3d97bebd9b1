"""Compares a stored certificate with its own parts, and with one made afresh from the same weights."""

import math
from collections.abc import Iterator, Mapping

from pbb_cli.bounds.assembly import recompute
from pbb_cli.bounds.certificate import Certificate, Term, empirical_range
from pbb_cli.bounds.pac_bayes import CATONI_GRID
from pbb_cli.metrics import METRICS

FALSE_ALARM = 1e-9  # for each side of each fresh estimate
_ROUNDING = 1e-9
_CAPPED = {metric.loss_name for metric in METRICS.values() if metric.constant == "cap"}
_TIES_PER_VALUE = 2  # one more error raises a limit by less than twice its share


def _close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=1e-6, abs_tol=_ROUNDING)


def faults_in_parts(certificates: Mapping[str, Certificate]) -> Iterator[str]:
    for key, certificate in certificates.items():
        yield from (f"{key}: {fault}." for fault in _faults_in_parts(certificate))


def faults_in_terms(stored: Mapping[str, Certificate], fresh: Mapping[str, Certificate]) -> Iterator[str]:
    """Yield each difference in what does not depend on the draws."""
    if stored.keys() != fresh.keys():
        yield f"The settings give certificates for {', '.join(fresh)}, and no others."
        return
    for key in stored:
        yield from (f"{key}: {fault}." for fault in _faults_against(stored[key], fresh[key]))


def understatements(
    stored: Mapping[str, Certificate], fresh: Mapping[str, Certificate], *, runs_a_model: bool = True
) -> Iterator[str]:
    """Yield each risk or value that is too low, of certificates whose terms otherwise agree."""
    for key, certificate in stored.items():
        faults = [*map(_understatement, certificate.terms, fresh[key].terms)]
        faults.append(_fault_in_value(key, certificate, fresh[key], runs_a_model=runs_a_model))
        yield from (f"{key}: {fault}." for fault in faults if fault)


def _faults_in_parts(stored: Certificate) -> Iterator[str]:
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


def _faults_against(stored: Certificate, fresh: Certificate) -> Iterator[str]:
    if (
        stored.bound != fresh.bound
        or stored.predictor != fresh.predictor
        or len(stored.terms) != len(fresh.terms)
    ):
        yield f"it is not the {fresh.bound} bound on the {fresh.predictor} predictor that the settings ask for"
        return
    for name, label in (("delta", "δ"), ("delta_mc", "δ′"), ("confidence", "confidence")):
        if not math.isclose(getattr(stored, name), getattr(fresh, name), rel_tol=1e-9):
            yield f"its {label} is {getattr(stored, name):g}, but the settings give {getattr(fresh, name):g}"
    for term, found in zip(stored.terms, fresh.terms, strict=True):
        stated, due = (each.monte_carlo.delta if each.monte_carlo else 0.0 for each in (term, found))
        if not math.isclose(stated, due, rel_tol=1e-9):
            yield f"a term has δ′ = {stated:g} for its Monte Carlo estimate, but the settings give {due:g}"
        if term.n != found.n:
            yield f"its n is {term.n:,}, but the data gives {found.n:,}"
        for name, label in (("kl", "KL"), ("log_union", "union bound")):
            if not _close(getattr(term, name), getattr(found, name)):
                yield f"its {label} is {getattr(term, name):.8g}, but the weights give {getattr(found, name):.8g}"
    if not _same_parameters(stored, fresh):
        yield f"its parameters are {stored.parameters}, but the settings and the prior set give {fresh.parameters}"


def _fault_in_value(key: str, stored: Certificate, fresh: Certificate, *, runs_a_model: bool) -> str | None:
    """Compare the values of certificates that need no draws, since a false histogram may have the true mean.

    Only a model that is run again can break a near tie the other way, and a mean error has no ties.
    """
    least = fresh.value * (1 - (1e-4 if runs_a_model else _ROUNDING))
    if runs_a_model and key not in _CAPPED:
        least -= _TIES_PER_VALUE * max(map(_leeway, fresh.terms))
    if not fresh.delta_mc and stored.value < least:
        return f"its value is {stored.value:.6g}, but counting again gives {fresh.value:.6g}"
    return None


def _same_parameters(stored: Certificate, fresh: Certificate) -> bool:
    """Return whether the parameters agree. Under a union bound over Catoni's grid, any of its points will do."""
    covers_grid = fresh.terms[0].log_union >= math.log(len(CATONI_GRID))
    return stored.parameters.keys() == fresh.parameters.keys() and all(
        math.isclose(value, fresh.parameters[name], rel_tol=1e-4)
        or (covers_grid and name == "c" and {value, fresh.parameters[name]} <= set(CATONI_GRID))
        for name, value in stored.parameters.items()
    )


def _leeway(term: Term) -> float:
    """Return the risk of one near tie, which another processor may break the other way. A small set is allowed none."""
    return 1e-6 + (1 / term.n if term.n > 1000 else 0)


def _understatement(term: Term, fresh: Term) -> str | None:
    low, _ = empirical_range(fresh, FALSE_ALARM)
    if low <= term.empirical_upper + _leeway(fresh):
        return None
    if fresh.monte_carlo is None:
        return f"it counts {term.empirical_upper * term.n:g} errors, but the weights make {low * term.n:g}"
    return f"its empirical risk is given as at most {term.empirical_upper:.5f}, but fresh draws show over {low:.5f}"


def tolerance(term: Term, fresh: Term) -> float:
    """Return the most by which an empirical risk can be understated without being caught."""
    low, high = empirical_range(fresh, FALSE_ALARM)
    return (
        term.empirical_upper - term.empirical + max(high - low, 2 * (fresh.empirical - low)) + _leeway(fresh)
    )
