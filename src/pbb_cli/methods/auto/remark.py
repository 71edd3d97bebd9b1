"""Says what was chosen, and why."""

from pbb_cli.data.schema import DataSchema
from pbb_cli.methods.auto.learners import LEARNERS
from pbb_cli.methods.auto.sample import Goal
from pbb_cli.methods.auto.selection import Choice
from pbb_cli.methods.auto.weighing import risk_of
from pbb_cli.report.numbers import percent

_NOUNS = {
    "error": "error rate",
    "absolute_error": "capped absolute error",
    "squared_error": "capped squared error",
    "within": "share beyond the tolerance",
}


def blend_in_words(choice: Choice, schema: DataSchema) -> str:
    goal = choice.held_out.goal
    by_share = sorted(zip(choice.shares, (LEARNERS[each.name].title for each in choice.chosen), strict=True))
    what = by_share[0][1]
    if len(by_share) > 1:
        *most, last = (f"{title} ({share:.0%})" for share, title in reversed(by_share))
        what = f"a blend of {', '.join(most)} and {last}"
    figures = f"{_NOUNS[goal.metric]} {_risk_in_words(choice.risk, goal, schema)}"
    if len(choice.candidates) == 1:
        return f"{what}, the only learner allowed (cross-validated {figures}, which is not certified)"
    alone = sorted(risk_of(each.alone.scores, choice.held_out) for each in choice.candidates)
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
