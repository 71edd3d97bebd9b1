"""What a network's inputs and outputs stand for. It is learnt from the prior set, and stored with the weights."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["number", "category", "target", "group", "id", "free text", "constant", "excluded"]


@dataclass(frozen=True)
class Column:
    name: str  # its position, counted from 1, if the table has no header
    kind: Kind
    decimal: Literal[".", ","] = "."
    has_gaps: bool = False  # a number that is sometimes missing gets a second input, which says so
    categories: tuple[str, ...] = ()

    @property
    def is_feature(self) -> bool:
        return self.kind in ("number", "category")


@dataclass(frozen=True)
class TableForm:
    columns: tuple[Column, ...]
    has_header: bool
    missing: tuple[str, ...]

    @property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column.is_feature]


@dataclass(frozen=True)
class Form:
    input_shape: tuple[int, ...]  # of one raw example
    classes: tuple[str, ...]
    unit: float = 1.0  # the raw value of a white pixel
    table: TableForm | None = None
