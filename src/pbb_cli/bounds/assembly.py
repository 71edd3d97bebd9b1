"""Puts measurements into an inequality to make a certificate, and makes one again from its parts."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pbb_cli.bounds.catoni import catoni_bound
from pbb_cli.bounds.certificate import Certificate, Measurement, Term, confidence_after
from pbb_cli.bounds.meta import meta_bound
from pbb_cli.bounds.pac_bayes import kl_bound, single_draw_bound
from pbb_cli.bounds.recursive import INDICATORS, recursive_bound, shares_of_delta
from pbb_cli.bounds.stability import stability_bound


def _kl_limit(term: Term) -> float:
    divergence = term.kl + term.log_union
    return kl_bound(empirical_risk=term.empirical_upper, kl_divergence=divergence, n=term.n, delta=term.delta)


def _certificate(
    value: float, bound: str, parameters: dict[str, float], terms: Sequence[Term]
) -> Certificate:
    entry = Certificate(value=value, confidence=0.0, bound=bound, parameters=parameters, terms=tuple(terms))
    return replace(entry, confidence=confidence_after(entry.delta, entry.delta_mc))


def kl_certificate(measurement: Measurement, *, delta: float) -> Certificate:
    """The Monte Carlo limit, fed into the PAC-Bayes-kl bound."""
    term = measurement.term(delta)
    return _certificate(_kl_limit(term), "kl", {}, [term])


def catoni_certificate(measurement: Measurement, *, constants: Sequence[float], delta: float) -> Certificate:
    """Catoni's bound at the best of `constants`. They were fixed beforehand, and are paid for (V9)."""
    term = replace(measurement, log_union=measurement.log_union + math.log(len(constants))).term(delta)
    divergence = term.kl + term.log_union
    value, c = min(
        (
            catoni_bound(
                empirical_risk=term.empirical_upper, kl_divergence=divergence, n=term.n, delta=delta, c=c
            ),
            c,
        )
        for c in constants
    )
    return _certificate(value, "catoni", {"c": c}, [term])


def single_draw_certificate(measurement: Measurement, *, log_ratio: float, delta: float) -> Certificate:
    """For one network w that was drawn from Q. `log_ratio`, which is ln(Q(w)/P(w)), stands in for the KL."""
    term = measurement.term(delta)
    value = single_draw_bound(
        empirical_risk=term.empirical_upper, log_ratio=log_ratio + term.log_union, n=term.n, delta=delta
    )
    return replace(_certificate(value, "single_draw", {"log_ratio": log_ratio}, [term]), predictor="draw")


def stability_certificate(
    measurement: Measurement, *, beta: float, sigma: float, off_by: float, delta: float
) -> Certificate:
    """It has no KL of its own. A grid's price divides δ, which both of its steps spend."""
    term, parameters = measurement.term(delta), {"beta": beta, "sigma": sigma, "off_by": off_by}
    value = stability_bound(
        empirical_risk=term.empirical_upper, n=term.n, delta=delta * math.exp(-term.log_union), **parameters
    )
    return _certificate(value, "stability", parameters, [term])


def meta_certificate(
    form: str, risk: Measurement, kl: Measurement, *, parameters: dict[str, float], delta: float
) -> Certificate:
    """Both have H as their KL. The first has the mean risk and n tasks; the second has the mean KL of a task, as a
    share of `max_kl`, and n examples."""
    over_tasks, within = terms = risk.term(delta / 2), kl.term(delta / 2)
    transfer = {name: value for name, value in parameters.items() if name != "max_kl"}
    if transfer.keys() not in (set(), {"sources", "alpha", "log_ratio"}):
        raise ValueError(f"a meta-bound has no parameters {list(transfer)}")
    value = meta_bound(
        form,
        risk=over_tasks.empirical_upper,
        kl=within.empirical_upper * parameters["max_kl"],
        hyper_kl=over_tasks.kl,
        tasks=over_tasks.n,
        m=within.n,
        delta=delta,
        transfer=transfer,
    )
    return replace(_certificate(value, f"meta_{form}", parameters, terms), predictor="base learner")


def recursive_certificate(measurements: Sequence[Measurement], *, gamma: float, delta: float) -> Certificate:
    """From the first stage's risk, and then the three indicators of each later stage."""
    shares = shares_of_delta(1 + len(measurements) // INDICATORS)
    terms = [each.term(delta * share) for each, share in zip(measurements, shares, strict=True)]
    value = recursive_bound([_kl_limit(term) for term in terms], gamma=gamma)
    return _certificate(value, "recursive", {"gamma": gamma}, terms)


def recompute(certificate: Certificate, *, delta: float, delta_mc: float) -> Certificate:
    """The certificate again, from its parts, at another δ and δ′. Its estimates share δ′ equally."""
    share = delta_mc / len(certificate.terms)
    measurements = [
        Measurement(
            t.n, t.kl, t.log_union, t.empirical, t.monte_carlo and replace(t.monte_carlo, delta=share)
        )
        for t in certificate.terms
    ]
    match certificate.bound, measurements, certificate.parameters:
        case "kl", [measurement], _:
            return kl_certificate(measurement, delta=delta)
        case "catoni", [measurement], {"c": c}:  # any grid that c came from is in `log_union` already
            return catoni_certificate(measurement, constants=[c], delta=delta)
        case "single_draw", [measurement], {"log_ratio": log_ratio}:
            return single_draw_certificate(measurement, log_ratio=log_ratio, delta=delta)
        case "stability", [measurement], {"beta": beta, "sigma": sigma, "off_by": off_by}:
            return stability_certificate(measurement, beta=beta, sigma=sigma, off_by=off_by, delta=delta)
        case str(name), [risk, kl], {"max_kl": _} if name.startswith("meta_"):
            return meta_certificate(
                name.removeprefix("meta_"), risk, kl, parameters=certificate.parameters, delta=delta
            )
        case "recursive", _, {"gamma": gamma}:
            return recursive_certificate(measurements, gamma=gamma, delta=delta)
    raise ValueError(f"cannot recompute a {certificate.bound!r} bound of {len(certificate.terms)} terms")
