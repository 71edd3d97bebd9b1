"""Says which lines of a file are examples. One that could be an example is never left out by a guess (V11).

A line is left out only if it has no label, or if it stands at the header and no row has its label. Any other odd line
stops the run, with the setting that says what it is.
"""

import re
import unicodedata
from collections import Counter
from dataclasses import replace
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pbb_cli.data.table.cells import as_text, looks_numeric
from pbb_cli.data.table.columns import USUAL_STAND_IN, is_named_like_an_id
from pbb_cli.data.table.likeness import Expectation, TableRows
from pbb_cli.data.table.table import Grid, Lines, Table, check_size, loosely, without
from pbb_cli.errors import InputError, Notice, Sentence, Setting, say
from pbb_cli.settings.datasets import TableSettings
from pbb_cli.standalone import TOTALS

HEAD_LINES = 300  # from which the separator and the header are told
_FEW = 10  # lines; an ordinary file has no more notes, units and totals than this
_COMMENT = re.compile(r"#+(\s|$)|[-=_`]{3}")  # or a rule that is drawn across the file
_NAME_OF_ROWS = re.compile(r"(?i)|#|n[or]\.?|row|key|case|sample|item|.*(file|path|name|image|text)")
_NAMES_OF_TARGETS = ("y", "label", "class", "target", "outcome", "result", "category")


def find_examples(grid: Grid, config: TableSettings, expected: Expectation) -> Table:
    """Return the grid's rows of data under their names, with a count of all its other lines."""
    first = np.searchsorted(grid.filled, config.skip_rows or 0) if grid.names is None else 0
    lines = _require_rows(grid.filled[first : max(0, len(grid.filled) - (config.skip_footer or 0))])
    header, start = _find_header(grid, lines, config, expected) if grid.names is None else (None, 0)
    titles, below = lines[: start if header is None else start - 1], _require_rows(lines[start:])
    notes = [line for line in grid.ragged if below[0] <= line <= below[-1]]
    whole = _require_rows(grid.whole(below))
    copies = whole[:0] if header is None else grid.copies_of(header, whole)
    others = _require_rows(without(whole, copies))
    names = grid.names if header is None else _names(grid, header, others, expected)
    rows = TableRows(grid.table(others, header, names), config, expected)
    if len(copies) and _is_like_a_row(rows, grid.cells(copies[0])):  # as pandas' header 0,1 may be
        copies, rows = copies[:0], TableRows(grid.table(whole, header, names), config, expected)

    units = [] if header is None else _units(rows, header, expected)
    _refuse_examples_above(rows, titles)
    _refuse_broken_rows(rows, notes)
    _refuse_swallowed_rows(rows)
    totals = _totals(rows, besides=units)
    whole = _require_rows(rows.lines[len(units) : len(rows.lines) - totals])
    check_size(len(whole), len(grid.columns))
    skipped = np.r_[grid.filled[:first], grid.filled[first + len(lines) :]]
    counts = {"skipped": len(skipped), "title": len(titles), "units": len(units), "note": len(notes)}
    counts |= {"totals": totals, "repeated_header": len(copies), "blank": len(grid) - len(grid.filled)}
    return replace(
        grid.table(whole, header, names),
        start=below[0] if header is None else max([header, *units]) + 1,
        left_out={reason: count for reason, count in counts.items() if count},
        assumptions=_assumptions(rows, units, skipped, header),
    )


def _require_rows(lines: Lines) -> Lines:
    if not len(lines):
        remedy = say("Check {dataset.skip_rows}, {dataset.skip_footer} and {dataset.header} too.")
        raise InputError("it has no rows of data. Check the file.", remedy)
    return lines


def _find_header(
    grid: Grid, lines: Lines, config: TableSettings, expected: Expectation
) -> tuple[int | None, int]:
    """Return the header's line, if there is one, and how many of the `lines` come before the first row."""
    head = [grid.cells(line) for line in lines[: min(HEAD_LINES, 2 * _FEW + 10**5 // len(grid.columns))]]
    counts = [sum(map(bool, cells)) for cells in head]
    usual = max(sorted(counts)[len(counts) // 2], min(2, max(counts)))
    # A title is much emptier than a row, or it is a comment.
    full = [at for at, count in enumerate(counts) if count > usual / 2 and not _is_prose(grid, lines[at])]
    top = full[0] if full and config.skip_rows is None else 0
    if config.header is not False:
        named = {at: _count_names(head[at], expected) for at in (top, *full[: 3 * _FEW])}
        # If the target's name is misspelt, the error is to list the names that there are.
        is_named = not (expected.is_new or str(config.target or 1).isdigit())
        must_have_one = is_named and not any(map(looks_numeric, head[top]))
        if any(named.values()) or must_have_one or config.header is True:
            return lines[top := max(named, key=named.__getitem__)], top + 1
    table = grid.table(_require_rows(grid.whole(lines[top:])), None, None)
    rows = TableRows(replace(table, lines=grid.whole(lines)), config, expected)
    if config.header == "auto" and _is_header(rows, lines[top]):
        return lines[top], top + 1
    return None, next((at for at in range(top) if _could_be_a_row(rows, head[at])), top)


def _is_prose(grid: Grid, line: int) -> bool:
    return line in grid.ragged and (len(grid.ragged[line]) == 1 or grid.ragged[line][0].startswith("#"))


def _count_names(cells: list[str], expected: Expectation) -> int:
    """Return how many of the expected names a line holds. Numbers count only if nearly all its cells are names."""
    if len({*cells} & {*expected.names}) >= max(2, 0.8 * len(cells)):
        return len(cells)
    return len(expected.words & {*loosely(cells)}) if expected.words else 0


def _is_header(rows: TableRows, line: int) -> bool:
    """Return whether the first line is a header, where no name or setting says so, or stop if that is unclear."""
    cells = rows.grid.cells(line)
    found = rows.compare(cells, own := len(rows.grid.copies_of(line, rows.lines)))
    fits, unlike = found["fits"], found["word"] + found["stranger"]
    if line in rows.grid.ragged:
        return unlike > fits and not (rows.target is not None and rows.are_classes(pa.array(cells)).any())
    are_names = found["word"] > fits or (not fits and unlike >= 3)
    if rows.target is None or not (label := rows.label(cells)):
        return are_names
    is_series = rows.is_series(cells, own) or rows.is_series(cells[: rows.target], own)
    are_numbered = is_series and (cells[0] in ("", "0") or len(cells) > 4)  # a few may rise by chance
    # Files that were joined repeat their header. A class whose rows are all alike looks much the same.
    is_single = own == 1 or (found["word"] >= 3 and len({*cells}) == len(cells))
    if rows.is_a_class(label, own):
        if not is_series and (unlike < max(1, fits) or own > 1 or len({*cells}) < len(cells)):
            return False
    elif is_single and (are_names or are_numbered or label.casefold() in _NAMES_OF_TARGETS):
        return True
    raise InputError(
        f"its {rows.grid.show(line)} could be a header or an example.",
        say("Set {dataset.header=true} or {dataset.header=false}."),
    )


def _names(grid: Grid, header: int, lines: Lines, expected: Expectation) -> list[str]:
    """Return a name for each column. R leaves its column of row names out of the header."""
    names = [unicodedata.normalize("NFC", " ".join(cell.split())) for cell in grid.cells(header)]
    width = len(grid.columns)
    names = names if any(names[width:]) else names[:width]  # the header may end in separators
    overhang = any(grid.has_values(position, lines) for position in range(len(names), width))
    if len(names) == width - 1 and len(pc.unique(firsts := grid.column(0, lines))) == len(lines):
        # The first name may be the first column's own, and the last name be missing.
        is_own = is_named_like_an_id(names[0]) or bool(_NAME_OF_ROWS.fullmatch(names[0]))
        second_repeats = len(pc.unique(grid.column(1, lines))) < len(lines)
        if overhang and len(lines) > 2 and not (is_own and second_repeats):
            return ["", *names]
        # In new rows, R's last column may be empty, and that looks like a separator at each line's end.
        overhang |= expected.is_new and not is_own and pc.all(pc.utf8_is_digit(firsts)).as_py()
    if overhang or len(names) > width:
        raise InputError(
            f"its header has {len(names)} cells and its rows have {width}. Give every column a name, and quote "
            "numbers that have commas.",
            say("Check {dataset.separator} and {dataset.skip_rows}."),
        )
    return names + [""] * (width - len(names))


def _is_like_a_row(rows: TableRows, names: list[str]) -> bool:
    return all(map(looks_numeric, names)) or (rows.target is not None and rows.is_a_class(rows.label(names)))


def _units(rows: TableRows, header: int, expected: Expectation) -> list[int]:
    """Return the lines right below the header that have only words, some of them where the rows have numbers."""
    grid, units = rows.grid, []
    for line in rows.lines[:3] if rows.target is not None or len(rows.lines) > _FEW else ():
        if any(map(looks_numeric, cells := grid.cells(line))) or rows.is_a_class(rows.label(cells), 1):
            break
        found = rows.compare(cells, 1)
        is_a_gap = rows.target is None and all(map(USUAL_STAND_IN.fullmatch, cells))  # a new row of dashes
        if found["fits"] or is_a_gap or not found["word"] or found["word"] + found["stranger"] < 2:
            break
        units.append(line)
    best = max([header, *units], key=lambda line: len({*grid.cells(line)} - {""}))
    if best != header and rows.config.skip_rows is None and not _count_names(grid.cells(header), expected):
        one, other = (Setting("dataset.skip_rows", int(line)) for line in (best, header))
        raise InputError(
            f"its header could be {grid.show(best)} or {grid.show(header)}.",
            say("Set {} for the first, or {} for the second.", one, other),
        )
    return units


def _could_be_a_row(rows: TableRows, cells: list[str]) -> bool:
    """Return whether a line may have a label. One of another width may have lost cells, or have another separator."""
    is_whole = len(cells) == len(rows.grid.columns)
    if rows.target is None:
        return len(cells) > 1 and bool(rows.label(cells) or (is_whole and rows.compare(cells, 1)["fits"]))
    if is_whole:
        return bool(rows.label(cells))
    if rows.target < len(cells) and rows.label(cells) and not _COMMENT.match(cells[0]):
        return True
    splits = (re.split(marks, ",".join(cells)) for marks in (r"[,;|\t]", r"[,;|\s]+"))
    parts = [part for each in splits if len(each) == len(rows.grid.columns) for part in each]
    return bool(rows.are_classes(pa.array([*cells, *parts])).any())


def _refuse_examples_above(rows: TableRows, titles: Lines) -> None:
    """Refuse a title that has a class, or shares its label with another, as a class that was sorted to the top does."""
    labels = {line: rows.label(rows.grid.cells(line)) for line in rows.grid.whole(titles)}
    counts = Counter(filter(None, labels.values()))
    for line, label in labels.items():
        if rows.is_a_class(label) or counts[label] > 1:
            raise InputError(
                f"its {rows.grid.show(line)} could be an example, but stands above the header. If it is one, move it.",
                say("If not, set {}.", Setting("dataset.skip_rows", int(titles[-1]) + 1)),
            )


def _refuse_broken_rows(rows: TableRows, notes: list[int]) -> None:
    """Refuse a line of another width, unless it is a comment, or one of a few sentences."""
    others = {line: rows.grid.cells(line) for line in notes}
    others = {line: cells for line, cells in others.items() if cells[1:] or not _COMMENT.match(cells[0])}
    for line, cells in others.items():
        is_prose = not cells[1:] or _is_a_comment_with_commas(rows.grid.ragged[line])
        is_data = not is_prose or looks_numeric(cells[0]) or re.search(r"([,;\t|].*){2}", cells[0])
        if is_data or len(others) > _FEW or _could_be_a_row(rows, cells):
            widths = f"has {len(cells)} cells where the table has {len(rows.grid.columns)}."
            _stop_at(rows, line, widths, "If it is an example, mend it.")


def _is_a_comment_with_commas(cells: list[str]) -> bool:
    return bool(_COMMENT.match(cells[0].strip())) and all(cell.startswith(" ") for cell in cells[1:])


def _refuse_swallowed_rows(rows: TableRows) -> None:
    """Refuse a row whose quotes span lines that would be rows without them.

    Prose has such lines by chance. So they stop the run if they are many, or have classes, or if the file has hardly
    any other cell of several lines, which would show that a program wrote the quotes.
    """
    if not rows.grid.spans_lines:
        return
    width, separator = len(rows.grid.columns), rows.grid.separator
    texts = pc.binary_join_element_wise(*map(rows.column, range(width)), separator)
    texts = pc.replace_substring(texts, f"{separator} ", " ")  # which is punctuation
    lines = pc.split_pattern_regex(texts, r"\n\s*\n|\n")
    each_line, owners = pc.list_flatten(lines), pc.list_parent_indices(lines)
    cells = pc.split_pattern(each_line, separator)
    is_whole, counts = pc.equal(pc.list_value_length(cells), width), np.asarray(pc.list_value_length(lines))
    is_greeting = (width == 2) & np.asarray(pc.ends_with(each_line.filter(is_whole), separator))
    owners = np.asarray(owners.filter(is_whole))
    whole = np.bincount(owners[~is_greeting], minlength=len(texts))  # a line such as "Dear all," is no row
    are_like_rows = (whole > 1) & (whole > counts / 2)
    are_several = are_like_rows & ((whole > _FEW) | (2 * are_like_rows.sum() >= np.sum(counts > 1)))
    if rows.target is not None:
        has_class = rows.are_classes(pc.list_element(cells.filter(is_whole), rows.target))
        are_several |= np.bincount(owners[has_class], minlength=len(texts)) > 1
    for line in rows.lines[are_several]:
        raise InputError(
            f"a quote in its {rows.grid.show(line)} spans lines that look like rows. If they are, remove or double "
            "the quote. If not, save the table as a workbook or as Parquet."
        )


def _totals(rows: TableRows, *, besides: list[int]) -> int:
    """Return 1 if the last line has totals and no label. Stop at totals, notes and names that have a label."""
    last = rows.lines[-_FEW:] if len(rows.lines) > _FEW and rows.config.skip_footer != 0 else ()
    for line in sorted({*last, *rows.with_lone_labels(_FEW)} - {*besides}):
        label, is_total = rows.label(cells := rows.grid.cells(line)), _starts_like_totals(rows, line)
        if is_total and not label and line == rows.lines[-1]:
            return 1
        if is_total and label and rows.config.regression and rows.target is not None:
            _stop_at(
                rows, line, "looks like totals.", say("If it is an example, set {dataset.skip_footer=0}.")
            )
        if label and not rows.is_a_class(label, 1):
            found = rows.compare(cells, 1)
            is_a_note = _COMMENT.match(cells[0]) or (not any(cells[1:]) and re.search(r":|\s\S+\s", label))
            if is_total or is_a_note or (found["word"] and not found["fits"]):
                remedy = say("If it is an example, list {dataset.classes}.")
                _stop_at(rows, line, "has a label that no other row has.", remedy)
    return 0


def _starts_like_totals(rows: TableRows, line: int) -> bool:
    position, word = next((at, cell) for at, cell in enumerate(rows.grid.cells(line)) if cell)
    return bool(TOTALS.fullmatch(word)) and rows.count(position, word) <= 1


def _stop_at(rows: TableRows, line: int, cause: str, remedy: str | Sentence) -> NoReturn:
    """Stop, and advise skipping the line only if no example would go with it."""
    later = [each for each in rows.lines[rows.lines > line][:_FEW] if not _starts_like_totals(rows, each)]
    footer = int(np.sum(rows.grid.filled >= line))
    has_examples = any(rows.is_a_class(rows.label(rows.grid.cells(each)), 1) for each in later)
    if not has_examples and footer - (rows.config.skip_footer or 0) <= 3 * _FEW:
        otherwise = say("If not, set {}.", Setting("dataset.skip_footer", footer))
    elif line <= rows.lines[0] and rows.header is None:
        otherwise = say("If not, set {}.", Setting("dataset.skip_rows", int(line) + 1))
    else:
        otherwise = say("If not, remove it.")
    raise InputError(f"its {rows.grid.show(line)} {cause}", remedy, otherwise)


def _assumptions(rows: TableRows, units: list[int], skipped: Lines, header: int | None) -> list[Notice]:
    if rows.target is None:
        return []
    labels = filter(None, (rows.label(rows.grid.cells(line)) for line in units))
    found = [
        Notice("stray_lines", f"The line that has {each!r:.40} for a label is no example.") for each in labels
    ]
    if header is not None and rows.header and not rows.header[0] and rows.grid.cells(header)[0]:
        found.append(
            Notice("row_names", "The header lacks the first column's name, as in R's files, and no other.")
        )
    if count := rows.are_classes(as_text(rows.grid.columns[rows.target].take(skipped))).sum():
        found.append(Notice("skipped_lines", f"The {count:,} skipped line(s) with a label are no examples."))
    return found
