"""A term is the mean loss of one draw on a block of units picked uniformly, with replacement.

Its expectation is the empirical risk (V4), and a block counts as one draw (V7). The betting limit holds at
any stopping time, so blocks are drawn until it is as tight as `certify.draws` terms would be under kl⁺.
"""

import math

import torch
from torch import Tensor

from pbb_cli.bounds.certificate import MonteCarlo
from pbb_cli.bounds.monte_carlo import BETS, Histogram, chernoff_limit, evidence_needed, log_wealth
from pbb_cli.certify.estimators import Estimate, Estimator

_RESOLUTION = 4096
_PILOT_BLOCKS, _PILOT_BLOCK_SIZE = 16, 32
_LARGEST_BLOCK = 64
# In weights for each activation. A dense Laplace network has 150, and a convolutional one under 30.
_COSTLY_DRAW = 50
_ROUNDS_PER_LOOK = 4  # a look at the stopping rule is the only time that we wait for the device


class Blocks(Estimator):
    def prepare(self) -> str:
        self.block_size, self._bets = self.config.block_size or self._choose_block_size(), BETS
        is_costly = self.sampler.trunk_weights > _COSTLY_DRAW * self.sampler.trunk_activations
        if self.config.block_size is None and is_costly:
            # Examples are nearly free beside a draw. Larger blocks vary so little that the boldest bet
            # should win, so it starts with half of the wealth, and fewer blocks are needed.
            self.block_size, self._bets = math.ceil(1.5 * self.block_size), BETS[:1] * (len(BETS) - 2) + BETS
        # A multiple of the block size, so that 0-1 terms need no rounding.
        self._levels_per_loss = -(-_RESOLUTION // self.block_size)
        self._resolution = self._levels_per_loss * self.block_size
        fitting = self.sampler.examples_per_unit // self.block_size
        self._blocks_per_round = max(1, min(fitting, self.config.draws // (8 * self.block_size)))
        self.tally = self.tally.new_zeros((len(self.losses), self._resolution + 1), dtype=torch.int64)
        self._share = 0.0
        return f"{self._blocks_per_round} blocks of {self.block_size}"

    def _block_losses(self, blocks: int, size: int) -> Tensor:
        """The total of each loss on each block."""
        examples = self.bound_set.one_from_each(
            self.stream.integers(self.bound_set.n, blocks * size), self.stream
        )
        logits = self.sampler.in_blocks(examples.inputs, self.stream, size)
        return self.score(logits, examples.labels).view(-1, blocks, size).sum(-1)

    def _choose_block_size(self) -> int:
        """From a pilot run, whose draws are then thrown away.

        However large the blocks, a rare bad draw can be ruled out only by a certain number of them, which
        grows as the risk falls. Blocks are just large enough that this number of them is also sufficient.
        """
        seen = _PILOT_BLOCKS * _PILOT_BLOCK_SIZE
        totals = self._block_losses(_PILOT_BLOCKS, _PILOT_BLOCK_SIZE).sum(1).tolist()
        risk = (min(totals) + 0.5) / (seen + 1)
        evidence = evidence_needed(self.config.delta_mc) + math.log(len(BETS))
        slack = self._target(risk) - risk
        fewest_blocks = evidence * (1 - risk) / slack
        return min(_LARGEST_BLOCK, math.ceil(1.2 * self.config.draws / fewest_blocks))

    def _target(self, mean: float) -> float:
        return chernoff_limit(mean=mean, draws=self.config.draws, delta=self.config.delta_mc)

    def draw(self) -> Tensor:
        totals = self._block_losses(self._blocks_per_round, self.block_size)
        levels = (totals * self._levels_per_loss).ceil().long()  # rounded up (V8)
        return torch.zeros_like(self.tally).scatter_add_(1, levels, torch.ones_like(levels))

    def share_done(self) -> float:
        if self.rounds and self.rounds % _ROUNDS_PER_LOOK == 0:
            self._share = min(self._share_for(histogram) for histogram in self._histograms())
        return self._share

    def _share_for(self, histogram: Histogram) -> float:
        target = self._target(histogram.mean)
        if target >= 1:
            return 1.0
        # The log-wealth of the best bet grows in step with the number of blocks.
        mixing = math.log(len(self._bets) / self._bets.count(BETS[0]))
        won = log_wealth(histogram, self._bets, target) + mixing
        needed = evidence_needed(self.config.delta_mc) + mixing + 1e-6
        towards_giving_up = histogram.draws / (10 * self.config.draws + 100)
        return max(won / needed, towards_giving_up)

    def _histograms(self) -> list[Histogram]:
        histograms = []
        for counts in self.tally.cpu():
            levels = counts.nonzero()[:, 0]
            histograms.append(
                Histogram(self._resolution, tuple(levels.tolist()), tuple(counts[levels].tolist()))
            )
        return histograms

    def estimates(self) -> list[Estimate]:
        delta = self.config.delta_mc
        return [
            Estimate(
                self.bound_set.n,
                histogram.mean,
                MonteCarlo("blocks", histogram.draws, delta, self.block_size, self._bets, histogram),
            )
            for histogram in self._histograms()
        ]


build = Blocks
