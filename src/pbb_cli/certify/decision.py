"""The last step of a prediction, from a network's outputs to its answer. An export holds it as its last layer."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pbb_cli.certify.claims import Function
from pbb_cli.data.schema import DataSchema, NumericTarget
from pbb_cli.metrics import ABSTAINS, Scoring

LAST_LAYER = "decision"  # its name in an export


class Decision(nn.Module):
    """Changes logits so that the largest is the decision. Abstaining is one more column, after the classes.

    The positive class is put above all the others if its probability exceeds the threshold, and otherwise below the
    best of them. With two classes, that adds a constant to its logit.
    """

    is_positive: Tensor
    log_odds: Tensor  # of the threshold
    least: Tensor  # the least probability of the likeliest class at which the model answers

    def __init__(self, scoring: Scoring, classes: tuple[str, ...]) -> None:
        super().__init__()
        self.has_threshold, self.abstains = scoring.threshold is not None, scoring.abstain is not None
        if scoring.threshold is not None:
            self.register_buffer("is_positive", torch.tensor([name == scoring.positive for name in classes]))
            odds = scoring.threshold / (1 - scoring.threshold)
            self.register_buffer("log_odds", torch.tensor([math.log(odds)]))
        if scoring.abstain is not None:
            self.register_buffer("least", torch.tensor([scoring.abstain]))

    def forward(self, logits: Tensor) -> Tensor:
        scores = logits - logits.amax(-1, keepdim=True)
        likeliest = 1 / scores.exp().sum(-1, keepdim=True)
        if self.has_threshold:
            others = scores.masked_fill(self.is_positive, -torch.inf)
            crowd = (others - others.amax(-1, keepdim=True)).exp().sum(-1, keepdim=True).log()
            scores = torch.where(self.is_positive, scores - crowd - self.log_odds, scores)
        if self.abstains:
            scores = torch.cat([scores, scores.amax(-1, keepdim=True) + (self.least - likeliest)], -1)
        return scores


class Rescale(nn.Module):
    """Turns a standardised prediction into the target's own units."""

    centre: Tensor
    spread: Tensor

    def __init__(self, target: NumericTarget) -> None:
        super().__init__()
        self.register_buffer("centre", torch.tensor([target.centre]))
        self.register_buffer("spread", torch.tensor([target.spread]))

    def forward(self, outputs: Tensor) -> Tensor:
        return self.centre + self.spread * outputs


def last_layer(scoring: Scoring, schema: DataSchema) -> nn.Module | None:
    """Return the layer that applies the scoring, or None if the largest logit is the answer as it is."""
    if schema.target:
        return Rescale(schema.target)
    if scoring.threshold is not None or scoring.abstain is not None:
        return Decision(scoring, schema.classes)
    return None


def as_decisions(outputs: Tensor, schema: DataSchema) -> Tensor:
    """Return one column of decisions from the last layer's outputs. It is NaN where an output is not finite (V5)."""
    if schema.target:
        return outputs
    winners = outputs.argmax(-1, keepdim=True)
    winners = winners.masked_fill(winners == len(schema.classes), ABSTAINS).float()
    return winners.where(outputs.isfinite().all(-1, keepdim=True), torch.nan)


@dataclass(frozen=True)
class NetworkDecider:
    """Gives, for a scoring, the function from a network's outputs to decisions."""

    schema: DataSchema
    device: torch.device

    def __call__(self, scoring: Scoring) -> Function:
        layer = (last_layer(scoring, self.schema) or nn.Identity()).to(self.device)
        return lambda outputs: as_decisions(layer(outputs), self.schema)
