"""From a prior, a posterior and the bound set to certificates."""

import math

from torch import Tensor

from pbb_cli.bounds.certificate import (
    LOSSES,
    Certificate,
    Holdout,
    holdout_bound,
    kl_certificate,
    total_delta,
)
from pbb_cli.certify.checks import check_fixed_tensors, check_predictions_are_separate
from pbb_cli.certify.monte_carlo import estimate_risks
from pbb_cli.config.schema import CertifyConfig
from pbb_cli.data.examples import BoundSet
from pbb_cli.devices import exact_float32
from pbb_cli.errors import RunError
from pbb_cli.losses import certified_losses
from pbb_cli.monitor import Monitor
from pbb_cli.randomness import Stream
from pbb_cli.stochastic.model import Model
from pbb_cli.stochastic.network import Network
from pbb_cli.stochastic.predictor import StochasticPredictor
from pbb_cli.stochastic.weights import kl_divergence


def certify(
    model: Model, bound_set: BoundSet, config: CertifyConfig, *, seed: int, monitor: Monitor
) -> tuple[dict[str, Certificate], float]:
    """A certificate for each loss, each valid on its own, and the seconds that the Monte Carlo took."""
    network = model.network
    divergence = kl_divergence(model.posterior, model.prior)
    if not math.isfinite(divergence):
        raise RunError("Cannot certify: the KL is not finite. Train again with a lower optimizer.lr.")
    predictor = StochasticPredictor(network, model.posterior)
    with exact_float32(network.device):
        weights = model.posterior.sample(Stream(seed, "check", network.device))[0]
        check_predictions_are_separate(network, weights, bound_set.inputs)
    check_fixed_tensors(network, model.fixed)

    stream = Stream(seed, "certify", network.device)  # used for nothing else (V7)
    estimates, seconds = estimate_risks(predictor, bound_set, config, stream, monitor)
    check_fixed_tensors(network, model.fixed)
    certificates = {
        loss: kl_certificate(
            empirical=estimate.mean,
            monte_carlo=estimate.monte_carlo,
            kl_divergence=divergence,
            n=len(bound_set),
            delta=config.delta,
        )
        for loss, estimate in zip(LOSSES, estimates, strict=True)
    }
    return certificates, seconds


def bound_by_holdout(
    network: Network, prior_mean: Tensor, bound_set: BoundSet, config: CertifyConfig
) -> Holdout:
    """What the bound set proves about the prior's mean without PAC-Bayes, at the same confidence."""
    with exact_float32(network.device):
        zero_one, _ = certified_losses(network.outputs(prior_mean, bound_set.inputs), bound_set.labels)
    delta = total_delta(config.delta, config.delta_mc)
    return holdout_bound(errors=int(zero_one.sum()), n=len(bound_set), delta=delta)
