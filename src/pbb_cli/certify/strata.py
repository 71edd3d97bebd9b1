"""Which examples make up a Monte Carlo block, and how many.

Most examples are right, or wrong, under nearly every draw. So the rows are sorted by a fixed network's losses, the
order is cut into strata, and a block takes one row from each. Its weighted mean loss then hardly varies.

Only `Strata` matters to validity: any order and any edges give terms with the right expectation (V4). The rest of this
module is a forecast, and a wrong forecast costs only time.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pbb_cli.bounds.monte_carlo import BETS, BLOCK_SHARES, chernoff_limit
from pbb_cli.certify.claims import Sampled
from pbb_cli.data.examples import Examples
from pbb_cli.losses import Loss
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import CertifyConfig

RESOLUTION = 4096  # the levels of a histogram of terms, and the cells of the line that the rows are laid on

_PILOT_BLOCKS, _PILOT_BLOCK_SIZE = 16, 32
_SIMULATIONS_PER_CELL = 8
SIMULATIONS = RESOLUTION * _SIMULATIONS_PER_CELL
_UNFORESEEN = 0.2  # the share of the mean variance that each cell is given on top of its own
_LARGEST_BLOCK = 256
_ROWS_AT_ONCE = 4096


def score(losses: Sequence[Loss], outputs: Tensor, labels: Tensor) -> Tensor:
    """Return each loss, along a new first dimension."""
    return torch.stack([loss(outputs, labels) for loss in losses])


@dataclass(frozen=True)
class Line:
    """The rows, laid end to end from 0 to `RESOLUTION`. A row's length is its weight in the empirical risk."""

    rows: Tensor
    ends: Tensor  # of every row but the last

    @classmethod
    def in_order(cls, rows: Tensor, examples: Examples) -> "Line":
        lengths = examples.row_weights()[rows].cpu() * (RESOLUTION / examples.n)
        return cls(rows, lengths.cumsum(0)[:-1].to(rows.device))  # a GPU's running sum is not repeatable

    def rows_at(self, points: Tensor) -> Tensor:
        return self.rows[torch.searchsorted(self.ends, points, right=True)]


@dataclass(frozen=True)
class Strata:
    """Stretches that cover the line without overlap. A block has the row at a uniform point of each."""

    line: Line
    edges: Tensor  # whole numbers in float64, from 0 to `RESOLUTION`

    def __len__(self) -> int:
        return len(self.edges) - 1

    def pick(self, blocks: int, stream: Stream) -> Tensor:
        """Return the rows of so many independent blocks, one block after another."""
        within = stream.uniform(blocks * len(self)).view(blocks, -1)
        return self.line.rows_at((self.edges[:-1] + within * self.edges.diff()).flatten())

    def levels(self, losses: Tensor, stream: Stream) -> Tensor:
        """Return each block's term, in whole units of 1/`RESOLUTION`, from each loss on the rows of `pick`.

        A term goes to one of its two neighbouring levels, with chances that keep its expectation. It is first raised by
        more than float64 can have misplaced of the rows' weights (V8).
        """
        terms = (losses.view(len(losses), -1, len(self)) * self.edges.diff()).sum(-1)
        margin = RESOLUTION * (len(self.line.rows) + len(self)) * 2.0**-50
        return (terms + margin + stream.uniform(terms.shape[1])).floor().clamp_max(RESOLUTION).long()


@dataclass(frozen=True)
class BlockPlan:
    strata: Strata
    blocks: float  # how many are forecast to be needed


def plan_blocks(evaluation: Sampled, config: CertifyConfig, stream: Stream) -> BlockPlan:
    """Return the strata that should reach the slack of `evaluation.draws` soonest. No draw made here is a term (V7)."""
    line, simulated = _simulate(evaluation, stream)
    forecast = _Forecast(simulated.cpu().numpy(), evaluation.draws, config.delta_mc)
    if config.block_size:
        edges = next(islice(forecast.finer_edges(), config.block_size - 1, None))
    else:
        edges = forecast.cheapest_edges(evaluation.sampler.draw_cost)
    on_device = torch.tensor(edges, dtype=torch.float64, device=stream.device)
    return BlockPlan(Strata(line, on_device), forecast.blocks_needed(forecast.variances_of(edges)))


def _simulate(evaluation: Sampled, stream: Stream) -> tuple[Line, Tensor]:
    """Return the line, and likely values of each loss along it, with the shape losses × cells × values.

    A pilot run shows how draws change the fixed network's outputs, and those changes are tried on other rows. With no
    fixed network, or one that says little about the draws, a single cell with the pilot's losses stands for all.
    """
    examples, losses, device = evaluation.examples, evaluation.losses, stream.device
    unsorted = Line.in_order(torch.arange(len(examples), device=device), examples)
    tried = unsorted.rows_at(RESOLUTION * stream.uniform(_PILOT_BLOCKS * _PILOT_BLOCK_SIZE))
    pilot = examples.take(tried)
    drawn = evaluation.sampler.in_blocks(pilot.inputs, stream, _PILOT_BLOCK_SIZE)
    found = score(losses, drawn, pilot.labels)
    if evaluation.fixed is None:
        return unsorted, found[:, None]

    outputs = evaluation.fixed(examples.inputs)
    pieces = zip(outputs.split(_ROWS_AT_ONCE), examples.labels.split(_ROWS_AT_ONCE), strict=True)
    totals = torch.cat([score(losses, *piece).sum(0) for piece in pieces])
    if not _is_informative(totals[tried], found.sum(0)):
        return unsorted, found[:, None]

    line, changes = Line.in_order(totals.argsort(stable=True), examples), drawn - outputs[tried]
    simulated = []
    for _ in range(_SIMULATIONS_PER_CELL):
        rows = line.rows_at(torch.arange(RESOLUTION, device=device) + stream.uniform(RESOLUTION))
        changed = outputs[rows] + changes[stream.integers(len(changes), RESOLUTION)]
        simulated.append(score(losses, changed, examples.labels[rows]))
    return line, torch.stack(simulated, dim=-1)


def _is_informative(fixed: Tensor, drawn: Tensor) -> bool:
    """Return whether the fixed network's losses follow the draws'. Unrelated ones would differ by twice the variance.

    A pilot may hold only a few errors, so a few more differences are allowed.
    """
    return bool((drawn - fixed).square().sum() <= 1.5 * (drawn - drawn.mean()).square().sum() + 4)


class _Forecast:
    """How much a term would vary with given edges, and how many blocks that would take."""

    def __init__(self, simulated: NDArray[Any], draws: int, delta: float) -> None:
        # Half an error is added, since a risk of 0 or 1 would leave nothing to plan for.
        count = simulated[0].size
        risks = (simulated.sum((1, 2)) + 0.5) / (count + 1)
        limits = np.array([chernoff_limit(mean=risk, draws=draws, delta=delta) for risk in risks])
        self._room, self._slack = 1 - risks, limits - risks
        self._nats = -np.log(delta * np.array(BLOCK_SHARES))[:, None]  # that each bet must win

        unforeseen = _UNFORESEEN * simulated.var(2).mean(1) + 0.5 / count
        squares = np.square(simulated).mean(2) + unforeseen[:, None]
        moments = np.broadcast_to(np.stack([simulated.mean(2), squares]), (2, len(risks), RESOLUTION))
        self._integrals = np.pad(moments.cumsum(2) / RESOLUTION, ((0, 0), (0, 0), (1, 0)))

    def _variances(self, starts: NDArray[Any], ends: NDArray[Any]) -> NDArray[Any]:
        """Return what each stratum adds to the variance of a term, with a row for each loss."""
        sums, squares = self._integrals[..., ends] - self._integrals[..., starts]
        return (ends - starts) / RESOLUTION * squares - sums**2

    def variances_of(self, edges: Sequence[int]) -> NDArray[Any]:
        return self._variances(np.array(edges[:-1]), np.array(edges[1:])).sum(1)

    def blocks_needed(self, variances: NDArray[Any]) -> float:
        """Return when the best bet would reach its wealth for every loss, with ln(1 + x) taken as x − x²/2."""
        stakes = np.array(BETS)[:, None] / self._room
        growth = stakes * self._slack - stakes**2 * variances / 2
        return float((self._nats / growth.clip(min=1e-12)).min(0).max())

    def _best_cut(self, start: int, end: int) -> tuple[float, int, int, int]:
        """Return the change in variance, relative to the slack, of the best cut, and then the three edges."""
        if end - start == 1:
            return math.inf, start, start, end
        first, cuts, last = np.array([start]), np.arange(start + 1, end), np.array([end])
        changes = self._variances(first, cuts) + self._variances(cuts, last) - self._variances(first, last)
        relative = (changes / (self._slack * self._room)[:, None]).sum(0)
        return relative.min(), start, int(cuts[relative.argmin()]), end

    def finer_edges(self) -> Iterator[list[int]]:
        """Yield the edges of one stratum, then of two, and so on, each time with the cut that gains the most.

        The first cut is in the middle. One error in a stratum of most of the rows would lose a bold bet nearly all of
        its wealth, which is far worse than its variance suggests.
        """
        edges, candidates = [0, RESOLUTION], [(0.0, 0, RESOLUTION // 2, RESOLUTION)]
        while True:
            yield edges
            _, start, cut, end = heapq.heappop(candidates)
            edges = sorted([*edges, cut])
            for part in pairwise((start, cut, end)):
                heapq.heappush(candidates, self._best_cut(*part))

    def cheapest_edges(self, draw_cost: float) -> list[int]:
        """Return the edges that need the least work, if a draw costs as much as `draw_cost` predictions.

        However little the terms vary, a certain number of blocks is needed to rule out a rare bad draw.
        """
        fewest = self.blocks_needed(np.zeros_like(self._slack))
        least_work, best = math.inf, [0, RESOLUTION]
        for size, edges in enumerate(islice(self.finer_edges(), _LARGEST_BLOCK), start=1):
            if fewest * (draw_cost + size) >= least_work:
                break
            if (work := self.blocks_needed(self.variances_of(edges)) * (draw_cost + size)) < least_work:
                least_work, best = work, edges
        return best
