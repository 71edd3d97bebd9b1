"""The two steps of learning: how large the prior set should be, and the blend that it then gives."""

import logging

import numpy as np

from pbb_cli.data.examples import PriorSet
from pbb_cli.data.schema import DataSchema
from pbb_cli.methods.auto.learners import LEARNERS
from pbb_cli.methods.auto.model import TrainedBlend
from pbb_cli.methods.auto.sample import Goal, Sample, prepare
from pbb_cli.methods.auto.selection import (
    Selection,
    choose,
    constant_blend,
    measure_curve,
    risk_of,
    rows_to_compare_on,
    train_blend,
)
from pbb_cli.report.numbers import percent
from pbb_cli.runtime.seeds import seed_sequence
from pbb_cli.runtime.threads import on_one_thread
from pbb_cli.settings.methods import AutoConfig
from pbb_cli.store.context import RunContext

log = logging.getLogger(__name__)

_LARGEST_SHARE = 0.85  # of the units, that the prior set may grow to
_WORTH_CHOOSING_AGAIN = 1.5  # times the rows that were cross-validated
_NOUNS = {
    "error": "error rate",
    "absolute_error": "capped absolute error",
    "squared_error": "capped squared error",
    "within": "share beyond the tolerance",
}


class Training:
    def __init__(self, context: RunContext, settings: AutoConfig) -> None:
        self._context, self._settings = context, settings
        generator = np.random.Generator(np.random.SFC64(seed_sequence(context.config.seed, "auto")))
        self._seed = int(generator.integers(2**32))  # as scikit-learn takes it
        self._has_chosen_split = False
        self._selection: Selection | None = None

    def best_size(self, prior_set: PriorSet, units: int) -> int:
        if self._settings.fraction or self._has_chosen_split:
            return prior_set.n
        prepared, certify = prepare(self._context, prior_set), self._context.config.certify
        sample, rows_in_unit = prepared.sample, len(prior_set) / prior_set.n
        if not sample.can_be_cross_validated:  # a rare class may yet turn up
            return max(prior_set.n, units // 2)
        log.info("Measuring a learning curve on the first %d rows", len(sample))
        with on_one_thread():
            curve = measure_curve(self._choose(sample), self._seed, rows_in_unit=rows_in_unit)
        self._has_chosen_split = True
        usable_units = int(prepared.most_rows / rows_in_unit)
        return curve.best_size(
            least=prior_set.n,
            most=min(int(_LARGEST_SHARE * units), usable_units),
            units=units,
            delta=certify.delta + certify.delta_mc,
        )

    def blend_for(self, prior_set: PriorSet) -> TrainedBlend:
        prepared, schema = prepare(self._context, prior_set), self._context.schema
        sample = prepared.sample
        if sample.can_be_cross_validated:
            with on_one_thread():
                selection = self._choose(sample)
                names = ", ".join(each.name for each in selection.chosen)
                log.info("Training the chosen learners: %s", names)
                blend = train_blend(selection, prepared, self._seed)
            what = blend_in_words(selection, schema)
        else:
            blend = constant_blend(prepared)
            what = "a constant, since they were too few or too alike to compare learners on"
        why = ", where its learning curve promised the lowest limit," if self._has_chosen_split else ""
        return TrainedBlend(
            blend, f"Auto learnt from {prior_set.n:,} {prior_set.noun}{why} and chose {what}."
        )

    def _choose(self, sample: Sample) -> Selection:
        """Return the selection. It is made again only if the prior set has gained many rows, or a class."""
        if earlier := self._selection:
            has_grown = rows_to_compare_on(sample) > _WORTH_CHOOSING_AGAIN * len(earlier.sample)
            if not has_grown and sample.outputs == earlier.sample.outputs:
                return earlier
        self._selection = choose(sample, self._settings.learners, self._seed)
        return self._selection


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
        return (
            f"{what}, the only learner that could be used (cross-validated {figures}, which is not certified)"
        )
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
