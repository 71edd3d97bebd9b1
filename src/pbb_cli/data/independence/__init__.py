"""Signs that rows are not independent, or that a column gives the target away (V13), and the settings that answer them.

`ask_about` runs every test and stops with all that they found. Each test takes the units that the earlier answers would
make, so one cause gives one question. The tests look at the bound set too, which is safe, because all that they can do
is to stop a run. `with_units` joins rows into units as the answers say.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Dataset, Encoded, PriorRows
from pbb_cli.data.independence import copies
from pbb_cli.data.independence.leaks import find_leaks
from pbb_cli.data.independence.owners import (
    MOST_NAMED,
    Owner,
    named_owners,
    owner_by_details,
    owners_by_label,
)
from pbb_cli.data.independence.passages import Ties, find_ties
from pbb_cli.data.independence.rows import MOST_POINTS, Rows, array_columns, in_blocks, numbered
from pbb_cli.data.independence.series import Series, find_series, find_stacking, share_in_windows
from pbb_cli.data.labels import distinct_labels, encode
from pbb_cli.data.table.table import list_some
from pbb_cli.errors import Notice, Sentence, Setting, SignError, say
from pbb_cli.runtime.monitor import quietly
from pbb_cli.runtime.seeds import shuffled_rows
from pbb_cli.settings.schema import DatasetConfig

_TASKS_TO_LOOK_INTO = 10
_ENOUGH_BLOCKS = 20
_AT_BORDERS = 0.25  # the share of a block's rows that may have a near-copy in the next block
_ONE_ROW_EACH = "keep one row for each case"
_NAME_THE_CASE = say("name each example's case in a column and set {dataset.group}, or {}", _ONE_ROW_EACH)
_NAME_THE_PROMPT = say("if they are samples of one prompt, name its column with {dataset.group}")
_DOUBT = "The examples may not be independent, which a certificate needs."
_VOUCH = say(
    "If they are independent all the same, set {dataset.independent=true}, and the claim will say that you "
    "vouched for it."
)


@dataclass(frozen=True)
class Sign:
    evidence: str  # a clause with figures and the names of columns, and never a cell: it travels with a claim
    remedy: str | Sentence  # a clause


def ask_about(
    rows: Rows, config: DatasetConfig, *, are_tasks: bool, has_begun: bool = False, is_log: bool = False
) -> list[Notice]:
    """Return the assumptions that the user's answers add. Raise `SignError` if a sign is unanswered."""
    signs = list(_signs_in_tasks(rows, config) if are_tasks else _signs(rows, config))
    if is_log:  # in which only the prompt may decide what is merged
        merging = "dataset.merge_copies"
        signs = [
            replace(each, remedy=_NAME_THE_PROMPT) if merging in Sentence(each.remedy).keys else each
            for each in signs
        ]
    leaks = {} if config.HOLDS_PREDICTIONS else find_leaks(rows)
    listed = {variable.name for variable in rows.variables if variable.is_listed}
    # A run that has begun cannot list a column now, so its claim assumes what that would have said.
    unanswered = {name: leaks[name] for name in leaks if not (name in listed or has_begun)}
    sentences: list[str | Sentence] = []
    if signs and not config.independent:
        questions = (say(" {}: {}.", _capitalised(sign.evidence), sign.remedy) for sign in signs)
        sentences += [Sentence(_DOUBT, *questions), _VOUCH]
    if unanswered:
        sentences += _about_leaks(unanswered, rows, config)
    if sentences:
        raise SignError(*sentences)
    return [*_assumptions(signs, config), *(_is_known(name, leaks[name], name in listed) for name in leaks)]


def signs_without_labels(rows: Rows, config: DatasetConfig) -> list[str]:
    """Return the evidence of each sign that needs no labels. The rows must all have the same one."""
    return [sign.evidence for sign in _signs(rows, config)]


def _capitalised(clause: str) -> str:
    return clause[0].upper() + clause[1:]


def _assumptions(signs: Sequence[Sign], config: DatasetConfig) -> Iterator[Notice]:
    if config.merge_copies:
        text = "Examples that are equal, or nearly so, are copies of one case. They count as one group."
        yield Notice("copies_merged", text)
    else:
        text = "No example was made from another, as by SMOTE or augmentation. Not all of that can be seen."
        yield Notice("not_augmented", text)
    if config.block:
        text = f"Each {config.block:,} consecutive rows are one group"
        yield Notice("blocks", f"{text}, which is taken to be independent of the next.")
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
            say("remove {dataset.merge_copies}, and take any real copies out of the data"),
        )
    elif config.merge_copies and rows.texts:
        yield from _signs_of_templates(given, config)
    if details := owner_by_details(rows):
        rows = rows.joining(details.keys)
        if details.keys.max() == equal.max():
            count, details = count or len(rows) - int(equal.max()) - 1, None
    if count:
        remedy = say("if they are copies of one case, set {dataset.merge_copies=true}")
        yield Sign(_repeats(count, rows), _ONE_ROW_EACH if config.family else remedy)
    if details:
        yield Sign(
            f"columns {details.name} together have only {details.values:,} values in {len(rows):,} rows, and rows "
            "with one value mostly share their label",
            say("if they describe one case, as after a join, {}", _NAME_THE_CASE),
        )
    if ties := find_ties(rows):
        yield _about_ties(max(ties, key=lambda each: each.share), rows, config)
    else:
        yield from _signs_of_likeness(rows, equal, config, has_copies=bool(count))


def _signs_of_templates(rows: Rows, config: DatasetConfig) -> Iterator[Sign]:
    merged = rows.units
    if config.block or vars(config).get("group"):  # whose rows may well differ in their labels
        merged = copies.merged_units(replace(rows, units=np.arange(len(rows))))
    if mixed := copies.count_equal_with_other_labels(rows, merged):
        yield Sign(
            f"{mixed:,} of {len(rows):,} examples were merged with one of another label, so they may share only a "
            "template, and to merge them gives common cases too little weight",
            say("remove {dataset.merge_copies}, and if some are related, {}", _NAME_THE_CASE),
        )


def _about_ties(ties: Ties, rows: Rows, config: DatasetConfig) -> Sign:
    remedy = say("if they are of one thread or writer, {}", _NAME_THE_CASE)
    if not (config.merge_copies or config.family):
        remedy = say("{}, or set {dataset.merge_copies=true}", remedy)
    return Sign(
        f"in column {ties.column}, about {ties.share:.0%} of the texts share a passage with another, and their "
        f"{'label' if rows.errors is None else 'label or error'} too",
        remedy,
    )


def _repeats(count: int, rows: Rows) -> str:
    return f"{count:,} of {len(rows):,} examples repeat another, which is more than chance explains"


def _signs_of_likeness(
    rows: Rows, equal: Array, config: DatasetConfig, *, has_copies: bool
) -> Iterator[Sign]:
    """Yield at most one sign, since the rows of a series may be near-copies too."""
    measure = copies.share_left_unmerged if config.merge_copies else copies.share_with_near_copies
    share, series = max(measure(view, equal) for view in rows.views), find_series(rows)
    block = series.shortest_block if series else config.block or 0
    if (block or not share) and (gap := find_stacking(rows, block)):
        yield Sign(
            f"the example most similar to one is very often exactly {gap:,} rows away, as if the same cases came "
            "round again",
            say(
                "if they are the same moments, put those together and set {dataset.block}; otherwise {}",
                _NAME_THE_CASE,
            ),
        )
    elif series and not (share > 0.5 and series.has_jumps):  # as copies that were saved together have
        yield _about_series(series, rows, config)
    elif (overlapping := share_in_windows(rows)) > 0.5:
        yield Sign(
            f"{overlapping:.0%} of the examples hold the values of another, moved by one column",
            say(
                "if they are windows of a series, keep them in the order of time, and set {dataset.block} to many "
                "times their length"
            ),
        )
    elif share and config.merge_copies:
        evidence = f"about {share:.0%} of the examples were merged with none, yet seem to have near-copies"
        yield Sign(evidence, _NAME_THE_CASE)
    elif share > (_AT_BORDERS if config.block else 0):
        remedy: str | Sentence = say("if they are versions of one case, set {dataset.merge_copies=true}")
        if has_copies:
            remedy = "the same setting joins those"
        yield Sign(
            f"about {share:.0%} of the examples have a near-copy, {'about' if rows.texts else 'under'} half as far "
            "from them as their other neighbours",
            remedy if equal.max() < MOST_POINTS and not config.family else _ONE_ROW_EACH,
        )


def _about_series(series: Series, rows: Rows, config: DatasetConfig) -> Sign:
    """Return a sign that suggests a block half as long again as the shortest that would pass, if enough are left."""
    size = max(series.shortest_block, min(1.5 * series.shortest_block, len(rows) // _ENOUGH_BLOCKS))
    size = math.ceil(size * (np.ptp(rows.positions) + 1) / len(rows))  # dataset.limit leaves rows out
    remedy = say(
        "set {}, which counts that many consecutive rows as one example", Setting("dataset.block", size)
    )
    if series.sorted_by:
        remedy = say("sort the file by that column and {}", remedy)
    is_short = config.block and not series.sorted_by
    cause = f"blocks of {config.block:,} rows are too short, so" if is_short else "if they are a series,"
    order = f"in the order of column {series.sorted_by}" if series.sorted_by else "in the file's order"
    return Sign(f"{order}, neighbouring examples are alike ({series.evidence})", Sentence(cause, " ", remedy))


def _about_owners(
    named: Sequence[Owner], unnamed: Sequence[Owner], rows: Rows, config: DatasetConfig
) -> Sign:
    widest, *others = sorted([*named, *unnamed], key=lambda each: each.values)
    shared = "label" if rows.errors is None else "label or error"
    why = f"where rows with one value mostly share their {shared}"
    if any(each is widest for each in named):
        are_prompts = any(each.holds_prompts and each.name == widest.name for each in rows.variables)
        why = "which seems to hold the prompts" if are_prompts else "named like an id or a person"
    evidence = f"column {widest.name}, {why}, has only {widest.values:,} values in {widest.rows:,} rows"
    if others:
        names = list_some([owner.name for owner in others], MOST_NAMED)
        verb = "contains" if all(widest.contains(owner.keys) for owner in others) else "cuts across"
        evidence += f"; the values of {names} repeat too, and {widest.name} {verb} them"
    if "group" not in config.applying or config.family:
        return Sign(evidence, say("{}, or save the data as a table and set {dataset.group}", _ONE_ROW_EACH))
    remedy = say("if rows that share a value are related, set {}", Setting("dataset.group", widest.name))
    if config.group is not None and not (config.merge_copies or config.block or widest.contains(rows.units)):
        evidence += f", and cuts across the groups of {config.group}"
        remedy = say("if both matter, set {dataset.group} to a column that contains both")
    return Sign(evidence, remedy)


def _signs_in_tasks(rows: Rows, config: DatasetConfig) -> Iterator[Sign]:
    """Yield the signs between and within tasks. A meta-bound counts both the tasks and their rows (V4)."""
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


def _about_leaks(leaks: dict[str, str], rows: Rows, config: DatasetConfig) -> list[str | Sentence]:
    settings, names = vars(config), list(leaks)
    found = " ".join(f"Column {name} gives the target away: {leaks[name]}." for name in names[:MOST_NAMED])
    if names[MOST_NAMED:]:
        found += f" So do {len(names) - MOST_NAMED:,} more."
    texts = {variable.name for variable in rows.variables if variable.kind == "text"}
    lists = {"numeric": [n for n in names if n not in texts], "categorical": [n for n in names if n in texts]}
    keep = [
        say(" {}", Setting(f"dataset.{key}", [*settings[key], *new])) for key, new in lists.items() if new
    ]
    drop: str | Sentence = "remove it"
    if "drop" in settings:
        drop = say("set {}", Setting("dataset.drop", [*settings["drop"], *names]))
    return [
        found,
        say("If that is not known when the model is used, {}. If it is, set{}.", drop, Sentence(*keep)),
    ]


def _is_known(name: str, evidence: str, is_listed: bool) -> Notice:
    start = "The user vouched that column" if is_listed else "Column"
    return Notice("known_column", f"{start} {name} is known when the model is used, although {evidence}.")


def with_units(dataset: Dataset, config: DatasetConfig) -> Dataset:
    """Return the data set with groups that keep together any group, any block and any copies, whatever the split."""
    if not (config.block or config.merge_copies):
        return dataset
    train, test = dataset.train, dataset.test
    if config.block:
        train = replace(train, groups=in_blocks(train.groups, len(train), config.block))
        test = test and replace(test, groups=in_blocks(test.groups, len(test), config.block))
    if config.merge_copies:
        rows = all_rows(replace(dataset, train=train), config)
        train = replace(train, groups=numbered(copies.merged_units(rows)[rows.file_order]))
        if test and test.groups is None:  # a test error is no claim, so its copies are left as they are
            test = replace(test, groups=np.arange(len(test)))
    return replace(dataset, train=train, test=test)


def all_rows(dataset: Dataset, config: DatasetConfig) -> Rows:
    """Return all the training rows, read without regard to any split."""
    positions = shuffled_rows(len(dataset.train), 0, "all rows")
    inputs = dataset.train.inputs[positions]
    encoded = Encoded(inputs, None)
    if dataset.originals:
        prior = PriorRows(inputs, np.arange(len(inputs)), len(inputs))
        with quietly():  # the run says how it reads them
            encoded = dataset.originals.encode(inputs, None, prior, None)
    return rows_of(dataset, encoded, positions, config)


def rows_of(
    dataset: Dataset, encoded: Encoded, positions: Array, config: DatasetConfig, prints: Array | None = None
) -> Rows:
    """Return the training rows at these `positions`, whose inputs are `encoded`, as the tests see them."""
    train, errors = dataset.train, None
    variables = [*encoded.variables, *(variable.take(positions) for variable in dataset.variables)]
    listed = set(map(str, vars(config).get("numeric", ())))
    if config.regression:
        labels = train.labels[positions]
    else:
        names, numbers = distinct_labels(train.labels)
        labels = numbers[positions]
        if config.HOLDS_PREDICTIONS and dataset.classes and not config.holds_scores:
            errors = encoded.train[:, 0] != encode(names, dataset.classes)[labels]
    return Rows(
        variables=variables or array_columns(encoded.train, listed),
        images=encoded.train if encoded.train.ndim > 2 else None,
        labels=labels,
        positions=positions,
        units=np.arange(len(positions)) if train.groups is None else numbered(train.groups[positions]),
        errors=errors,
        prints=prints if train.prints is None else None,
    )
