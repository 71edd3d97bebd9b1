"""Turns claims into certificates. This is the only place that spends δ (V9)."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pbb_cli.bounds.assembly import bound_of, measurements_of
from pbb_cli.bounds.certificate import Certificate, total_delta
from pbb_cli.bounds.indirect import STEPS
from pbb_cli.certify.claims import Claim, Evaluation, Exact, Mixture
from pbb_cli.certify.measure import Measurements, measure
from pbb_cli.errors import RunError
from pbb_cli.runtime.monitor import Monitor
from pbb_cli.settings.schema import CertifyConfig


def certify(
    claims: Sequence[Claim], config: CertifyConfig, *, seed: int, monitor: Monitor
) -> tuple[dict[str, Certificate], float]:
    """Return a certificate for each claim, and the seconds that the measuring took.

    Each claim has δ and δ′ to itself, or an equal share of them if several must hold together. Its estimates share
    δ′ equally. If nothing has to be estimated, the inequality gets δ′ as well.
    """
    if not all(0 <= evidence.kl < math.inf for claim in claims for evidence in claim.evidence):
        raise RunError("Cannot certify: the KL is not finite. Train again with a lower learning rate.")
    measured: dict[Evaluation, tuple[Measurements, float]] = {}
    certificates = {}
    for claim in claims:
        is_exact = all(isinstance(evidence.evaluation, Exact | Mixture) for evidence in claim.evidence)
        delta = (total_delta(config.delta, config.delta_mc) if is_exact else config.delta) / claim.among
        for_each_estimate = replace(config, delta_mc=config.delta_mc / claim.among / len(claim.evidence))

        measurements = []
        for evidence in claim.evidence:
            if evidence.evaluation not in measured:
                measured[evidence.evaluation] = measure(evidence.evaluation, for_each_estimate, seed, monitor)
            risks, _ = measured[evidence.evaluation]
            risk = risks[evidence.quantity]
            # The draws may have been made for another claim, with another share of δ′.
            draws = risk.monte_carlo and replace(risk.monte_carlo, delta=for_each_estimate.delta_mc)
            measurements.append(
                replace(risk, kl=evidence.kl, log_union=evidence.log_union, monte_carlo=draws)
            )
        certificate = claim.bound.certify(measurements, delta=delta)
        certificates[claim.key] = replace(certificate, predictor=claim.predictor)
    return certificates, sum(seconds for _, seconds in measured.values())


def extend(
    reference: Certificate,
    step: str,
    evaluation: Evaluation | None,
    config: CertifyConfig,
    *,
    seed: int,
    monitor: Monitor,
) -> Certificate:
    """Return the certificate that follows from the reference's by one of `STEPS`, and the one loss that it measures.

    The reference's measurements are kept, and its limit is made again at its share of δ. All the estimates share δ′
    equally. If there are none, the inequalities get δ′ as well.
    """
    own = sum(term.monte_carlo is not None for term in reference.terms)
    estimates = own + (evaluation is not None and not isinstance(evaluation, Exact))
    share = config.delta_mc / max(1, estimates)
    measurements = measurements_of(reference, delta_mc=own * share)
    if evaluation:
        measurements += measure(evaluation, replace(config, delta_mc=share), seed, monitor)[0].values()
    delta = config.delta if estimates else total_delta(config.delta, config.delta_mc)
    return STEPS[step](bound_of(reference)).certify(measurements, delta=delta)
