"""Runs every test, and stops with all that they found and the settings that answer it.

Each test takes the units that the earlier answers would make, so one cause gives one question.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from pbb_cli.data.signs import copies
from pbb_cli.data.signs.leaks import find_leaks
from pbb_cli.data.signs.near_copies import share_left_unmerged, share_with_near_copies
from pbb_cli.data.signs.owners import Owner, named_owners, owners_by_label
from pbb_cli.data.signs.points import MOST_POINTS
from pbb_cli.data.signs.profiles import find_profile
from pbb_cli.data.signs.rows import Array, Rows, numbered
from pbb_cli.data.signs.series import Series, find_series, find_stacking
from pbb_cli.data.signs.windows import share_in_windows
from pbb_cli.data.table.table import list_some
from pbb_cli.errors import Notice, SignError, override
from pbb_cli.settings.schema import DatasetConfig

_TASKS_TO_LOOK_INTO = 10
_MOST_NAMED = 5
_ENOUGH_BLOCKS = 20
_AT_BORDERS = 0.25  # the share of a block's rows that may have a near-copy in the next block
_MERGE = "dataset.merge_copies=true"
_ONE_ROW_EACH = "keep one row for each case"
_NAME_THE_CASE = f"name each example's case in a column and set dataset.group, or {_ONE_ROW_EACH}"


@dataclass(frozen=True)
class Sign:
    evidence: str  # a clause with figures and the names of columns, and never a cell: it travels with a claim
    remedy: str


def ask_about(rows: Rows, config: DatasetConfig, *, are_tasks: bool, has_begun: bool = False) -> list[Notice]:
    """Return the assumptions that the user's answers add. Raises `SignError` if a sign is unanswered."""
    signs = list(_signs_in_tasks(rows, config) if are_tasks else _signs(rows, config))
    leaks = {} if config.HOLDS_PREDICTIONS else find_leaks(rows)
    listed = {variable.name for variable in rows.variables if variable.is_listed}
    # A run that has begun cannot list a column now, so its claim assumes what that would have said.
    unanswered = {name: leaks[name] for name in leaks if not (name in listed or has_begun)}
    questions = (
        [] if config.independent else [f"{_capitalised(sign.evidence)}: {sign.remedy}." for sign in signs]
    )
    if questions:
        questions[0] = f"The examples may not be independent, which a certificate needs. {questions[0]}"
        questions.append(
            "If they are independent all the same, set dataset.independent=true, and the claim will say that you "
            "vouched for it."
        )
    if unanswered:
        questions.append(_about_leaks(unanswered, rows, config))
    if questions:
        raise SignError(" ".join(questions))
    return [*_assumptions(signs, config), *(_is_known(name, leaks[name], name in listed) for name in leaks)]


def _capitalised(clause: str) -> str:
    return clause[0].upper() + clause[1:]


def _assumptions(signs: Sequence[Sign], config: DatasetConfig) -> Iterator[Notice]:
    if config.merge_copies:
        yield Notice(
            "copies_merged",
            "Examples that are equal, or nearly so, are copies of one case. They count as one group.",
        )
    else:
        yield Notice(
            "not_augmented",
            "No example was made from another, as by SMOTE or augmentation. Not all of that can be seen.",
        )
    if config.block:
        yield Notice(
            "blocks",
            f"Each {config.block:,} consecutive rows are one group, which is taken to be independent of the next.",
        )
    if config.independent:
        seen = f", although {'; and '.join(sign.evidence for sign in signs)}" if signs else ""
        yield Notice("vouched_independent", f"The user vouched that the examples are independent{seen}.")


def _signs(rows: Rows, config: DatasetConfig) -> Iterator[Sign]:
    given, named, equal = rows, named_owners(rows), copies.equal_inputs(rows)
    rows = reduce(Rows.joining, (owner.keys for owner in named), rows)
    if count := copies.count_copies(rows, equal):
        rows = rows.joining(equal)
    unnamed = owners_by_label(rows)
    rows = reduce(Rows.joining, (owner.keys for owner in unnamed), rows)
    if named or unnamed:
        yield _about_owners(named, unnamed, given, config)
    if config.merge_copies and (mixed := copies.count_equal_with_other_labels(rows, equal)):
        yield Sign(
            f"{mixed:,} of {len(rows):,} examples have inputs that also occur with another label, so they are "
            "equal by chance, and to merge them gives common cases too little weight",
            "remove dataset.merge_copies, and take any real copies out of the data",
        )
    if profile := find_profile(rows):
        rows = rows.joining(profile.keys)
        if profile.keys.max() == equal.max():
            count, profile = count or len(rows) - int(equal.max()) - 1, None
    if count:
        remedy = _ONE_ROW_EACH if config.family else f"if they are copies of one case, set {_MERGE}"
        yield Sign(_repeats(count, rows), remedy)
    if profile:
        yield Sign(
            f"columns {list_some(profile.names, _MOST_NAMED)} together have only {profile.keys.max() + 1:,} values "
            f"in {len(rows):,} rows, and rows with one value mostly share their label",
            f"if they describe one case, as after a join, {_NAME_THE_CASE}",
        )
    yield from _signs_of_likeness(rows, equal, config, has_copies=bool(count))


def _repeats(count: int, rows: Rows) -> str:
    return f"{count:,} of {len(rows):,} examples repeat another, which is more than chance explains"


def _signs_of_likeness(
    rows: Rows, equal: Array, config: DatasetConfig, *, has_copies: bool
) -> Iterator[Sign]:
    """Yield at most one, since the rows of a series may be near-copies too."""
    share = share_left_unmerged(rows, equal) if config.merge_copies else share_with_near_copies(rows, equal)
    series = find_series(rows)
    block = series.shortest_block if series else config.block or 0
    if (block or not share) and (gap := find_stacking(rows, block)):
        yield Sign(
            f"the example most similar to one is very often exactly {gap:,} rows away, as if the same cases came "
            "round again",
            f"if they are the same moments, put those together and set dataset.block; otherwise {_NAME_THE_CASE}",
        )
    elif series and not (share > 0.5 and series.has_jumps):  # as copies that were saved together have
        yield _about_series(series, rows, config)
    elif (overlapping := share_in_windows(rows)) > 0.5:
        yield Sign(
            f"{overlapping:.0%} of the examples hold the values of another, moved by one column",
            "if they are windows of a series, keep them in the order of time, and set dataset.block to many times "
            "their length",
        )
    elif share and config.merge_copies:
        evidence = f"about {share:.0%} of the examples were merged with none, yet seem to have near-copies"
        yield Sign(evidence, _NAME_THE_CASE)
    elif share > (_AT_BORDERS if config.block else 0):
        remedy = (
            "the same setting joins those"
            if has_copies
            else f"if they are versions of one case, set {_MERGE}"
        )
        yield Sign(
            f"about {share:.0%} of the examples have a near-copy, under half as far from them as their other "
            "neighbours",
            remedy if equal.max() < MOST_POINTS and not config.family else _ONE_ROW_EACH,
        )


def _about_series(series: Series, rows: Rows, config: DatasetConfig) -> Sign:
    """It suggests a block half as long again as the shortest that would pass, if that leaves enough of them."""
    size = max(series.shortest_block, min(1.5 * series.shortest_block, len(rows) // _ENOUGH_BLOCKS))
    size = math.ceil(size * (np.ptp(rows.positions) + 1) / len(rows))  # dataset.limit leaves rows out
    remedy = f"set dataset.block={size}, which counts that many consecutive rows as one example"
    if series.sorted_by:
        remedy = f"sort the file by that column and {remedy}"
    is_short = config.block and not series.sorted_by
    cause = f"blocks of {config.block:,} rows are too short, so" if is_short else "if they are a series,"
    order = f"in the order of column {series.sorted_by}" if series.sorted_by else "in the file's order"
    return Sign(f"{order}, neighbouring examples are alike ({series.evidence})", f"{cause} {remedy}")


def _about_owners(
    named: Sequence[Owner], unnamed: Sequence[Owner], rows: Rows, config: DatasetConfig
) -> Sign:
    widest, *others = sorted([*named, *unnamed], key=lambda each: each.values)
    shared = "label" if rows.errors is None else "label or error"
    is_named = any(each is widest for each in named)
    why = (
        "named like an id or a person"
        if is_named
        else f"where rows with one value mostly share their {shared}"
    )
    evidence = f"column {widest.name}, {why}, has only {widest.values:,} values in {widest.rows:,} rows"
    if others:
        names = list_some([owner.name for owner in others], _MOST_NAMED)
        verb = "contains" if all(widest.contains(owner.keys) for owner in others) else "cuts across"
        evidence += f"; the values of {names} repeat too, and {widest.name} {verb} them"
    if "dataset.group" not in config.READS or config.family:
        return Sign(evidence, f"{_ONE_ROW_EACH}, or save the data as a table and set dataset.group")
    remedy = f"if rows that share a value are related, set {override('dataset.group', widest.name)}"
    if config.group is not None and not (config.merge_copies or config.block or widest.contains(rows.units)):
        evidence += f", and cuts across the groups of {config.group}"
        remedy = "if both matter, set dataset.group to a column that contains both"
    return Sign(evidence, remedy)


def _signs_in_tasks(rows: Rows, config: DatasetConfig) -> Iterator[Sign]:
    """A meta-bound counts the tasks and the rows of each, so both must be independent (V4)."""
    for sign in _signs(rows, config):
        yield Sign(f"between tasks, {sign.evidence}", "keep each case in one task")
    tasks, apart = rows.units, np.arange(len(rows))
    in_task = [
        replace(each, values=np.where(np.isnan(each.values), np.nan, keys), kind="text")
        for each in rows.variables
        if (keys := _within(tasks, numbered(each.values) + 1)).max() > tasks.max()
    ]
    pooled, found = replace(rows, variables=in_task, units=apart), []
    if owners := named_owners(pooled):
        found.append(f"column {owners[0].name} is named like an id or a person, and its values repeat")
    if count := copies.count_copies(pooled, _within(tasks, copies.equal_inputs(rows))):
        found.append(_repeats(count, rows))
    for task in np.argsort(-np.bincount(tasks), kind="stable")[:_TASKS_TO_LOOK_INTO]:
        if not found:
            found += [sign.evidence for sign in _signs(rows.of_unit(task), config)]
    for evidence in found:
        yield Sign(
            f"within a task, {evidence}", f"{_ONE_ROW_EACH}, since a meta-bound counts a task's rows too"
        )


def _within(tasks: Array, keys: Array) -> Array:
    return numbered(tasks * (int(keys.max()) + 1) + keys)


def _about_leaks(leaks: dict[str, str], rows: Rows, config: DatasetConfig) -> str:
    settings, names = vars(config), list(leaks)
    found = " ".join(f"Column {name} gives the target away: {leaks[name]}." for name in names[:_MOST_NAMED])
    if names[_MOST_NAMED:]:
        found += f" So do {len(names) - _MOST_NAMED:,} more."
    texts = {variable.name for variable in rows.variables if variable.kind == "text"}
    lists = {"numeric": [n for n in names if n not in texts], "categorical": [n for n in names if n in texts]}
    keep = " ".join(override(f"dataset.{key}", [*settings[key], *new]) for key, new in lists.items() if new)
    drop = (
        f"set {override('dataset.drop', [*settings['drop'], *names])}" if "drop" in settings else "remove it"
    )
    return f"{found} If that is not known when the model is used, {drop}. If it is, set {keep}."


def _is_known(name: str, evidence: str, is_listed: bool) -> Notice:
    start = "The user vouched that column" if is_listed else "Column"
    return Notice("known_column", f"{start} {name} is known when the model is used, although {evidence}.")
