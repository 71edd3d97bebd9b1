"""A table of labels, with another model's predictions or scores.

A row's inputs are that column's value, then any probability, and last, with a baseline, 1 if that is wrong.
"""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbb_cli.data.dataset import Dataset, Variable
from pbb_cli.data.examples import MAX_SUBGROUPS
from pbb_cli.data.labels import MAX_CLASSES, distinct_labels, find_positive, usual_negative, usual_positive
from pbb_cli.data.schema import GRADES, UNLABELLED_SUBGROUP, NumericTarget, rest_of
from pbb_cli.data.table import cells, targets
from pbb_cli.data.table.answers import grade, holds_prompts, labels_of_a_log
from pbb_cli.data.table.baseline import Baseline, assumption_about
from pbb_cli.data.table.cells import Cells
from pbb_cli.data.table.labelled import LabelledTable, read_training_table, read_variable
from pbb_cli.data.table.meaning import positions_in, respelt
from pbb_cli.data.table.table import list_some
from pbb_cli.errors import InputError, Notice, Setting, blaming, say
from pbb_cli.metrics import ABSTAINS
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.datasets import PredictionsConfig
from pbb_cli.sorting import sorted_distinct

_UNSCALED = NumericTarget(centre=0.0, spread=1.0, cap=1.0)  # the cap must be declared
_OUTPUTS = {"correct": "grade", "score": "score", "prediction": "prediction"}  # what each key's column holds
NO_BASELINE = Notice(
    "no_baseline", "The file has no column for the baseline, so error_increase is not checked."
)
_BITS = {"0": "false", "1": "true", "false": "0", "true": "1"}


def load(config: PredictionsConfig, progress: Progress, *, known: tuple[str, ...] = ()) -> Dataset:
    """Return the data set. Its classes start with those that are `known` from an earlier table."""
    _check_columns(config)
    key = next(key for key in _OUTPUTS if getattr(config, key) is not None)
    config = replace(config, target=config.correct) if key == "correct" else config
    read = read_training_table(Path(config.path or ""), config, functools.partial(labels_of_a_log, config))
    table, rows, labels = read.table, read.examples.inputs, read.examples.labels
    with blaming(read.path):
        name = table.names[table.locate(getattr(config, key), f"dataset.{key}")]
        if name == read.target and key != "correct":
            raise InputError(f"column {name} is both the label and the {key}. Name two columns.")
        is_new, known = bool(known), tuple(map(str, config.classes or ())) or known
        classes: tuple[str, ...] = ()
        warnings: list[Notice] = []
        if config.regression:
            values = targets.read_numbers(table, table.by_name()[name], name, config)[rows]
        elif config.holds_scores:
            values = _scores(read, name, config)
            classes, labels = _two_classes(labels, config, known)
        elif labels[0] == GRADES[0]:
            if config.merge_copies:
                raise InputError(
                    say("{dataset.merge_copies} would make one example of all the failures that look alike."),
                    say("Remove it, and name the prompts' column with {dataset.group}."),
                )
            classes, (values, warnings) = GRADES, grade(read, name, config)
        else:
            classes, labels, values = _predicted_classes(labels, read.cells(name), name, config, known)
        columns = [values, *_probabilities(read, config)]
        if classes == GRADES and key != "correct" and not is_new and (values != 0).all():
            raise InputError(
                f"no answer in column {name} equals its label. Check the two columns.",
                say("If the answers are graded in another way, give the grades with {dataset.correct}."),
            )
        assumptions = read.caveats.assumptions
        if is_new and isinstance(config.baseline, str) and table.find(config.baseline) is None:
            columns.append(np.zeros_like(values))
            warnings.append(NO_BASELINE)
        elif config.baseline is not None:
            baseline = _read_baseline(read, name, labels, classes, config)
            columns.append(baseline.is_wrong)
            warnings += baseline.warnings
            if not is_new:
                assumptions += (
                    assumption_about(baseline, values != 0 if classes == GRADES else None, config),
                )
        subgroups = _subgroups(read, config)
        warnings += _unlabelled_subgroups(read, config)

    is_empty = np.isnan(values) if config.regression or config.holds_scores else values == ABSTAINS
    if unanswered := int(is_empty.sum()):
        rule = "Each counts as the worst error, except in a limit on the error among answers."
        warnings.append(Notice("unanswered", f"{unanswered:,} rows have no {_OUTPUTS[key]}. {rule}"))
    prints, inputs = (values + 0.0).view(np.uint64), np.column_stack(columns)
    return Dataset(
        replace(read.examples, inputs=inputs, labels=labels, subgroups=subgroups, prints=prints),
        None,
        classes=classes,
        caveats=replace(read.caveats.warning_of(*warnings), assumptions=assumptions),
        target=_UNSCALED if config.regression else None,
        variables=_variables(read, name, values, config, is_log=classes == GRADES),
    )


def _check_columns(config: PredictionsConfig) -> None:
    if config.correct is not None:
        for key in ("target", "prediction", "score"):
            if getattr(config, key) is not None:
                other = Setting(f"dataset.{key}")
                raise InputError(say("{dataset.correct} takes the place of {}. Give one of them.", other))
    elif config.path is None or (config.prediction is None) == (config.score is None):
        raise InputError(say("Name the model's column, with either {dataset.prediction} or {dataset.score}."))
    is_log = config.correct is not None or config.exact_match is True
    if is_log and (config.regression or config.classes or config.holds_scores):
        raise InputError(
            "Answers that are only right or wrong have no classes, scores or amounts.",
            say(
                "Remove {}.", Setting("dataset.exact_match" if config.correct is None else "dataset.correct")
            ),
        )
    if config.holds_scores and (config.regression or len(config.classes or "01") != 2):
        raise InputError(say("{dataset.score} is for one class against the rest. Use {dataset.prediction}."))
    if config.direction != "auto" and not config.holds_scores:
        raise InputError(
            say("{dataset.direction} is for scores. Remove it, or give them with {dataset.score}.")
        )


def _read_baseline(
    read: LabelledTable, own: str, labels: NDArray[Any], classes: tuple[str, ...], config: PredictionsConfig
) -> Baseline:
    """Return where the baseline is wrong. Its errors flatter the model, so no cell is taken for one in doubt."""
    name = read.table.names[read.table.locate(config.baseline or 0, "dataset.baseline")]
    if name in (own, read.target):
        raise InputError(
            f"column {name} is the baseline, and has another role too. Name the other model's column."
        )
    distinct, places = cells.distinct_words(read.cells(name), cells.no_label(config))
    if empty := int(np.asarray(pc.equal(distinct, ""))[places].sum()):
        raise InputError(
            f"{empty:,} rows have nothing in column {name}, the baseline. Run that model on them or, if it gave no "
            "answer, write a wrong one."
        )
    if classes == GRADES:
        grades, warnings = grade(read, name, config)
        return Baseline(name, grades != 0, warnings=warnings)
    seen = tuple(dict.fromkeys((*classes, *_distinct(read.examples.labels))))
    texts = _spelt_as(seen, np.array(distinct[: MAX_CLASSES + 1].to_pylist(), dtype=str))
    names, positions = distinct_labels(labels)
    strangers = texts[~np.isin(texts, seen if config.classes or config.holds_scores else names)]
    if len(strangers) or len(texts) < len(distinct):
        raise InputError(
            f"column {name}, the baseline, has {str([*strangers, ''][0])!r:.40}, which is no row's label. Give its "
            "predicted classes, spelt as the labels are. Turn scores into classes at its own threshold.",
            say("If that is a class, list {dataset.classes}."),
        )
    if config.holds_scores:
        texts = _two_classes(texts, config, classes)[1]
    shares = dict(zip(names.tolist(), np.bincount(positions) / len(labels), strict=True))
    by_chance = 1 - np.array([shares.get(text, 0.0) for text in texts.tolist()])[places].mean()
    return Baseline(name, texts[places] != labels, by_chance)


def _scores(read: LabelledTable, name: str, config: PredictionsConfig) -> NDArray[np.float64]:
    """Return a column as it is printed. Widened to float64, a float32 0.7 would miss a threshold of 0.7."""
    column = read.table.by_name()[name]
    if pa.types.is_float32(column.type):
        column = cells.as_text(column).cast(pa.float64())
    return targets.read_numbers(read.table, column, name, config)[read.examples.inputs]


def _probabilities(read: LabelledTable, config: PredictionsConfig) -> list[NDArray[np.float64]]:
    if config.probability is None:
        return []
    name = read.table.names[read.table.locate(config.probability, "dataset.probability")]
    values = _scores(read, name, config)
    if ((values < 0) | (values > 1)).any():
        raise InputError(
            f"column {name} has values outside 0 to 1.", say("Give {dataset.probability} probabilities.")
        )
    return [values]


def _distinct(labels: NDArray[Any]) -> tuple[str, ...]:
    return tuple(sorted(distinct_labels(labels)[0].tolist()))


def _spelt_as(known: tuple[str, ...], texts: NDArray[Any]) -> NDArray[Any]:
    distinct, positions = distinct_labels(texts)
    spelt = respelt(known, distinct.tolist())
    # A program may write either pair.
    if {name.casefold() for name in known} in ({"0", "1"}, {"false", "true"}):
        swapped = [text if text in known else _BITS.get(text.casefold(), text) for text in spelt]
        spelt = respelt(known, swapped)
    return np.array(spelt, dtype=str)[positions]


def _with_positive(classes: tuple[str, ...], config: PredictionsConfig) -> tuple[str, ...]:
    """Return the classes, with the positive one added to a table of one class, which may have no positives.

    Among several classes, a positive one that is absent is a misspelling.
    """
    positive = usual_positive(classes) if config.positive is None else str(config.positive)
    if len(classes) > 1 or positive is None or positions_in(classes, [positive])[0] >= 0:
        return classes
    return tuple(sorted((*classes, positive)))


def _two_classes(
    labels: NDArray[Any], config: PredictionsConfig, known: tuple[str, ...]
) -> tuple[tuple[str, ...], NDArray[Any]]:
    classes = known or _with_positive(_distinct(labels), config)
    positive = find_positive(classes, config.positive)
    if len(classes) != 2:
        partner = usual_negative(positive) if len(classes) == 1 else None
        classes = (partner or rest_of(positive), positive)
    (other,) = set(classes) - {positive}
    labels = _spelt_as(classes, labels)
    if other == rest_of(positive):
        return classes, np.where(labels == positive, positive, other)
    return classes, labels


def _predicted_classes(
    labels: NDArray[Any], column: Cells, name: str, config: PredictionsConfig, known: tuple[str, ...]
) -> tuple[tuple[str, ...], NDArray[Any], NDArray[np.float64]]:
    """Return the classes, the labels, and each prediction's position among the classes."""
    distinct, places = cells.distinct_words(column, cells.no_label(config))
    labels = _spelt_as(known, labels)
    seen = tuple(dict.fromkeys((*known, *_distinct(labels))))
    longest = pc.max(pc.utf8_length(distinct)).as_py()
    is_short = len(distinct) <= MAX_CLASSES and longest <= targets.LONGEST_LABEL
    texts = _spelt_as(seen, np.array(distinct.to_pylist() if is_short else [], dtype=str))
    strangers = sorted(set(texts.tolist()) - {"", *seen})
    none_is_a_label = len(seen) > 1 and strangers and not set(texts) & set(seen)
    if not is_short or len(strangers) > max(2, len(seen)) or none_is_a_label:
        example = strangers[0] if strangers else distinct[0].as_py()
        raise InputError(
            f"column {name} holds predictions such as {example!r:.40}, and the labels are such as {seen[0]!r:.40}.",
            say("Spell them alike or, if those are scores, use {dataset.score}."),
            say("If they are free answers, set {dataset.exact_match=true}."),
        )
    if config.classes:
        classes = known
    else:
        classes = (*seen, *strangers) if known else _with_positive(tuple(sorted((*seen, *strangers))), config)
    numbers = {text: float(number) for number, text in enumerate(classes)} | {"": float(ABSTAINS)}
    values = np.array([numbers.get(text, np.nan) for text in texts.tolist()])
    return classes, labels, values[places]


def _subgroups(read: LabelledTable, config: PredictionsConfig) -> NDArray[Any] | None:
    """Return each row's subgroup, which is its category in the commonest spelling. Empty cells make one too.

    A word such as NA may name a region, so it stands for an empty cell only if `dataset.missing` says so.
    """
    if config.by is None:
        return None
    index = read.table.locate(config.by, "dataset.by")
    missing = cells.missing_tokens(config) if config.missing else ()
    distinct, places = cells.distinct_words(read.table.columns[index].take(read.examples.inputs), missing)
    kinds = cells.categories(distinct, ())
    count, longest = len(pc.unique(kinds)), pc.max(pc.utf8_length(distinct)).as_py()
    if count > MAX_SUBGROUPS or longest > targets.LONGEST_LABEL:
        raise InputError(
            f"column {read.table.names[index]} has {count:,} different values.",
            say("Put them into bins first, since {dataset.by} takes at most {} short ones.", MAX_SUBGROUPS),
        )
    spellings = sorted(zip(np.bincount(places), distinct.to_pylist(), kinds.to_pylist(), strict=True))
    commonest = {kind: text for _, text, kind in spellings}
    names = np.array([commonest[kind] for kind in kinds.to_pylist()], dtype=str)
    return names[places]


def _unlabelled_subgroups(read: LabelledTable, config: PredictionsConfig) -> list[Notice]:
    if config.by is None or len(read.examples) == len(read.table):
        return []
    kinds = cells.categories(read.table.columns[read.table.locate(config.by, "dataset.by")], ())
    labelled, found = (set(pc.unique(each).to_pylist()) for each in (kinds.take(read.examples.inputs), kinds))
    if not (lost := sorted(found - labelled - {""})):
        return []
    return [
        Notice(
            UNLABELLED_SUBGROUP,
            f"No row of the subgroup(s) {list_some(lost)} has a label, so no limit covers them.",
        )
    ]


def _variables(
    read: LabelledTable, name: str, values: NDArray[Any], config: PredictionsConfig, *, is_log: bool
) -> list[Variable]:
    """Return the columns. Rows are copies if they agree in all of them but those that look like ids."""
    if is_log:
        return _variables_of_a_log(read, name, config)
    own = Variable(name, values, "number" if config.regression or config.holds_scores else "text")
    return [own, *map(_as_input, read.variables(config, besides=[name]))]


def _as_input(variable: Variable) -> Variable:
    is_whole = not (variable.values[:1000] % 1 > 0).any()
    parts = (variable.values[:1000], variable.values)  # of which the first mostly shows a repeat already
    is_id = (is_whole or variable.kind == "date") and all(
        len(sorted_distinct(each)) == len(each) for each in parts
    )
    return replace(variable, is_input=not is_id or variable.texts is not None)


def _variables_of_a_log(read: LabelledTable, name: str, config: PredictionsConfig) -> list[Variable]:
    """Return the columns but those of the models, since samples of one prompt are related whatever their answers."""
    columns = read.table.by_name()
    found = [
        replace(_as_input(each), holds_prompts=holds_prompts(each.name, columns[each.name]))
        for each in read.variables(config, besides=[name, str(config.baseline)])
    ]
    if config.correct is None:
        found.append(_as_input(read_variable(read.target, read.cells(read.target), config)))
    return [Variable(name, np.zeros(len(read.examples)), "text"), *found]  # the tests need one input
