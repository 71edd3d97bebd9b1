"""A log of answers. It has no classes: each answer is right or wrong, by a column that says so or by exact match."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbb_cli.data.labels import MAX_CLASSES
from pbb_cli.data.schema import GRADES
from pbb_cli.data.table import cells
from pbb_cli.data.table.cells import MOSTLY, Cells
from pbb_cli.data.table.columns import are_sentences, is_named_like_an_id
from pbb_cli.data.table.labelled import LabelledTable
from pbb_cli.data.table.table import Table
from pbb_cli.data.table.targets import LONGEST_LABEL
from pbb_cli.errors import InputError, Notice
from pbb_cli.metrics import ABSTAINS
from pbb_cli.settings.datasets import PredictionsConfig

_RIGHT = ("1", "true", "yes", "correct", "right", "pass", "passed", "t", "y", "c")
_WRONG = ("0", "false", "no", "incorrect", "wrong", "fail", "failed", "f", "n", "i")
_DECISIONS = dict.fromkeys(_RIGHT, 0.0) | dict.fromkeys(_WRONG, 1.0) | {"": float(ABSTAINS)}
_MOST_CLASSES = 30  # that are never taken for free answers
_PROMPT = re.compile(
    r"(?i)(.*[\s_.-])?((prompt|question|query|input|instruction|problem|item|doc)s?([\s_.-]*(id|idx|index|no|text|hash))?"
    r"|(task|example|sample|test|case)[\s_.-]*id|((task|example|test|case|row)[\s_.-]*)?(idx|index)|qid)"
)
_ANSWER = re.compile(r"(?i)answer|resp|output|completion|generat|predict|target|reason|expl|error|system")


def holds_prompts(name: str, column: Cells) -> bool:
    """Return whether a column of a log seems to say what was asked. Samples of one prompt are not independent."""
    if _ANSWER.search(name):
        return False
    some = cells.present_text(column[:1000], ("",)).drop_null()
    return bool(_PROMPT.fullmatch(name) or (len(some) and are_sentences(name, some)))


def labels_of_a_log(
    config: PredictionsConfig, table: Table, target: str, group: str | None
) -> NDArray[Any] | None:
    """Return the first of `GRADES` for each row that counts, if the table is a log of answers."""
    columns = table.by_name()
    if config.correct is not None:
        return np.full(len(table), GRADES[0])
    if _are_free_answers(columns[target], columns.get(group or ""), config):
        return np.where(cells.is_present(columns[target], cells.no_label(config)), GRADES[0], "")
    return None


def grade(
    read: LabelledTable, name: str, config: PredictionsConfig
) -> tuple[NDArray[np.float64], list[Notice]]:
    if config.correct is not None:
        return _read_grades(read.table, name, config), []
    return _match_answers(read.cells(read.target), read.cells(name), name, config)


def _are_free_answers(labels: Cells, groups: Cells | None, config: PredictionsConfig) -> bool:
    """Return whether the settings say so, or else whether the labels are text that is too varied to be classes."""
    if config.exact_match != "auto":
        return config.exact_match
    if config.regression or config.holds_scores or config.classes or config.positive is not None:
        return False
    distinct = cells.distinct_words(labels, cells.no_label(config))[0]
    units = len(labels if groups is None else pc.unique(groups))
    is_varied = len(distinct) > min(MAX_CLASSES, max(_MOST_CLASSES, units / 2))
    is_long = pc.max(pc.utf8_length(distinct)).as_py() > LONGEST_LABEL
    return (is_varied or is_long) and np.isfinite(cells.numbers(distinct[:1000], (), ".")).mean() < MOSTLY


def _read_grades(table: Table, name: str, config: PredictionsConfig) -> NDArray[np.float64]:
    """Return each row's decision among `GRADES`. An empty cell is no answer, since a failed call often leaves one."""
    _refuse_empty_rows(table)
    distinct, places = cells.distinct_words(table.by_name()[name], cells.no_label(config))
    words = cells.categories(distinct, ()).to_pylist()
    if stranger := next((word for word in words if word not in _DECISIONS), None):
        raise InputError(
            f"column {name} has {stranger!r:.40}, which is neither right nor wrong. Write 1 and 0, true and false, "
            "or pass and fail."
        )
    return np.array([_DECISIONS[word] for word in words])[places]


def _refuse_empty_rows(table: Table) -> None:
    """Refuse rows with no cell at all, which the reader leaves out. They may be failed calls, and so errors.

    A failed call would have kept its id or its prompt, if the log has those.
    """
    if any(is_named_like_an_id(name) or _PROMPT.fullmatch(name) for name in table.names):
        return
    grid = table.grid
    empty = len(grid) - table.start - int((grid.filled >= table.start).sum())
    is_double_spaced = grid.separator and (np.diff(table.lines) == 2).all()
    if empty and not is_double_spaced:
        raise InputError(
            f"it has {empty:,} empty line(s). If they are failed calls, grade them as wrong. If not, remove them."
        )


def _match_answers(
    labels: Cells, answers: Cells, name: str, config: PredictionsConfig
) -> tuple[NDArray[np.float64], list[Notice]]:
    """Return each row's decision among `GRADES`, and a warning if some answers are wrong only in their spelling.

    Only what a program changes as it saves a table is forgiven: outer spaces, Unicode's forms, and 1.0 for 1.
    """
    missing = cells.no_label(config)
    due, given = cells.words(labels, missing), cells.words(answers, missing)
    is_wrong, is_empty = np.asarray(pc.not_equal(due, given)), np.asarray(pc.equal(given, ""))
    loosely = (cells.categories(each.filter(pa.array(is_wrong)), ()) for each in (due, given))
    near = pc.sum(pc.equal(*loosely), min_count=0).as_py()
    text = f"{near:,} answers in column {name} differ only in capitals or a full stop, and count as wrong."
    return np.where(is_empty, float(ABSTAINS), is_wrong), [Notice("near_matches", text)] if near else []
