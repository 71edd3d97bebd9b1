"""One fixed model that has not seen the bound set. The hold-out bound certifies it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import final

import torch
from torch import Tensor, nn

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.checks import Frozen
from pbb_cli.certify.claims import Claim, Exact, holdout_claim
from pbb_cli.certify.metrics import Subject
from pbb_cli.data.examples import BoundSet
from pbb_cli.methods.base import Description, Exported, Fitted, FixedNetwork
from pbb_cli.runtime.randomness import Stream
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import MODEL, Validation

_VALUES_AT_ONCE = 1 << 18


@final
class FixedModel(Fitted):
    def __init__(self, context: RunContext, module: nn.Sequential, description: Description) -> None:
        """`module` goes from raw inputs to logits, or to a standardised target. It runs on the CPU."""
        self.context, self._module, self._description = context, module.cpu().eval(), description
        self.frozen = Frozen(self._module, self._outputs)
        self.predictors = {MODEL: lambda inputs, stream: self._outputs(inputs)}

    def _outputs(self, inputs: Tensor) -> Tensor:
        chunks = inputs.split(max(1, _VALUES_AT_ONCE // inputs[0].numel()))
        return torch.cat([self._module(chunk.cpu().float()) for chunk in chunks]).to(inputs.device)

    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        return [replace(holdout_claim(self._outputs, bound_set), predictor=MODEL)]

    def subject(self, examples: BoundSet, validation: Validation | None) -> Subject:
        evaluation = Exact(self._outputs, examples=examples, losses=())
        return Subject(name=MODEL, schema=self.context.schema, evaluation=evaluation)

    def describe(self, certificates: Mapping[str, Certificate]) -> Description:
        return self._description

    def fixed_network(self, which: Exported, bound_set: BoundSet, stream: Stream) -> FixedNetwork:
        """There is only one model, whichever is asked for."""
        return FixedNetwork(self._module, self.claims(bound_set, None)[0])
