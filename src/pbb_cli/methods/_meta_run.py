"""The course of a run that learns a prior from many tasks, and bounds the risk on the next task."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import torch
from torch import Tensor

from pbb_cli.bounds.certificate import Certificate, Measurement, MonteCarlo, meta_certificate
from pbb_cli.bounds.monte_carlo import BETS, Histogram
from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES
from pbb_cli.certify.checks import check_fixed_tensors, check_model, signature
from pbb_cli.config.schema import Config
from pbb_cli.data.examples import Examples
from pbb_cli.data.split import Split
from pbb_cli.devices import exact_float32
from pbb_cli.errors import InputError, RunError
from pbb_cli.history import Epoch
from pbb_cli.losses import zero_one
from pbb_cli.methods._inherit import inherits
from pbb_cli.methods._network import (
    Notes,
    build_network,
    family_of,
    made_up_inputs,
    open_model,
    require_split,
    store_model,
)
from pbb_cli.methods._stochastic_run import Setting
from pbb_cli.monitor import Monitor, Progress
from pbb_cli.randomness import Stream
from pbb_cli.stochastic.freeze import freeze_others, stochastic_names
from pbb_cli.stochastic.front import FeatureStore, Front
from pbb_cli.stochastic.hyper import draw_prior, hyper_kl
from pbb_cli.stochastic.model import Model
from pbb_cli.stochastic.predictor import StochasticPredictor
from pbb_cli.stochastic.weights import WeightDistribution, kl_divergence, within_kl
from pbb_cli.store.result import Findings
from pbb_cli.store.workspace import Workspace
from pbb_cli.training.initialise import initial_weights

ASSUMPTIONS = (
    "A group is a task. The claim is of the mean error on a new task, whose size is drawn like the others', for a "
    "learner that draws its prior from the hyper-posterior and then fits as this run's base learner does.",
    "The base learner's settings and both κ were chosen without looking at the tasks of the bound set.",
)

_RESOLUTION, _BLOCK_SIZE = 4096, 32

# The centres of the hyper-prior and of the hyper-posterior, from a first guess and each task's share.
Learn = Callable[
    [Setting, WeightDistribution, Tensor], tuple[WeightDistribution, WeightDistribution, list[Epoch]]
]
BaseLearner = Callable[[Setting, WeightDistribution, Examples], WeightDistribution]


@dataclass(frozen=True)
class _Weighting:
    training: Tensor  # each task's share
    bound: Tensor
    transfer: dict[str, float]  # what `transfer_term` needs, if it applies


def open_trained(config: Config, weights: Path, device: torch.device) -> NoReturn:
    raise InputError(
        "This run learnt a prior, not a predictor. Train a task on it first: pbb train prior=from_run prior.path=RUN."
    )


def _weigh(config: Config, split: Split) -> _Weighting:
    """IMRM: the source tasks share the weight α, and the target tasks the rest."""
    n, alpha = split.bound_set.n, config.method.alpha
    is_source, log_ratios = (
        torch.zeros(2, n, dtype=torch.float64) if split.origins is None else torch.from_numpy(split.origins).T
    )
    sources = int(is_source.sum())
    if n - sources < 2 or (alpha is not None and not sources):
        raise InputError(
            "The bound set needs two target tasks, and with method.alpha a source task. Add tasks, or remove it."
        )
    target = (1 - is_source) / (n - sources)
    if not sources:
        return _Weighting(target, target, {})
    alpha = sources / n if alpha is None else alpha
    shares = alpha * is_source / sources + (1 - alpha) * target
    if (
        alpha == 0 or not log_ratios.isfinite().all()
    ):  # then only the target's own tasks can vouch for a new one
        return _Weighting(shares, target, {})
    return _Weighting(
        shares, shares, {"sources": sources, "alpha": alpha, "log_ratio": float(log_ratios.sum())}
    )


def _check_options(config: Config, split: Split) -> None:
    sizes = split.bound_set.groups
    if sizes is None:
        raise InputError(
            f"method={config.method.name} needs tasks. Set dataset.family, or dataset.group for a table's task column."
        )
    if sizes.min() < MIN_EXAMPLES:
        raise InputError(
            f"A task has {int(sizes.min())} examples, and each needs {MIN_EXAMPLES}. Remove the small tasks."
        )
    unsupported = (
        config.certify.per_class,
        config.certify.bound != "kl",
        config.prior.scale_grid,
        config.train.basis != "weights",
    )
    if any(unsupported) or config.prior.sigma == "auto" or config.train.max_kl is None or inherits(config):
        raise InputError(
            f"method={config.method.name} needs numbers for prior.sigma and train.max_kl, and does not take "
            "certify.per_class, certify.bound, prior.scale_grid, train.basis or prior=from_run."
        )


def learn_and_bound(
    config: Config, split: Split, workspace: Workspace, learn: Learn, base: BaseLearner
) -> Findings:
    folder, monitor, device = workspace.folder, workspace.monitor, split.train.labels.device
    _check_options(config, split)
    weighting, features = _weigh(config, split), FeatureStore(monitor.progress)
    if not folder.weights.exists():
        network = build_network(config, split.form, device, split.prior_set)
        start = initial_weights(network, config.seed, gain=math.sqrt(2))
        network, mean = freeze_others(
            network, start, stochastic_names(network, config.architecture.stochastic)
        )
        fixed, guess = (
            network.fixed_tensors(),
            WeightDistribution.around(mean, family_of(config), float(config.prior.sigma)),
        )
        setting = Setting(config, split, Front(network, features), monitor, workspace.draw_seed)
        first, centre, history = learn(setting, guess, weighting.training.to(device))
        check_fixed_tensors(network, fixed)
        folder.write_history(history)
        made_up = signature(network, first.mean, made_up_inputs(config, split.form))
        notes = Notes(split.sha256, split.form, config.seed, signature=made_up, kappa=config.method.kappa)
        store_model(folder.weights, Model(network, first, centre, fixed), notes)

    model, notes = open_model(folder.weights, config, device)  # only the stored weights count (V6)
    require_split(notes, split)
    # The base learner runs many times, each with a seed of its own and no checkpoints.
    quiet = Setting(config, split, Front(model.network, features), Monitor(Progress()), workspace.draw_seed)
    trial, started = _Trial(quiet, model.posterior, notes.kappa, base), time.perf_counter()
    certificates, test, remarks = {}, None, list[str]()
    if config.certify.enabled:
        check_model(model, split.bound_set, seed=workspace.draw_seed)
        certificates["zero_one"] = entry = _certify(trial, model, weighting, monitor.progress)
        check_fixed_tensors(model.network, model.fixed)
        hyper = entry.terms[0].kl
        remarks += [
            f"The meta-bound is vacuous: H is {hyper:,.0f} nats for {entry.terms[0].n:,} tasks. "
            f"A new task still gets a certificate of its own, with prior=from_run."
        ] * (entry.value >= 1)
    seconds = {
        "prior": 0.0,
        "posterior": sum(e.seconds for e in folder.read_history()),
        "certify": time.perf_counter() - started,
    }
    if (
        split.test is not None
        and split.test.groups is not None
        and split.test.groups.min() > 1
        and not config.tunes_prior
    ):
        test = {"stochastic": {"zero_one": _test(trial, split.test, monitor.progress)}}
    return Findings(
        folder.weights_sha256(),
        certificates,
        None,
        test,
        None,
        seconds,
        {"objective": config.method.form},
        tuple(remarks),
    )


@contextmanager
def _silently() -> Iterator[None]:
    logger = logging.getLogger("pbb_cli.training.loop")
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = False


@dataclass(frozen=True)
class _Trial:
    """Draws a prior, runs the base learner on a task, and measures what it learnt."""

    setting: Setting
    centre: WeightDistribution
    kappa: float
    base: BaseLearner

    def __call__(self, train: Examples, measured_on: Examples, stream: Stream) -> tuple[float, float]:
        """One draw's error rate, and the KL as a share of its cap. Both lie in [0, 1]."""
        config, cap = self.setting.config, self.setting.config.train.max_kl or 0.0
        prior = draw_prior(self.centre, self.kappa, stream)
        try:
            with _silently():
                posterior = self.base(
                    replace(self.setting, config=replace(config, seed=stream.host_integer(2**62))),
                    prior,
                    train,
                )
        except RunError:  # a learner that diverges predicts nothing
            return 1.0, 0.0
        posterior = within_kl(posterior, prior, cap)
        predictor = StochasticPredictor(self.setting.front.tail, posterior)
        with exact_float32(stream.device):
            errors = zero_one(
                predictor.in_blocks(measured_on.inputs, stream, _BLOCK_SIZE), measured_on.labels
            )
        return float(errors.double().mean()), kl_divergence(posterior, prior) / cap


def _task(tasks: Examples, index: int) -> Examples:
    return tasks.units(index, index + 1).take(slice(None))


def _certify(trial: _Trial, model: Model, weighting: _Weighting, progress: Progress) -> Certificate:
    """A term is a task picked by its share, under a prior and a base learner's run of its own (V7)."""
    setting, config = trial.setting, trial.setting.config
    tasks, stream = (
        setting.front.features(setting.split.bound_set),
        Stream(setting.draw_seed, "certify", model.network.device),
    )
    hyper = hyper_kl(model.posterior, model.prior, kappa=trial.kappa, kappa_prior=config.method.kappa_prior)
    if not math.isfinite(hyper):
        raise RunError("Cannot certify: H is not finite. Train again with a lower method.lr.")
    draws, levels = config.method.draws, (Counter[int](), Counter[int]())
    picks = torch.searchsorted(weighting.bound.cumsum(0), stream.uniform(draws).cpu(), right=True).clamp_max(
        int(weighting.bound.nonzero().max())
    )
    with progress.task("certify") as show:
        for done, index in enumerate(picks.tolist()):
            show(done / draws)
            task = _task(tasks, index)
            for counts, value in zip(levels, trial(task, task, stream), strict=True):
                counts[min(_RESOLUTION, math.ceil(value * _RESOLUTION))] += 1  # rounded up (V8)
    assert tasks.groups is not None
    counted = tasks.n if weighting.transfer else int(weighting.bound.count_nonzero())
    measurements = []
    for n, counts in zip((counted, int(tasks.groups.min())), levels, strict=True):
        histogram = Histogram(_RESOLUTION, *zip(*sorted(counts.items()), strict=True))
        estimate = MonteCarlo("blocks", draws, config.certify.delta_mc / 2, None, BETS, histogram)
        measurements.append(Measurement(n, hyper, 0.0, histogram.mean, estimate))
    parameters = {"max_kl": config.train.max_kl or 0.0} | weighting.transfer
    return meta_certificate(
        config.method.form, *measurements, parameters=parameters, delta=config.certify.delta
    )


def _test(trial: _Trial, tasks: Examples, progress: Progress) -> float:
    """A fresh task is learnt from as many examples as an observed one, or half its own, and tested on the rest."""
    setting = trial.setting
    assert setting.split.bound_set.groups is not None
    tasks, usual, errors = setting.front.features(tasks), int(setting.split.bound_set.groups.median()), []
    stream = Stream(setting.config.seed, "test", tasks.labels.device)
    with progress.task("test") as show:
        for index in range(tasks.n):
            show(index / tasks.n)
            task = _task(tasks, index)
            order, cut = stream.permutation(len(task)), min(usual, len(task) // 2)
            errors.append(trial(task.take(order[:cut]), task.take(order[cut:]), stream)[0])
    return sum(errors) / len(errors)
