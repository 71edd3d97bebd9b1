"""The last step of a prediction, from a network's outputs to its answer. An export holds it as its last layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pbb_cli.certify.answers import as_decisions, last_layer_tensors
from pbb_cli.certify.claims import Function
from pbb_cli.data.schema import DataSchema
from pbb_cli.metrics import Scoring


class _LastLayer(nn.Module):
    def __init__(self, tensors: Mapping[str, NDArray[Any]]) -> None:
        super().__init__()
        for name, array in tensors.items():
            self.register_buffer(name, torch.tensor(array))


class Decision(_LastLayer):
    """Changes logits so that the largest is the decision. Abstaining is one more column, after the classes.

    The positive class is put above all the others if its probability exceeds the threshold, and otherwise below the
    best of them. With two classes, that adds a constant to its logit.
    """

    is_positive: Tensor
    log_odds: Tensor  # of the threshold
    least: Tensor  # the least probability of the likeliest class at which the model answers

    def forward(self, logits: Tensor) -> Tensor:
        scores = logits - logits.amax(-1, keepdim=True)
        likeliest = 1 / scores.exp().sum(-1, keepdim=True)
        if hasattr(self, "log_odds"):
            others = scores.masked_fill(self.is_positive, -torch.inf)
            crowd = (others - others.amax(-1, keepdim=True)).exp().sum(-1, keepdim=True).log()
            scores = torch.where(self.is_positive, scores - crowd - self.log_odds, scores)
        if hasattr(self, "least"):
            scores = torch.cat([scores, scores.amax(-1, keepdim=True) + (self.least - likeliest)], -1)
        return scores


class Rescale(_LastLayer):
    """Turns a standardised prediction into the target's own units."""

    centre: Tensor
    spread: Tensor

    def forward(self, outputs: Tensor) -> Tensor:
        return self.centre + self.spread * outputs


def last_layer(scoring: Scoring, schema: DataSchema) -> nn.Module | None:
    """Return the layer that applies the scoring, or None if the largest logit is the answer as it is."""
    tensors = last_layer_tensors(scoring, schema)
    return (Rescale if schema.target else Decision)(tensors) if tensors else None


@dataclass(frozen=True)
class NetworkDecider:
    """Gives, for a scoring, the function from a network's outputs to decisions."""

    schema: DataSchema
    device: torch.device

    def __call__(self, scoring: Scoring) -> Function:
        layer = (last_layer(scoring, self.schema) or nn.Identity()).to(self.device)
        return lambda outputs: as_decisions(layer(outputs), self.schema)
