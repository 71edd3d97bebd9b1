"""Other bounds on a stored run's 0-1 risk, as columns of a table. A user's own are marked as unverified."""

from collections.abc import Sequence

from pbb_cli.bounds.catalogue import BOUNDS, Comparison, Facts, compare
from pbb_cli.errors import InputError
from pbb_cli.losses import ZERO_ONE
from pbb_cli.report.measures import Measure
from pbb_cli.settings.validate import suggestion
from pbb_cli.store.result import Result
from pbb_cli.user_code import own_bound

NOTE = (
    "Each further bound holds on its own at the run's confidence. Lowest pays for the choice among the built-in "
    "ones that were named. An unverified bound is the user's own code, and no certificate."
)


def split_names(text: str) -> list[str]:
    names = list(BOUNDS) if text == "all" else list(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        if name not in BOUNDS and ":" not in name:
            raise InputError(
                f"There is no bound {name!r}.{suggestion(name, BOUNDS)} Choose from all, {', '.join(BOUNDS)}."
            )
    return names


def facts_of(result: Result) -> Facts | None:
    """None unless one KL against one prior describes the run."""
    entry = result.certificate.get(ZERO_ONE.name)
    if (
        entry is None
        or result.lists_metrics
        or entry.bound not in ("kl", "catoni")
        or not 0 < entry.delta < 1
    ):
        return None
    term = entry.main_term
    constants = {"kl": term.kl + term.log_union}
    if entry.parameters.get("c", 0) > 0:
        constants["c"] = entry.parameters["c"]
    return Facts(term.empirical_upper, term.n, term.delta, constants, zero_one=False)


def _compared(result: Result, names: Sequence[str]) -> Comparison:
    if facts := facts_of(result):
        return compare(facts, names)
    return Comparison({}, dict.fromkeys(names, "it needs a certificate with one KL against one prior"), None)


def bound_columns(names: Sequence[str], results: Sequence[Result]) -> tuple[list[Measure], list[str]]:
    """The columns, and why any bound is missing from some run."""
    built_in = [name for name in names if name in BOUNDS]
    found = {id(result): _compared(result, built_in) for result in results}

    def column(name: str) -> Measure:
        if name in BOUNDS:
            return Measure(
                f"bound_{name}", name, lambda result: found[id(result)].values.get(name), is_limit=True
            )
        function = own_bound(name, "--bounds")

        def read(result: Result) -> float | None:
            return (
                function(facts.q, facts["kl"], facts.n, facts.delta) if (facts := facts_of(result)) else None
            )

        return Measure(f"unverified_{name}", f"{name.rpartition(':')[2]} (unverified)", read, is_limit=True)

    columns = [column(name) for name in names]
    if len(built_in) > 1:
        columns.append(
            Measure("bound_lowest", "Lowest", lambda result: found[id(result)].lowest, is_limit=True)
        )
    reasons = (
        f"{name} is left out: {why.partition(' (--')[0]}."
        for result in results
        if result.has_bound
        for name, why in found[id(result)].left_out.items()
    )
    return columns, list(dict.fromkeys(reasons))
