"""Whether the row that was taken for a header is one, by what the whole table holds (V11)."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pbb_cli.data.table import cells as convert
from pbb_cli.data.table.census import Census
from pbb_cli.data.table.contents import Contents, filled

_NAMES_OF_TARGETS = ("y", "label", "class", "target", "outcome", "result", "category")
_MOST_EMPTY_FILES, _MANY_COPIES = 2, 10


@dataclass(frozen=True)
class Header:
    is_example: bool
    is_doubtful: bool = False


def judge_header(census: Census) -> Header:
    table, target, contents = census.table, census.target, census.contents
    cells, label = census.own_cells(table.header), census.label(table.header)
    if not label:
        return Header(is_example=False)
    is_a_class_above = label in census.classes_above_header()
    recurs = census.is_a_class(label) or is_a_class_above
    features = {index: cell for index, cell in filled(cells).items() if index != target}
    are_distinct = len(set(features.values())) == len(features)

    if copies := table.header_copies:
        if not are_distinct:
            return Header(is_example=True)
        # Files that were joined repeat their header too, but with rows in between.
        if recurs or (np.diff([-1, *copies]) == 1).sum() > _MOST_EMPTY_FILES:
            return Header(is_example=True, is_doubtful=True)
        if len(copies) > _MANY_COPIES:
            return Header(is_example=False, is_doubtful=True)
    is_word_above_numbers = contents.is_numeric(target) and not convert.looks_numeric(label)
    if not recurs and (label.casefold() in _NAMES_OF_TARGETS or is_word_above_numbers):
        return Header(is_example=False)

    numbers = {index: cell for index, cell in features.items() if convert.looks_numeric(cell)}
    if _is_series(numbers | ({target: label} if recurs else {}), contents, is_new=not recurs):
        return Header(is_example=False, is_doubtful=recurs)
    fitting = sum(index in numbers or contents.occurs(index, cell) for index, cell in features.items())
    names = len(census.misfits(cells) - numbers.keys())
    if not recurs:
        is_example = not features or (fitting > 0 and not names)
        return Header(is_example, is_doubtful=is_example)
    has_gaps = len(features) < len(cells) - 2  # beyond the index, which pandas leaves unnamed
    if not names or not are_distinct or has_gaps or (fitting and is_a_class_above):
        return Header(is_example=True)
    # A column may be called after one of its classes, as y is after y and n.
    return Header(is_example=fitting >= names, is_doubtful=True)


def _is_series(cells: dict[int, str], contents: Contents, *, is_new: bool) -> bool:
    """Whether numbers are names, as years, wavelengths and the positions that pandas writes are."""
    values = convert.numbers(pa.array(cells.values(), pa.string()), (), ".")
    if not len(values) or np.isnan(values).any():
        return False
    if all(contents.is_far(index, value) for index, value in zip(cells, values, strict=True)):
        return True
    steps = np.diff(values)
    if len(steps) == 0 or steps[0] <= 0 or not np.allclose(steps, steps[0] if len(steps) > 1 else 1):
        return False
    return (is_new and values[0] == 0) or not all(contents.occurs(*item) for item in cells.items())
