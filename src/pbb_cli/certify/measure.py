"""Finds the empirical risks of an evaluation.

Here n is counted (V4), outputs are computed in plain float32 (V5), and an estimate records its draws (V7).
"""

import functools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from pbb_cli.bounds.certificate import Measurement, MonteCarlo
from pbb_cli.bounds.holdout import histogram_of
from pbb_cli.bounds.monte_carlo import BETS, Histogram
from pbb_cli.certify.claims import KL_SHARE, Drawn, Evaluation, Exact, Mixture, Sampled, TaskFit, Trials
from pbb_cli.certify.monte_carlo import RESOLUTION, estimate_risks
from pbb_cli.data.examples import Examples
from pbb_cli.losses import LOSSES, Loss, Risks
from pbb_cli.runtime.devices import exact_float32
from pbb_cli.runtime.monitor import Monitor, Progress
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import CertifyConfig

_ROUNDING = 1e-12  # more than a sum of fractions can lose (V8)

Measurements = dict[str, Measurement]  # by the name of the loss


def measure(
    evaluation: Evaluation, config: CertifyConfig, seed: int, monitor: Monitor
) -> tuple[Measurements, float]:
    """Return the empirical risk of each loss, and the seconds that finding them took."""
    started, device = time.perf_counter(), evaluation.examples.labels.device
    noise = functools.partial(Stream, seed, evaluation.name, device)
    with exact_float32(device):
        match evaluation:
            case Exact():
                risks = _exactly(evaluation)
            case Mixture():
                risks = _of_mixture(evaluation)
            case Drawn():
                risks = _by_passes(evaluation, config.delta_mc, noise())
            case Trials():
                risks = _by_trials(evaluation, config.delta_mc, noise(), monitor.progress)
            case Sampled():
                return estimate_risks(evaluation, config, noise(), monitor)
    return risks, time.perf_counter() - started


def mean_loss(loss: Loss, outputs: Tensor, examples: Examples) -> float:
    return float(examples.total(loss(outputs, examples.labels))) / examples.n


def risks_of(outputs: Tensor, examples: Examples, losses: Sequence[Loss] = LOSSES) -> Risks:
    """Return the mean of each loss on test or validation examples. These are estimates, and not certificates."""
    return {loss.name: mean_loss(loss, outputs, examples) for loss in losses}


def _exactly(evaluation: Exact) -> Measurements:
    examples, risks = evaluation.examples, {}
    outputs = evaluation.function(examples.inputs)
    for loss in evaluation.losses:
        losses, margin = loss(outputs, examples.labels), 0.0 if loss.is_binary else _ROUNDING
        mean, histogram = min(1.0, float(examples.total(losses)) / examples.n + margin), None
        if examples.groups is not None or not loss.is_binary:
            histogram = histogram_of(examples.unit_means(losses).cpu().numpy())
        risks[loss.name] = Measurement.of_risk(examples.n, mean, histogram=histogram)
    return risks


def risks_of_members(mixture: Mixture, loss: Loss) -> Tensor:
    """Return the empirical risk of each member, on the units that it was not made from."""
    examples, risks = mixture.examples, []
    for member, own in zip(mixture.members, mixture.made_from, strict=True):
        is_unseen = ~torch.isin(examples.unit_of_each_row(), own)
        total = examples.total(loss(member(examples.inputs), examples.labels) * is_unseen)
        risks.append(total / (examples.n - len(own.unique())))
    return torch.stack(risks)


def _of_mixture(mixture: Mixture) -> Measurements:
    n = mixture.examples.n - mixture.made_from.shape[1]
    risks = {loss.name: float(mixture.weights @ risks_of_members(mixture, loss)) for loss in mixture.losses}
    return {name: Measurement.of_risk(n, min(1.0, risk + _ROUNDING)) for name, risk in risks.items()}


def _by_passes(evaluation: Drawn, delta: float, stream: Stream) -> Measurements:
    """Return estimates in which a term is the loss of one unit under a draw of its own."""
    n, totals = evaluation.examples.n, defaultdict[str, float](float)
    passes = math.ceil(evaluation.draws / n)
    for _ in range(passes):
        examples = evaluation.examples.one_from_each(torch.arange(n, device=stream.device), stream)
        outputs = evaluation.predictor(examples.inputs, stream)
        for loss in evaluation.losses:
            totals[loss.name] += float(loss(outputs, examples.labels).sum())
    monte_carlo = MonteCarlo("per_example", passes * n, delta)
    return {name: Measurement.of_risk(n, total / (passes * n), monte_carlo) for name, total in totals.items()}


def loss_on_task(loss: Loss, fit: TaskFit | None, task: Examples, stream: Stream) -> float:
    if fit is None:  # a learner that diverges predicts nothing
        return 1.0
    return mean_loss(loss, fit.predictor(task.inputs, stream), task)


def _by_trials(trials: Trials, delta: float, stream: Stream, progress: Progress) -> Measurements:
    """Return estimates in which a term is one task, picked by its share, under a new prior and a new fit."""
    tasks, levels = trials.examples, defaultdict[str, Counter[int]](Counter)
    picks = torch.searchsorted(trials.shares.cumsum(0), stream.uniform(trials.draws).cpu(), right=True)
    with progress.task(trials.name) as show:
        for done, index in enumerate(picks.clamp_max(int(trials.shares.nonzero().max())).tolist()):
            show(done / trials.draws)
            task = tasks.rows_of(index)
            fit = trials.learn(task, stream)
            terms = {loss.name: loss_on_task(loss, fit, task, stream) for loss in trials.losses}
            for name, term in (terms | {KL_SHARE: fit.kl_share if fit else 0.0}).items():
                levels[name][min(RESOLUTION, math.ceil(term * RESOLUTION))] += 1  # rounded up (V8)

    n_tasks = tasks.n if trials.counts_every_task else int(trials.shares.count_nonzero())
    risks = {}
    for name, counts in levels.items():
        histogram = Histogram(RESOLUTION, *zip(*sorted(counts.items()), strict=True))
        monte_carlo = MonteCarlo("blocks", trials.draws, delta, bets=BETS, histogram=histogram)
        n = int(tasks.unit_sizes().min()) if name == KL_SHARE else n_tasks
        risks[name] = Measurement.of_risk(n, histogram.mean, monte_carlo)
    return risks
