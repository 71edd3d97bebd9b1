"""pbb itself, and the limit: the same network, with the same tuning, trained and run deterministically."""

import itertools
import statistics
from collections.abc import Callable
from typing import Any, cast

from torch import Tensor

from benchmarks.problem import BATCH_SIZE, SIGMA, Case, teacher
from pbb_cli import components
from pbb_cli.bounds.certificate import Certificate
from pbb_cli.bounds.pac_bayes import KlBound
from pbb_cli.certify.certificates import certify
from pbb_cli.certify.claims import Evidence, Sampled, simple_claim
from pbb_cli.certify.monte_carlo import build_estimator
from pbb_cli.data.examples import BoundSet, Examples
from pbb_cli.losses import LOSSES, ZERO_ONE
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.predictor import StochasticPredictor
from pbb_cli.networks.stochastic.weights import Family, WeightDistribution, kl_divergence
from pbb_cli.networks.training.arithmetic import Arithmetic
from pbb_cli.networks.training.initialise import initial_weights
from pbb_cli.networks.training.loop import Learner, Trainer, TrainingPlan
from pbb_cli.networks.training.posterior import PosteriorLearner
from pbb_cli.networks.training.priors.learnt import OrdinaryLearner
from pbb_cli.runtime import devices
from pbb_cli.runtime.monitor import Monitor
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import CertifyConfig, OptimizerConfig, TrainConfig


def _distribution(case: Case, mean: Tensor, sigma: float) -> WeightDistribution:
    family = cast(Family, components.load("distribution", case.distribution))
    return WeightDistribution(family, mean, mean.new_tensor(sigma).expand_as(mean))


def _examples(case: Case, count: int) -> Examples:
    return Examples(*(tensor.to(case.device) for tensor in case.random_examples(count)))


def _trainer(
    case: Case, network: Network, examples: Examples, *, stochastic: bool, graph: bool = False
) -> Trainer:
    start = initial_weights(network, 0)
    learner: Learner
    if stochastic:
        objective = components.load("objective", "quad").build(n=case.n_train, kl_penalty=1.0, delta=0.025)
        config = TrainConfig(
            epochs=1,
            batch_size=BATCH_SIZE,
            schedule="constant",
            precision="float32",
            fresh_noise=False,
            cuda_graph=graph,
        )
        learner = PosteriorLearner(network, _distribution(case, start, 0.03), objective, config)
    else:
        learner = OrdinaryLearner(network, start, Arithmetic())
    optimizer = OptimizerConfig(name="sgd", lr=1e-3, momentum=0.95)
    plan = TrainingPlan(
        stage="", epochs=1, batch_size=BATCH_SIZE, schedule="constant", optimizer=optimizer, remedy=""
    )
    return Trainer(learner, examples, plan, Stream(0, "benchmark", case.device))


def _stepper(trainer: Trainer) -> Callable[[], object]:
    """Takes a step on each call. The first is taken here, to warm up."""
    batches = itertools.cycle(trainer.begin_epoch())
    trainer.step(next(batches), 0)
    return lambda: trainer.step(next(batches), 0)


def _prediction_seconds(case: Case, network: Network, weights: Tensor, inputs: Tensor) -> list[float]:
    """Timings of `case.draws` deterministic predictions, each scaled up from a sample."""
    sample = inputs[: case.repeats(fcn=30_000, cnn4=5000, cnn15=250) if not case.quick else 50]
    with devices.exact_float32(case.device):
        timings = [case.seconds(lambda: network.outputs(weights, sample)) for _ in range(3)]
    return [seconds * case.draws / len(sample) for seconds in timings]


def limit_memory(case: Case) -> dict[str, Any]:
    devices.prepare(case.device, deterministic=False)
    network, examples = case.network(), _examples(case, case.n_train)
    _stepper(_trainer(case, network, examples, stochastic=False))
    return {"peak_gib": case.peak_gib()}


def _certification(case: Case, network: Network, inputs: Tensor, blocks: list[int] | None) -> dict[str, Any]:
    """The whole certificate, or with `blocks` = [count, size], a few rounds scaled up to that many."""
    mean, labels = teacher(network, inputs[: 250 if blocks else case.n_bound])
    bound_set, distribution = BoundSet(inputs[: len(labels)], labels), _distribution(case, mean, SIGMA)
    size = blocks[1] if blocks else None
    config = CertifyConfig(
        enabled=True, method="auto", draws=case.draws, delta=0.025, delta_mc=0.01, block_size=size
    )
    evaluation = Sampled(
        StochasticPredictor(network, distribution), case.draws, examples=bound_set, losses=LOSSES
    )
    predictions = _prediction_seconds(case, network, mean, inputs)
    if blocks:
        with devices.exact_float32(case.device):
            stream = Stream(0, "benchmark", case.device)
            estimator = build_estimator(evaluation, config, stream)
            seconds = sum(case.seconds(estimator.advance) for _ in range(2))
        found = {
            "certificate": seconds * blocks[0] / int(estimator.tally[0].sum()),
            "method": "blocks",
            "terms": blocks,
        }
    else:
        done: dict[str, Certificate] = {}

        def certify_each_loss() -> None:
            evidence = Evidence(evaluation, kl_divergence(distribution, distribution))
            claims = [simple_claim(loss, evidence, KlBound()) for loss in LOSSES]
            done.update(certify(claims, config, seed=0, monitor=Monitor())[0])

        seconds = case.seconds(certify_each_loss)
        term = done[ZERO_ONE.name].main_term
        assert term.monte_carlo is not None
        found = {
            "certificate": seconds,
            "method": term.monte_carlo.method,
            "terms": [term.monte_carlo.draws, term.monte_carlo.block_size or 1],
            "empirical": term.empirical,
            "slack": term.empirical_upper - term.empirical,
        }
    predictions += _prediction_seconds(case, network, mean, inputs)
    return found | {"predictions": statistics.median(predictions)}


def pbb_and_limit(case: Case, blocks: list[int] | None) -> dict[str, Any]:
    """Steps alternate between the two, so that a change in the machine's speed hits both alike."""
    devices.prepare(case.device, deterministic=False)
    network, examples = case.network(), _examples(case, case.n_train)
    certification = _certification(case, network, examples.inputs, blocks)
    our_step = _stepper(_trainer(case, network, examples, stochastic=True))
    peak = case.peak_gib()
    plain_step = _stepper(_trainer(case, network, examples, stochastic=False))
    pairs = [
        (case.seconds(our_step), case.seconds(plain_step))
        for _ in range(case.repeats(fcn=200, cnn4=25, cnn15=5))
    ]

    ours: dict[str, Any] = {"step": statistics.median(pair[0] for pair in pairs), "peak_gib": peak}
    limit: dict[str, Any] = {"step": statistics.median(pair[1] for pair in pairs)}
    for figures, stochastic in ((ours, True), (limit, False)):
        if case.architecture == "fcn" or case.device.type == "cuda":
            (epoch,) = _trainer(case, network, examples, stochastic=stochastic).fit(Monitor())
            figures |= {"epoch": epoch.seconds, "extrapolated": []}
        else:
            figures |= {"epoch": figures["step"] * case.n_train / BATCH_SIZE, "extrapolated": ["epoch"]}
    if case.device.type == "cuda":
        graphed = _stepper(_trainer(case, network, examples, stochastic=True, graph=True))
        ours["step_with_cuda_graph"] = statistics.median(case.seconds(graphed) for _ in range(25))
    limit["certificate"] = certification.pop("predictions")
    limit["extrapolated"].append("certificate")
    if blocks:
        ours["extrapolated"].append("certificate")
    ours["step_over_limit"] = statistics.median(first / second for first, second in pairs)
    return {"pbb": ours | certification, "limit": limit}
