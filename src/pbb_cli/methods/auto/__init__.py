"""Chooses the split, blends a few standard learners, and certifies that one model by the hold-out bound.

Everything is learnt in `prior_set_size` and `build_prior`, which are handed the prior set alone (V2).
"""

import logging
import math
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor, nn

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.certify.checks import Frozen
from pbb_cli.certify.claims import Exact
from pbb_cli.certify.metrics import Subject
from pbb_cli.data.examples import BoundSet, PriorSet
from pbb_cli.data.scaling import InputLayer
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.methods.auto.curve import LARGEST_SHARE, measure_curve
from pbb_cli.methods.auto.layers import Blend
from pbb_cli.methods.auto.learners import on_one_thread
from pbb_cli.methods.auto.preparation import prepare
from pbb_cli.methods.auto.remark import blend_in_words
from pbb_cli.methods.auto.sample import Sample
from pbb_cli.methods.auto.selection import Choice, choose, constant_blend, train_blend
from pbb_cli.methods.base import (
    Description,
    Exportable,
    Exported,
    Fitted,
    FixedNetwork,
    Learner,
    Scorable,
)
from pbb_cli.networks.build import input_layer
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.methods import AutoConfig
from pbb_cli.statement import MODEL
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact, WeightsHeader

log = logging.getLogger(__name__)

_MOST_PIXELS = 64  # an image as small as those of dataset=digits is taken as a row of numbers
_VALUES_AT_ONCE = 1 << 18
_NAMES = {"architecture": "blend", "prior": "none", "objective": "auto"}


@dataclass(frozen=True)
class Learnt:
    frozen: Frozen
    remark: str


def _model(layer: InputLayer, blend: Blend) -> nn.Sequential:
    return nn.Sequential(OrderedDict(input=layer, blend=blend)).eval()


@final
class BlendModel(Scorable, Exportable):
    def __init__(self, context: RunContext, module: nn.Sequential, remarks: tuple[str, ...]) -> None:
        """`module` goes from raw inputs to logits, or to a standardised target. It runs on the CPU."""
        self.context, self._module, self._remarks = context, module.cpu().eval(), remarks
        self.frozen = Frozen(self._module, self._outputs)
        self.predictors = {MODEL: lambda inputs, stream: self._outputs(inputs)}

    def _outputs(self, inputs: Tensor) -> Tensor:
        chunks = inputs.split(max(1, _VALUES_AT_ONCE // inputs[0].numel()))
        return torch.cat([self._module(chunk.cpu().float()) for chunk in chunks]).to(inputs.device)

    def subject(self, examples: BoundSet, validation: Validation | None) -> Subject:
        evaluation = Exact(self._outputs, examples=examples, losses=())
        return Subject(name=MODEL, schema=self.context.schema, evaluation=evaluation)

    def describe(self, certificates: Mapping[str, Certificate]) -> Description:
        return Description(_NAMES, self._remarks)

    def fixed_network(self, which: Exported, bound_set: BoundSet, stream: Stream) -> FixedNetwork:
        """There is only one model, whichever is asked for."""
        return FixedNetwork(self._module, self.subject(bound_set, None))


@final
class Auto(Learner[Learnt]):
    settings: AutoConfig

    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        self._seed = Stream(context.config.seed, "auto").host_integer(2**32)  # as scikit-learn takes it
        self._has_chosen_split = False
        self._choices: dict[int, Choice] = {}  # by the size of the prior set, which may not grow

    def check(self, split: Split) -> None:
        shape = split.schema.input_shape
        if len(shape) > 1 and math.prod(shape) > _MOST_PIXELS:
            raise InputError("method=auto is for tables and flat arrays. For images, use method=backprop.")

    def prior_set_size(self, prior_set: PriorSet, units: int) -> int:
        if self.settings.fraction or self._has_chosen_split:
            return prior_set.n
        prepared, certify = prepare(self.context, prior_set), self.context.config.certify
        sample, rows_in_unit = prepared.sample, len(prior_set) / prior_set.n
        if not sample.can_be_cross_validated:  # a rare class may yet turn up
            return max(prior_set.n, units // 2)
        log.info("Measuring a learning curve on the first %d rows", len(sample))
        with on_one_thread():
            choice = self._choose(sample, prior_set.n)
            curve = measure_curve(choice, self._seed, rows_in_unit=rows_in_unit)
        self._has_chosen_split = True
        usable_units = int(prepared.most_rows / rows_in_unit)
        return curve.best_size(
            least=prior_set.n,
            most=min(int(LARGEST_SHARE * units), usable_units),
            units=units,
            delta=certify.delta + certify.delta_mc,
        )

    def build_prior(self, prior_set: PriorSet) -> Learnt:
        prepared = prepare(self.context, prior_set)
        sample = prepared.sample
        if sample.can_be_cross_validated:
            with on_one_thread():
                choice = self._choose(sample, prior_set.n)
                log.info("Training the chosen learners: %s", ", ".join(each.name for each in choice.chosen))
                blend = train_blend(choice, sample, prepared.columns, self._seed)
            what = blend_in_words(choice, self.context.schema)
        else:
            blend = constant_blend(sample, prepared.columns)
            what = "a constant, since they were too few or too alike to compare learners on"
        noun = prior_set.noun
        why = ", where its learning curve promised the lowest limit," if self._has_chosen_split else ""
        model = _model(prepared.layer, blend)
        return Learnt(Frozen(model, model), f"Auto learnt from {prior_set.n:,} {noun}{why} and chose {what}.")

    def fit(self, prior: Learnt, split: Split) -> Artifact:
        """The pipeline stores the frozen model, and the bound set adds nothing to it."""
        return Artifact({}, header=WeightsHeader(remarks=(prior.remark,)))

    def load(self, stored: Artifact) -> Fitted:
        context, schema = self.context, self.context.schema
        layer = input_layer(context.config, schema)
        tensors = {name.removeprefix("fixed.blend."): tensor for name, tensor in stored.tensors.items()}
        try:
            layer.load_state_dict({name: tensors.pop(f"fixed.input.{name}") for name in layer.state_dict()})
            model = _model(layer, Blend.from_tensors(tensors, inputs=math.prod(layer.output_shape)))
            if model(torch.zeros(1, *schema.input_shape)).shape != (1, schema.outputs):
                raise ValueError
        except (KeyError, IndexError, RuntimeError, ValueError):
            raise InputError(
                "The stored model is damaged, or does not fit the run's data. Train the run again."
            ) from None
        return BlendModel(context, model, stored.header.remarks)

    def _choose(self, sample: Sample, units: int) -> Choice:
        if units not in self._choices:
            self._choices[units] = choose(sample, self.settings.learners, self._seed)
        return self._choices[units]


build = Auto
