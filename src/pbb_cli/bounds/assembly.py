"""Makes a certificate again from its stored parts."""

from dataclasses import replace

from pbb_cli.bounds.certificate import Bound, Certificate, Measurement
from pbb_cli.bounds.holdout import BettingBound, HoldoutBound, NoExamples, PairedBound, TestedBound
from pbb_cli.bounds.indirect import STEPS, DisagreementBound
from pbb_cli.bounds.meta import MetaBound
from pbb_cli.bounds.pac_bayes import CatoniBound, KlBound, RatioBound, SingleDrawBound, StabilityBound
from pbb_cli.bounds.recursive import RecursiveBound


def bound_of(certificate: Certificate) -> Bound:
    if certificate.step in STEPS:
        return STEPS[certificate.step](bound_of(certificate.of_reference))
    match certificate.bound, certificate.parameters:
        case "kl", _:
            return KlBound()
        case "catoni", {"c": c}:  # any grid that c came from is in `log_union` already
            return CatoniBound([c])
        case "binomial" | "chernoff" as name, _:
            return HoldoutBound(is_binary=name == "binomial")
        case "betting", _:
            return BettingBound()
        case "paired", _:
            return PairedBound()
        case "tested", {"level": level}:
            return TestedBound(level, is_binary=certificate.main_term.histogram is None)
        case "ratio", parameters:
            return RatioBound(parameters.get("log_ratio"))
        case "no_examples", _:
            return NoExamples()
        case "single_draw", {"log_ratio": log_ratio}:
            return SingleDrawBound(log_ratio)
        case "stability", {"beta": beta, "sigma": sigma, "off_by": off_by}:
            return StabilityBound(beta=beta, sigma=sigma, off_by=off_by)
        case "recursive", {"gamma": gamma}:
            return RecursiveBound(gamma)
        case str(name), {"max_kl": max_kl, **transfer} if name.startswith("meta_"):
            return MetaBound(name.removeprefix("meta_"), max_kl, transfer)
    raise ValueError(
        f"there is no {certificate.bound!r} bound with the parameters {list(certificate.parameters)}"
    )


def measurements_of(certificate: Certificate, *, delta_mc: float) -> list[Measurement]:
    """Return what the certificate was made from. Its estimates share δ′ equally."""
    share = delta_mc / max(1, sum(term.monte_carlo is not None for term in certificate.terms))
    measurements = []
    for term in certificate.terms:
        estimate = term.monte_carlo and replace(term.monte_carlo, delta=share)
        measurements.append(
            Measurement(term.n, term.kl, term.log_union, term.empirical, estimate, term.histogram)
        )
    return measurements


def recompute(certificate: Certificate, *, delta: float, delta_mc: float) -> Certificate:
    """Return the certificate again, from its parts, at another δ and δ′."""
    again = bound_of(certificate).certify(measurements_of(certificate, delta_mc=delta_mc), delta=delta)
    return replace(again, predictor=certificate.predictor)


def parts_of(certificate: Certificate) -> tuple[Certificate, Certificate]:
    """Return the two limits that a limit by disagreement is the sum of."""
    measurements = measurements_of(certificate, delta_mc=certificate.delta_mc)
    return DisagreementBound(bound_of(certificate.of_reference)).parts(measurements, delta=certificate.delta)
