"""Chooses the split, blends a few standard learners, and certifies that one model by the hold-out bound.

Everything is learnt in `prior_set_size` and `build_prior`, which are handed the prior set alone (V2).
"""

import logging
import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor, nn

from pbb_cli.certify.checks import Frozen
from pbb_cli.certify.claims import Exact, in_chunks
from pbb_cli.certify.decision import NetworkDecider
from pbb_cli.certify.metrics import Subject
from pbb_cli.data.examples import BoundSet, PriorSet
from pbb_cli.data.scaling import InputLayer
from pbb_cli.data.schema import DataSchema
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.methods.auto.layers import Blend
from pbb_cli.methods.auto.learners import LEARNERS, on_one_thread
from pbb_cli.methods.auto.sample import Goal, Sample, prepare
from pbb_cli.methods.auto.selection import (
    LARGEST_SHARE,
    Selection,
    choose,
    constant_blend,
    measure_curve,
    risk_of,
    train_blend,
)
from pbb_cli.methods.base import Exportable, Exported, Fitted, FixedNetwork, Learner, Scorable
from pbb_cli.networks.build import input_layer
from pbb_cli.report.numbers import percent
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.methods import AutoConfig
from pbb_cli.statement import MODEL
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact, WeightsHeader

log = logging.getLogger(__name__)

_MOST_PIXELS = 64  # an image as small as those of dataset=digits is taken as a row of numbers
_NOUNS = {
    "error": "error rate",
    "absolute_error": "capped absolute error",
    "squared_error": "capped squared error",
    "within": "share beyond the tolerance",
}


@dataclass(frozen=True)
class TrainedBlend:
    frozen: Frozen
    remark: str


def _model(layer: InputLayer, blend: Blend) -> nn.Sequential:
    return nn.Sequential(OrderedDict(input=layer, blend=blend)).eval()


@final
class BlendModel(Scorable, Exportable):
    names = {"architecture": "blend", "prior": "none", "objective": "auto"}

    def __init__(self, context: RunContext, module: nn.Sequential, remarks: tuple[str, ...]) -> None:
        """`module` goes from raw inputs to logits, or to a standardised target. It runs on the CPU."""
        self.context, self._module, self.remarks = context, module.cpu().eval(), remarks
        self.frozen = Frozen(self._module, self._outputs)
        self.predictors = {MODEL: lambda inputs, stream: self._outputs(inputs)}

    def _outputs(self, inputs: Tensor) -> Tensor:
        return in_chunks(lambda chunk: self._module(chunk.cpu()))(inputs).to(inputs.device)

    def subject(self, examples: BoundSet, validation: Validation | None) -> Subject:
        return Subject(
            name=MODEL,
            schema=self.context.schema,
            evaluation=Exact(self._outputs, examples=examples),
            decider=NetworkDecider(self.context.schema, self.context.device),
        )

    def fixed_network(self, which: Exported, bound_set: BoundSet, stream: Stream) -> FixedNetwork:
        """Return the one model, whichever predictor is asked for."""
        return FixedNetwork(self._module, self.subject(bound_set, None))


@final
class Auto(Learner[TrainedBlend]):
    settings: AutoConfig

    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        self._seed = Stream(context.config.seed, "auto").host_integer(2**32)  # as scikit-learn takes it
        self._has_chosen_split = False
        self._selections: dict[int, Selection] = {}  # by the size of the prior set, which may not grow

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
            selection = self._choose(sample, prior_set.n)
            curve = measure_curve(selection, self._seed, rows_in_unit=rows_in_unit)
        self._has_chosen_split = True
        usable_units = int(prepared.most_rows / rows_in_unit)
        return curve.best_size(
            least=prior_set.n,
            most=min(int(LARGEST_SHARE * units), usable_units),
            units=units,
            delta=certify.delta + certify.delta_mc,
        )

    def build_prior(self, prior_set: PriorSet) -> TrainedBlend:
        prepared = prepare(self.context, prior_set)
        sample = prepared.sample
        if sample.can_be_cross_validated:
            with on_one_thread():
                selection = self._choose(sample, prior_set.n)
                log.info(
                    "Training the chosen learners: %s", ", ".join(each.name for each in selection.chosen)
                )
                blend = train_blend(selection, sample, prepared.columns, self._seed)
            what = blend_in_words(selection, self.context.schema)
        else:
            blend = constant_blend(sample, prepared.columns)
            what = "a constant, since they were too few or too alike to compare learners on"
        noun = prior_set.noun
        why = ", where its learning curve promised the lowest limit," if self._has_chosen_split else ""
        model = _model(prepared.layer, blend)
        return TrainedBlend(
            Frozen(model, model), f"Auto learnt from {prior_set.n:,} {noun}{why} and chose {what}."
        )

    def fit(self, prior: TrainedBlend, split: Split) -> Artifact:
        """Return no tensors. The pipeline stores the frozen model, and the bound set adds nothing to it."""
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

    def _choose(self, sample: Sample, units: int) -> Selection:
        if units not in self._selections:
            self._selections[units] = choose(sample, self.settings.learners, self._seed)
        return self._selections[units]


def blend_in_words(selection: Selection, schema: DataSchema) -> str:
    goal = selection.held_out.goal
    by_share = sorted(
        zip(selection.together.shares, (LEARNERS[each.name].title for each in selection.chosen), strict=True)
    )
    what = by_share[0][1]
    if len(by_share) > 1:
        *most, last = (f"{title} ({share:.0%})" for share, title in reversed(by_share))
        what = f"a blend of {', '.join(most)} and {last}"
    figures = f"{_NOUNS[goal.metric]} {_risk_in_words(selection.risk, goal, schema)}"
    if len(selection.candidates) == 1:
        return f"{what}, the only learner allowed (cross-validated {figures}, which is not certified)"
    alone = sorted(risk_of(each.alone.scores, selection.held_out) for each in selection.candidates)
    low, high = (_risk_in_words(risk, goal, schema) for risk in (alone[0], alone[-1]))
    return (
        f"{what}, by likelihood in cross-validation (uncertified {figures}, against {low} to {high} for each "
        "learner alone)"
    )


def _risk_in_words(risk: float, goal: Goal, schema: DataSchema) -> str:
    if schema.target is None or goal.metric == "within":
        return percent(risk, 1)
    cap = goal.cap * goal.scale * schema.target.spread
    amount = risk * (cap**2 if goal.metric == "squared_error" else cap)
    return f"{amount:,.0f}" if 1000 <= amount < 1e12 else f"{amount:.3g}"


build = Auto
