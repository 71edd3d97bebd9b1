"""The columns of a data set as the checks of V13 see them, whether or not the model uses them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from numpy.typing import NDArray


@dataclass(frozen=True)
class Variable:
    name: str
    values: NDArray[Any]  # floats, with NaN for a gap. Text is numbered, and a date is the days since 1970.
    kind: Literal["number", "date", "text"] = "number"
    is_input: bool = True  # whether rows must agree on it to be copies
    is_listed: bool = False  # whether the user has named it as a feature
    holds_addresses: bool = False  # of e-mail

    def take(self, rows: NDArray[Any] | slice) -> "Variable":
        return replace(self, values=self.values[rows])


def columns_of(inputs: NDArray[Any], listed: Sequence[object]) -> list[Variable]:
    """Return a variable for each column of a flat array, named by its position. Images have none."""
    if inputs.ndim != 2:
        return []
    names, columns = set(map(str, listed)), enumerate(inputs.astype("f4", copy=False).T, 1)
    return [Variable(str(index), column, is_listed=str(index) in names) for index, column in columns]
