"""The pipeline's last step for `certify.predictor`: from a certified *reference* to a predictor with no randomness.

The reference is the run's own stochastic predictor, or else that of another run, of which the folder holds a copy.
`bounds/indirect.py` has the inequalities, and `comparing.py` measures a disagreement.
"""

from dataclasses import replace

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.certificates import extend
from pbb_cli.data.examples import BoundSet
from pbb_cli.methods.base import Fitted
from pbb_cli.settings.methods import SubsampleConfig
from pbb_cli.settings.schema import EXACT_VOTE


def for_exact_vote(
    certificate: Certificate, fitted: Fitted, bound_set: BoundSet, *, seed: int
) -> Certificate:
    """Return the limit on the vote of the whole posterior. The tandem bound needs one KL on all of the bound set."""
    config, monitor = fitted.context.config, fitted.context.monitor
    step, evaluation = "twice", None
    if certificate.bound in ("kl", "catoni") and not isinstance(config.method, SubsampleConfig):
        from pbb_cli.certify.pairs import in_tandem  # which imports torch

        step, evaluation = "tandem", in_tandem(fitted.errors_on(bound_set, certificate.predictor))
    extended = extend(certificate, step, evaluation, config.certify, seed=seed, monitor=monitor)
    return replace(extended, predictor=EXACT_VOTE)
