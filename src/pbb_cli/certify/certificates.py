"""Turns claims into certificates. This is the only place that spends δ (V9)."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pbb_cli.bounds.certificate import Certificate, Measurement, total_delta
from pbb_cli.certify.claims import Claim, Evaluation, Exact, Mixture
from pbb_cli.certify.measure import Measured, measure
from pbb_cli.errors import RunError
from pbb_cli.runtime.monitor import Monitor
from pbb_cli.settings.schema import CertifyConfig


def certify(
    claims: Sequence[Claim], config: CertifyConfig, *, seed: int, monitor: Monitor
) -> tuple[dict[str, Certificate], float]:
    """A certificate for each claim, and the seconds that the measuring took.

    Each claim has δ and δ′ to itself, or an equal share of them if several must hold together. Its estimates share
    δ′ equally. If nothing has to be estimated, the inequality gets δ′ as well.
    """
    if not all(0 <= evidence.kl < math.inf for claim in claims for evidence in claim.evidence):
        raise RunError("Cannot certify: the KL is not finite. Train again with a lower learning rate.")
    measured: dict[Evaluation, Measured] = {}
    certificates = {}
    for claim in claims:
        is_exact = all(isinstance(evidence.evaluation, Exact | Mixture) for evidence in claim.evidence)
        delta = (total_delta(config.delta, config.delta_mc) if is_exact else config.delta) / claim.among
        for_each_estimate = replace(config, delta_mc=config.delta_mc / claim.among / len(claim.evidence))

        measurements = []
        for evidence in claim.evidence:
            if evidence.evaluation not in measured:
                measured[evidence.evaluation] = measure(evidence.evaluation, for_each_estimate, seed, monitor)
            found = measured[evidence.evaluation].estimates[evidence.quantity or claim.loss.name]
            paid = found.monte_carlo and replace(found.monte_carlo, delta=for_each_estimate.delta_mc)
            measurements.append(
                Measurement(found.n, evidence.kl, evidence.log_union, found.mean, paid, found.histogram)
            )
        certificates[claim.key] = replace(
            claim.bound.certify(measurements, delta=delta), predictor=claim.predictor
        )
    return certificates, sum(each.seconds for each in measured.values())
