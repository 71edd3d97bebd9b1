"""Monte Carlo estimates of a stochastic predictor's empirical risks. Each records its draws (V7).

A stochastic network has the three estimators that `certify.method` names.
"""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from pbb_cli.bounds.certificate import Measurement, MonteCarlo
from pbb_cli.bounds.monte_carlo import BETS, BLOCK_SHARES, Histogram, chernoff_limit, log_wealth
from pbb_cli.certify.claims import KL_SHARE, Drawn, Evaluation, Sampled, SampledNetwork, TaskFit, Trials
from pbb_cli.certify.measure import Measurements, mean_loss
from pbb_cli.certify.strata import RESOLUTION, SIMULATIONS, BlockPlan, plan_blocks, score
from pbb_cli.data.examples import Examples, hash_tensors
from pbb_cli.losses import Loss
from pbb_cli.runtime.monitor import Monitor, Progress, State
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import CertifyConfig

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30.0
_PASSES_PER_ROUND = 16  # more would leave too few examples in a round for fast matrix products
# At the stopping rule, if the forecast is right. A look is the only time that we wait for the device.
_LOOKS = 32
_FORECAST_MARGIN = 1.25  # by which blocks must be forecast to be cheaper than whole passes
_SHARING_A_DRAW = 25


def estimate(
    evaluation: Evaluation, config: CertifyConfig, seed: int, monitor: Monitor
) -> tuple[Measurements, float]:
    """Return an estimate of each loss, and the seconds that the draws took."""
    started, stream = time.perf_counter(), Stream(seed, evaluation.name, evaluation.examples.labels.device)
    match evaluation:
        case Drawn():
            risks = _by_passes(evaluation, config.delta_mc, stream)
        case Trials():
            risks = _by_trials(evaluation, config.delta_mc, stream, monitor.progress)
        case Sampled():
            return estimate_risks(evaluation, config, stream, monitor)
    return risks, time.perf_counter() - started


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


def sample_outputs(sampler: SampledNetwork, inputs: Tensor, stream: Stream) -> Tensor:
    """Return outputs that certify nothing. A few examples share each draw, which is cheap and leaves means unbiased."""
    batches = inputs.split(sampler.examples_per_unit)
    return torch.cat([sampler.in_blocks(batch, stream, _SHARING_A_DRAW) for batch in batches])


def sample_passes(evaluation: Sampled, seed: int, purpose: str, passes: int) -> Tensor:
    """Return so many consecutive rows of `sample_outputs` for each example."""
    examples = evaluation.examples
    stream = Stream(seed, purpose, examples.labels.device)
    outputs = [sample_outputs(evaluation.sampler, examples.inputs, stream) for _ in range(passes)]
    return torch.stack(outputs, dim=1).flatten(0, 1)


class Estimator(ABC):
    """Draws terms in rounds. `tally`, the number of rounds and the stream are its whole state."""

    plan: str  # a description of what each round draws. A tally belongs to one such plan.

    def __init__(self, evaluation: Sampled, config: CertifyConfig, stream: Stream) -> None:
        self.sampler, self.draws = evaluation.sampler, evaluation.draws
        self.bound_set, self.losses = evaluation.examples, evaluation.losses
        self.config, self.stream = config, stream
        self.tally: Tensor = torch.zeros(len(self.losses), dtype=torch.float64, device=stream.device)
        self.rounds = 0

    @abstractmethod
    def draw(self) -> Tensor:
        """Return what round number `rounds` adds to the tally, without waiting for the device."""

    @abstractmethod
    def share_done(self) -> float:
        """Return the share of the work that is done, which is at least 1 when enough terms have been drawn."""

    @abstractmethod
    def estimates(self) -> list[Measurement]:
        """Return the estimate of each loss."""

    def advance(self) -> None:
        self.tally += self.draw()
        self.rounds += 1

    def _from_sums(self, method: str, *, draws: int, losses_summed: int) -> list[Measurement]:
        """Return the estimates, from a tally that is the sum of each loss."""
        if self.share_done() < 1:
            raise ValueError("the estimate is unfinished, and its limit needs all of the planned draws")
        monte_carlo, n = MonteCarlo(method, draws, self.config.delta_mc), self.bound_set.n
        return [Measurement.of_risk(n, total / losses_summed, monte_carlo) for total in self.tally.tolist()]


class Full(Estimator):
    """A term is the mean loss of one draw of the weights on the whole bound set, as in Pérez-Ortiz et al."""

    plan = "full"

    def draw(self) -> Tensor:
        logits = self.sampler.under_one_draw(self.bound_set.inputs, self.stream)
        return self.bound_set.total(score(self.losses, logits, self.bound_set.labels))

    def share_done(self) -> float:
        return self.rounds / self.draws

    def estimates(self) -> list[Measurement]:
        return self._from_sums("full", draws=self.rounds, losses_summed=self.rounds * self.bound_set.n)


class PerExample(Estimator):
    """A term is the loss of one example under its own draw of the weights (Biggs, 2022).

    Every unit of the bound set appears equally often, so the terms' mean has the empirical risk as its
    expectation (V4). The terms are independent, so each counts as a draw (V7).
    """

    def __init__(self, evaluation: Sampled, config: CertifyConfig, stream: Stream) -> None:
        super().__init__(evaluation, config, stream)
        n, at_once = self.bound_set.n, self.sampler.examples_per_unit
        self._passes = -(-self.draws // n)
        examples = min(n, max(1, at_once // min(self._passes, _PASSES_PER_ROUND)))
        # A round is one cell of this grid over examples and passes.
        self._first_rows = range(0, n, examples)
        self._first_passes = range(0, self._passes, at_once // examples)
        self.plan = f"rows {self._first_rows}, passes {self._first_passes}"
        self.terms = self._passes * n

    @property
    def work(self) -> float:
        """The cost of all the terms, in predictions. An example's passes in one round share some of the work."""
        shared, repeats = self.sampler.shared_by_repeats, min(self._passes, self._first_passes.step)
        return self.terms * (1 - shared + shared / (repeats if self.bound_set.groups is None else 1))

    def draw(self) -> Tensor:
        across, down = divmod(self.rounds, len(self._first_rows))
        first_row, first_pass = self._first_rows[down], self._first_passes[across]
        end = min(first_row + self._first_rows.step, self.bound_set.n)
        repeats = min(self._first_passes.step, self._passes - first_pass)
        if self.bound_set.groups is None:
            examples = self.bound_set.take(slice(first_row, end))
        else:  # each term picks its own row, or a group's terms would not be independent
            groups = torch.arange(first_row, end, device=self.stream.device).repeat(repeats)
            examples, repeats = self.bound_set.one_from_each(groups, self.stream), 1
        logits = self.sampler.under_own_draws(examples.inputs, self.stream, repeats)
        return score(self.losses, logits, examples.labels).sum((1, 2))

    def share_done(self) -> float:
        return self.rounds / (len(self._first_rows) * len(self._first_passes))

    def estimates(self) -> list[Measurement]:
        return self._from_sums("per_example", draws=self.terms, losses_summed=self.terms)


class Blocks(Estimator):
    """A term is one draw's weighted mean loss on a block, which has a random row from each stratum.

    Its expectation is the empirical risk (V4), and a block counts as one draw (V7). The betting limit holds at
    any stopping time, so blocks are drawn until it is as tight as `certify.draws` terms would be under kl⁺.
    """

    def __init__(self, evaluation: Sampled, config: CertifyConfig, stream: Stream, plan: BlockPlan) -> None:
        super().__init__(evaluation, config, stream)
        self.strata, per_look = plan.strata, min(plan.blocks, self.draws) / _LOOKS
        self._blocks_per_round = max(
            1, min(self.sampler.examples_per_unit // len(self.strata), int(per_look))
        )
        self._rounds_per_look = max(1, int(per_look / self._blocks_per_round))
        self.tally = self.tally.new_zeros((len(self.losses), RESOLUTION + 1), dtype=torch.int64)
        self._share, self._most_blocks = 0.0, 10 * self.draws + 100
        self.plan = f"{self._blocks_per_round} blocks of {len(self.strata)} strata"

    def draw(self) -> Tensor:
        examples = self.bound_set.take(self.strata.pick(self._blocks_per_round, self.stream))
        logits = self.sampler.in_blocks(examples.inputs, self.stream, len(self.strata))
        levels = self.strata.levels(score(self.losses, logits, examples.labels), self.stream)
        return torch.zeros_like(self.tally).scatter_add_(1, levels, torch.ones_like(levels))

    def share_done(self) -> float:
        if self.rounds and self.rounds % self._rounds_per_look == 0:
            self._share = min(map(self._share_for, self._histograms()))
        return self._share

    def _share_for(self, histogram: Histogram) -> float:
        target = chernoff_limit(mean=histogram.mean, draws=self.draws, delta=self.config.delta_mc)
        if target >= 1:
            return 1.0
        # The log-wealth of the best bet grows in step with the number of blocks.
        start = math.log(BLOCK_SHARES[0])
        won = log_wealth(histogram, BETS, target, BLOCK_SHARES) - start
        needed = -math.log(self.config.delta_mc) - start + 1e-6
        return max(won / needed, histogram.draws / self._most_blocks)

    def _histograms(self) -> Iterator[Histogram]:
        for counts in self.tally.cpu():
            levels = counts.nonzero()[:, 0]
            yield Histogram(RESOLUTION, tuple(levels.tolist()), tuple(counts[levels].tolist()))

    def estimates(self) -> list[Measurement]:
        if self.rounds * self._blocks_per_round >= self._most_blocks:
            log.warning(
                "Warning: Monte Carlo gave up with more slack than certify.draws asks for. "
                "Use a larger certify.block_size."
            )
        return [self._estimate(terms) for terms in self._histograms()]

    def _estimate(self, terms: Histogram) -> Measurement:
        monte_carlo = MonteCarlo(
            "blocks", terms.draws, self.config.delta_mc, len(self.strata), BETS, terms, BLOCK_SHARES
        )
        return Measurement.of_risk(self.bound_set.n, terms.mean, monte_carlo)


def build_estimator(evaluation: Sampled, config: CertifyConfig, stream: Stream) -> Estimator:
    if config.method == "full":
        return Full(evaluation, config, stream)
    if config.method == "per_example":
        return PerExample(evaluation, config, stream)
    if config.method == "blocks" or config.block_size or evaluation.sampler.draw_cost:
        return Blocks(evaluation, config, stream, plan_blocks(evaluation, config, stream))
    return _cheaper_estimator(evaluation, config, stream)


def _cheaper_estimator(evaluation: Sampled, config: CertifyConfig, stream: Stream) -> Estimator:
    """Return whole passes, or blocks that reach the slack of those passes, for a network whose draws are free."""
    passes = PerExample(evaluation, config, stream)
    evaluation = replace(evaluation, draws=passes.terms)
    if evaluation.fixed is None or passes.terms <= SIMULATIONS:  # planning could not repay its cost
        return passes
    plan = plan_blocks(evaluation, config, stream)
    is_cheaper = _FORECAST_MARGIN * plan.blocks * len(plan.strata) < passes.work
    return Blocks(evaluation, config, stream, plan) if is_cheaper else passes


def estimate_risks(
    evaluation: Sampled, config: CertifyConfig, stream: Stream, monitor: Monitor
) -> tuple[Measurements, float]:
    """Return an estimate of each loss, by its name, and the seconds spent, including those before a resumption."""
    name = evaluation.name
    started = saved = time.perf_counter()
    with monitor.progress.task(name) as show:
        estimator = build_estimator(evaluation, config, stream)
        # A stored tally is used only under the same weights, and with rounds of the same shape.
        plan = [estimator.plan, stream.device.type, hash_tensors(*evaluation.sampler.numbers())]
        state = monitor.checkpoints.load(name)
        if state and state.values["plan"] == plan:
            estimator.tally.copy_(state.tensors["tally"])
            estimator.rounds = state.values["rounds"]
            stream.restore(state.values["stream"])
            started -= state.values["seconds"]
        while (share := estimator.share_done()) < 1:
            show(share)
            if (now := time.perf_counter()) - saved >= CHECKPOINT_SECONDS:
                values = {"plan": plan, "rounds": estimator.rounds, "stream": stream.state()}
                values["seconds"] = now - started
                monitor.checkpoints.save(name, State({"tally": estimator.tally}, values))
                log.info("%s: %.0f%% done after %.0f s", name, 100 * share, now - started)
                saved = now
            estimator.advance()
        names = [loss.name for loss in evaluation.losses]
        return dict(zip(names, estimator.estimates(), strict=True)), time.perf_counter() - started
