"""Two independent draws of a predictor on one example, which the recursive and the tandem bound measure."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from pbb_cli.certify.claims import Drawn, Evaluation, Exact, Sampled, SampledNetwork
from pbb_cli.losses import ZERO_ONE, Loss
from pbb_cli.runtime.randomness import Stream


class PredictorPair:
    """A `SampledNetwork` that draws h and h′ independently. Its outputs are the logits of h, and then those of h′."""

    def __init__(self, current: SampledNetwork, previous: SampledNetwork) -> None:
        self._both = (current, previous)
        self.draw_cost, self.shared_by_repeats = current.draw_cost, current.shared_by_repeats
        self.examples_per_unit = current.examples_per_unit

    def numbers(self) -> list[Tensor]:
        return [tensor for predictor in self._both for tensor in predictor.numbers()]

    def at_mean(self, inputs: Tensor) -> Tensor:
        return torch.cat([each.at_mean(inputs) for each in self._both], dim=-1)

    def under_own_draws(self, inputs: Tensor, stream: Stream, repeats: int = 1) -> Tensor:
        return torch.cat([each.under_own_draws(inputs, stream, repeats) for each in self._both], dim=-1)

    def in_blocks(self, inputs: Tensor, stream: Stream, block_size: int) -> Tensor:
        return torch.cat([each.in_blocks(inputs, stream, block_size) for each in self._both], dim=-1)

    def under_one_draw(self, inputs: Tensor, stream: Stream) -> Tensor:
        return torch.cat([each.under_one_draw(inputs, stream) for each in self._both], dim=-1)


def loss_of_pair(name: str, holds: Callable[[Tensor, Tensor], Tensor]) -> Loss:
    """Return a loss of a `PredictorPair`'s outputs. `holds` is told whether h is wrong, and whether h′ is."""

    def formula(outputs: Tensor, labels: Tensor) -> Tensor:
        return holds(*(ZERO_ONE(logits, labels).bool() for logits in outputs.chunk(2, dim=-1)))

    return Loss(name, formula, is_binary=True)


def in_tandem(single: Evaluation) -> Evaluation:
    """Return the way to find how often two draws are both wrong, from the way to find how often one is."""
    (loss,) = single.losses
    if isinstance(single, Exact):  # its loss is the chance of an error
        return replace(single, losses=[Loss("tandem", lambda chances, labels: loss(chances, labels) ** 2)])

    def both(outputs: Tensor, labels: Tensor) -> Tensor:
        first, second = outputs.chunk(2, dim=-1)
        return loss(first, labels) * loss(second, labels)

    single = replace(single, losses=[Loss("tandem", both, loss.is_binary)], name="certify_tandem")
    if isinstance(single, Sampled):
        return replace(single, sampler=PredictorPair(single.sampler, single.sampler))
    assert isinstance(single, Drawn)
    once = single.predictor
    return replace(single, predictor=lambda *given: torch.cat([once(*given), once(*given)], dim=-1))
