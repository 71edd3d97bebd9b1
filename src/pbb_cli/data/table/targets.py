"""The labels and the groups of a table's rows."""

import hashlib
import logging
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pbb_cli.arrays import Array
from pbb_cli.data.labels import MAX_CLASSES, MAX_TARGET
from pbb_cli.data.table import cells as convert
from pbb_cli.data.table.cells import Cells
from pbb_cli.data.table.meaning import meanings, respelt
from pbb_cli.data.table.table import Table
from pbb_cli.errors import InputError, Notice, Setting, say
from pbb_cli.settings.datasets import TableSettings

log = logging.getLogger(__name__)

LONGEST_LABEL = 500
_MOST_FRACTIONS, _MOST_INTEGERS = 12, 30
_RARE = 0.01
_ROWS_FOR_A_MARK = 5000


def read_labels(cells: Cells, name: str, config: TableSettings) -> Array:
    """Return the labels as text, which is empty where a row has no label."""
    distinct, places = convert.distinct_words(cells, convert.no_label(config))
    if len(distinct) <= MAX_CLASSES and max(pc.utf8_length(distinct).to_pylist()) > LONGEST_LABEL:
        raise InputError(
            f"its target, column {name}, holds long text.", say("Set {dataset.target} to another.")
        )
    if not convert.declared_labels(config) or len(distinct) > MAX_CLASSES:
        _check_classes(distinct.filter(pc.not_equal(distinct, "")), name, config, rows=len(cells))
    return np.array(distinct.to_pylist())[places]


def read_numbers(table: Table, cells: Cells, name: str, config: TableSettings) -> NDArray[np.float64]:
    """Return NaN where a cell is missing. Any other must be a number, since leaving it out could hide an error."""
    missing, mark = convert.no_label(config), "."
    if pa.types.is_string(cells.type) and pc.any(pc.match_substring_regex(cells, "[.,]")).as_py():
        asked = {name: cells}
        # Where the column's own cells could be read both ways, as 8.442 can, other columns of numbers decide.
        if not any(convert.decimal_evidence(cells, missing)[:2]):
            asked |= {
                key: each for key, each in table.by_name().items() if _shows_its_mark(table, each, missing)
            }
        mark = convert.decimal_marks(asked, missing, config.decimal, None)[name]
    values = convert.numbers(cells, missing, mark)
    unread = np.flatnonzero(~(np.abs(values) <= MAX_TARGET) & convert.is_present(cells, missing))
    if len(unread):
        is_near_the_end = unread[0] > len(cells) - 10
        remedies = [say("If it is below the table, set {dataset.skip_footer}.")] if is_near_the_end else []
        raise InputError(
            f"column {name} must hold numbers, and data row {unread[0] + 1:,} has "
            f"{cells[unread[0]].as_py()!r:.40}. Correct that cell, or name another column.",
            *remedies,
        )
    return convert.as_shares(values, cells)


def _shows_its_mark(table: Table, cells: Cells, missing: Sequence[str]) -> bool:
    """Return whether a column holds numbers, of which many show their decimal mark. A lone 1,2 or 2.0 may be a code."""
    if not pa.types.is_string((cells := cells[:_ROWS_FOR_A_MARK]).type):
        return False
    count = np.isfinite(convert.numbers(cells, missing, ".")).sum()
    points, commas, _ = convert.decimal_evidence(cells, missing)
    # Semicolons go with decimal commas, and 4.2024 is then a month.
    shown = commas if table.grid.separator.startswith(";") else points + commas
    return count >= convert.MOSTLY * convert.is_present(cells, missing).sum() and shown > count / 4


def warn_of_shares(cells: Cells, name: str) -> list[Notice]:
    if not (pa.types.is_string(cells.type) and pc.any(pc.match_substring(cells, "%")).as_py()):
        return []
    return [
        Notice("shares", f"Column {name} is read as shares, so an error of 0.01 is one percentage point.")
    ]


def warn_of_gaps(cells: Cells, name: str, is_gap: Array, config: TableSettings) -> tuple[Notice, ...]:
    """Return a warning of rows with no label. A common word such as NA stops the run, since it may be a class."""
    if not len(gaps := np.flatnonzero(is_gap)):
        return ()
    spelt = convert.tally(convert.words(cells.take(gaps), ()))
    # In regression, no word can be a label.
    word = None if config.regression else next((word for word, _ in spelt.most_common() if word), None)
    if word and config.missing is None and spelt[word] > max(2, _RARE * len(is_gap)):
        raise InputError(
            f"{spelt[word]:,} rows have {word!r} in the target, column {name}.",
            say("If that is a class, list {dataset.classes}."),
            say("If it means no label, set {}.", Setting("dataset.missing", [word])),
        )
    remedy = say("If {!r} is a class, list {dataset.classes}.", word) if word else None
    return (
        Notice("unlabelled", f"{len(gaps):,} rows have no label in column {name}, and are left out.", remedy),
    )


def _check_classes(distinct: Cells, name: str, config: TableSettings, *, rows: int) -> None:
    values, count = convert.numbers(distinct, (), "."), len(distinct)
    numeric = values[~np.isnan(values)]
    if count and len(numeric) >= convert.MOSTLY * count:
        is_numbering = numeric.min() in (0, 1) and np.ptp(numeric) == len(numeric) - 1 < rows / 2
        most = _MOST_FRACTIONS if (numeric % 1).any() else MAX_CLASSES if is_numbering else _MOST_INTEGERS
        if count > most:
            matching = say("If an answer must equal them, set {dataset.exact_match=true}.")
            raise InputError(
                f"its target, column {name}, looks continuous: {count:,} different numbers.",
                say("To predict a number, set {dataset.regression=true}."),
                say("If they are classes, list {dataset.classes}."),
                *([matching] if config.HOLDS_PREDICTIONS else []),
                say("Otherwise set {dataset.target} to a column of classes."),
            )
    if count > MAX_CLASSES or count > max(_MOST_INTEGERS, rows / 2):
        raise InputError(
            f"its target, column {name}, has {count:,} different values in {rows:,} rows, and the limit is half "
            f"of the rows or {MAX_CLASSES:,}.",
            say("Set {dataset.target} to a column of classes."),
        )
    spellings: dict[str, str] = {}
    for label, loose in zip(distinct.to_pylist(), convert.categories(distinct, ()).to_pylist(), strict=True):
        # a and A may be letters.
        if len(loose) > 1 and (other := spellings.setdefault(loose, label)) != label:
            raise InputError(
                f"its target, column {name}, has both {other!r} and {label!r}. Spell them alike.",
                say("If they differ, list {dataset.classes}."),
            )


def spelt_as(labels: Array, known: Array) -> Array:
    """Return a test file's labels in the training file's spelling."""
    names = np.unique(known).tolist()
    distinct, positions = np.unique(labels, return_inverse=True)
    spelt = respelt(names, distinct.tolist())
    if changed := [(old, new) for old, new in zip(distinct.tolist(), spelt, strict=True) if old != new]:
        log.info("The test file's labels are read in the training file's spelling: %r as %r", *changed[0])
    labels = np.array(spelt, dtype=str)[positions]
    if np.isin(labels, names).sum() < (labels != "").sum() / 2:
        stranger = next(label for label in spelt if label and label not in names)
        raise InputError(
            f"its labels, such as {stranger!r:.40}, are not those of "
            "the training file. Spell them alike, and check that the columns match."
        )
    return labels


def read_groups(cells: Cells, name: str, labelled: Array, missing: Sequence[str]) -> Array:
    """Return a number for each labelled row's group, in order of first appearance."""
    words = convert.categories(cells, missing).take(labelled)
    if (empty := pc.index(words, pa.scalar("")).as_py()) >= 0:
        raise InputError(
            f"data row {labelled[empty] + 1:,} has no value in the group column {name}. Give every row one."
        )
    return convert.distinct(words)[1].astype(np.int64)


def read_owners(groups: Cells, labelled: Array) -> Array:
    """Return fingerprints of each row's group's name, in each spelling that another run may have stored it in."""
    distinct, positions = convert.distinct(convert.categories(groups, ()).take(labelled))
    names = distinct.to_pylist()
    spellings, places = convert.distinct(
        pa.array([*names, *convert.normalised(distinct, "NFKD").to_pylist(), *meanings(names)])
    )
    digests = (
        hashlib.blake2b(each, digest_size=8, person=b"group").digest()
        for each in spellings.cast(pa.binary()).to_pylist()
    )
    return np.frombuffer(b"".join(digests), "<u8")[places].reshape(3, -1).T[positions]


def read_origins(groups: Cells, labelled: Array, config: TableSettings) -> Array:
    """Return which rows belong to the tasks in `dataset.sources`. How their environment differs is not known."""
    names = convert.categories(pa.array([str(name) for name in config.sources]), ())
    tasks = convert.categories(groups, ())
    if absent := set(names.to_pylist()) - set(pc.unique(tasks).to_pylist()):
        raise InputError(
            say("{dataset.sources} names {!r:.40}, which is no task. Check its spelling.", min(absent))
        )
    is_source = np.asarray(pc.is_in(tasks, names))[labelled]
    return np.stack([is_source, np.where(is_source, np.nan, 0)], axis=1)
