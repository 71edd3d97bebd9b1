"""Certificates, read as limits on metrics in their own units."""

from collections.abc import Mapping
from dataclasses import dataclass

from pbb_cli.bounds.certificate import Certificate, total_delta
from pbb_cli.losses.scoring import Scoring, subgroup_key
from pbb_cli.settings.metrics import METRICS, Metric


@dataclass(frozen=True, kw_only=True)
class Guarantee:
    metric: Metric
    subgroup: str | None
    limit: float | None  # from below if a higher value is better. None if nothing is proved.
    measured: float | None  # on the bound set. None if it has no cases.
    n: int
    certificate: Certificate
    uncapped: float | None = None  # the mean of a capped metric's errors without the cap, on the bound set


def in_own_units(metric: str, loss: float, scoring: Scoring) -> float:
    """The complement is taken in decimal, so that a loss of 0.1 gives exactly 0.9."""
    return total_delta(1.0, -loss) if METRICS[metric].higher_is_better else loss * scoring.scale(metric)


def limit_of(metric: str, certificate: Certificate, scoring: Scoring) -> float | None:
    is_failed_test = certificate.bound == "tested" and certificate.value != certificate.parameters.get(
        "level"
    )
    if certificate.bound == "no_examples" or is_failed_test:
        return None
    return in_own_units(metric, certificate.value, scoring)


def _measured_loss(certificate: Certificate) -> float | None:
    if certificate.bound == "no_examples":
        return None
    if certificate.bound != "ratio":
        return certificate.main_term.empirical
    wrong, not_right = certificate.terms
    picked = wrong.empirical + (1 - not_right.empirical)
    return wrong.empirical / picked if picked > 0 else None


def guarantees_of(
    certificates: Mapping[str, Certificate], scoring: Scoring, uncapped: Mapping[str, float] | None = None
) -> list[Guarantee]:
    """Those of the whole come first, in the order of the metrics. Each subgroup's follow."""
    subgroups = dict.fromkeys(key.partition("@")[2] for key in certificates if "@" in key.partition("/")[0])
    found = []
    for subgroup in (None, *subgroups):
        for name in scoring.metrics:
            key = scoring.loss_name(name)
            certificate = certificates[key if subgroup is None else subgroup_key(key, subgroup)]
            loss = _measured_loss(certificate)
            guarantee = Guarantee(
                metric=METRICS[name],
                subgroup=subgroup,
                limit=None if loss is None else limit_of(name, certificate, scoring),
                measured=None if loss is None else in_own_units(name, loss, scoring),
                n=0 if loss is None else certificate.main_term.n,
                certificate=certificate,
                uncapped=uncapped.get(name) if uncapped and subgroup is None else None,
            )
            found.append(guarantee)
    return found


def check_guarantees(certificates: Mapping[str, Certificate], scoring: Scoring) -> None:
    """For a stored record. Raises ValueError unless every metric has its certificate."""
    try:
        guarantees_of(certificates, scoring)
    except (KeyError, IndexError) as error:
        raise ValueError(f"the certificate {error} is missing or incomplete") from None
