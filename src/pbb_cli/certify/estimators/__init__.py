"""One module for each `certify.method=`, with `build = ` a subclass of `Estimator`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from pbb_cli.bounds.certificate import MonteCarlo
from pbb_cli.bounds.monte_carlo import Histogram
from pbb_cli.certify.claims import Sampled
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import CertifyConfig


@dataclass(frozen=True)
class Estimate:
    n: int
    mean: float
    monte_carlo: MonteCarlo | None = None  # if it is not exact
    histogram: Histogram | None = None  # of the units' losses, if they are exact and not all 0 or 1


class Estimator(ABC):
    """Draws terms in rounds. `tally`, the number of rounds and the stream are its whole state."""

    def __init__(self, evaluation: Sampled, config: CertifyConfig, stream: Stream) -> None:
        self.sampler = evaluation.sampler
        self.bound_set = evaluation.examples
        self.losses = evaluation.losses
        self.config = config
        self.stream = stream
        self.tally: Tensor = torch.zeros(len(self.losses), dtype=torch.float64, device=stream.device)
        self.rounds = 0
        self.plan = self.prepare()

    @abstractmethod
    def prepare(self) -> str:
        """Fixes what each round will draw, and describes it. A tally belongs to one such plan."""

    @abstractmethod
    def draw(self) -> Tensor:
        """What round number `rounds` adds to the tally. It never waits for the device."""

    @abstractmethod
    def share_done(self) -> float:
        """At least 1 when enough terms have been drawn."""

    @abstractmethod
    def estimates(self) -> list[Estimate]:
        """One for each of the losses."""

    def score(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Each loss, along a new first dimension."""
        return torch.stack([loss(outputs, labels) for loss in self.losses])

    def advance(self) -> None:
        self.tally += self.draw()
        self.rounds += 1

    def _from_sums(self, method: str, *, draws: int, losses_summed: int) -> list[Estimate]:
        """Estimates from a tally that is the sum of each loss."""
        if self.share_done() < 1:
            raise ValueError(
                "the estimate is unfinished, and its limit needs a number of draws fixed beforehand"
            )
        monte_carlo = MonteCarlo(method, draws, self.config.delta_mc)
        return [
            Estimate(self.bound_set.n, total / losses_summed, monte_carlo) for total in self.tally.tolist()
        ]
