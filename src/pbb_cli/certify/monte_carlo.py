"""Runs a Monte Carlo estimator to its end, with checkpoints."""

import logging
import time

from pbb_cli import components
from pbb_cli.certify.estimators import Estimate, Estimator
from pbb_cli.config.schema import CertifyConfig
from pbb_cli.data.dataset import hash_arrays
from pbb_cli.data.examples import BoundSet
from pbb_cli.devices import exact_float32
from pbb_cli.monitor import Monitor, State
from pbb_cli.randomness import Stream
from pbb_cli.stochastic.predictor import StochasticPredictor

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30.0


def cheapest_method(predictor: StochasticPredictor) -> str:
    """`per_example` needs the fewest predictions, but real weights for each cost far more than it saves."""
    return "per_example" if predictor.trunk.size == 0 else "blocks"


def build_estimator(
    predictor: StochasticPredictor, bound_set: BoundSet, config: CertifyConfig, stream: Stream
) -> Estimator:
    method = cheapest_method(predictor) if config.method == "auto" else config.method
    return components.load("estimator", method).build(predictor, bound_set, config, stream)


def estimate_risks(
    predictor: StochasticPredictor,
    bound_set: BoundSet,
    config: CertifyConfig,
    stream: Stream,
    monitor: Monitor,
) -> tuple[list[Estimate], float]:
    """An estimate of each certified loss, and the seconds spent, including those before a resumption."""
    started = saved = time.perf_counter()
    with exact_float32(stream.device), monitor.progress.task("certify") as show:
        estimator = build_estimator(predictor, bound_set, config, stream)
        # A tally is worth nothing under other weights, or with rounds of another shape: start again then.
        weights = predictor.distribution
        numbers = (weights.mean, weights.scale, *predictor.network.fixed_tensors().values())
        plan = [
            estimator.plan,
            stream.device.type,
            hash_arrays(*(tensor.cpu().numpy() for tensor in numbers)),
        ]
        state = monitor.checkpoints.load("certify")
        if state and state.values["plan"] == plan:
            estimator.tally.copy_(state.tensors["tally"])
            estimator.rounds = state.values["rounds"]
            stream.restore(state.values["stream"])
            started -= state.values["seconds"]
        while (share := estimator.share_done()) < 1:
            show(share)
            if (now := time.perf_counter()) - saved >= CHECKPOINT_SECONDS:
                values = {"plan": plan, "rounds": estimator.rounds, "stream": stream.state()}
                monitor.checkpoints.save(
                    "certify", State({"tally": estimator.tally}, values | {"seconds": now - started})
                )
                log.info("certify: %.0f%% done after %.0f s", 100 * share, now - started)
                saved = now
            estimator.advance()
        return estimator.estimates(), time.perf_counter() - started
