"""What a network's inputs and outputs stand for. It is learnt from the prior set, and stored with the weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Literal

UNLISTED = -1  # the label of an example whose class is not listed; it always scores the worst loss (V2)
GRADES = ("(right)", "(wrong)")  # the classes of a log of answers, in which every label is the first
UNLABELLED_SUBGROUP = "unlabelled_subgroup"  # the id of the warning that a subgroup has no limit
WHOLE_NUMBER_WITH_ZEROS = r"^(-?\d+)[.,]00?$"  # such as 1.0, which is read as 1

Kind = Literal[
    "number", "date", "category", "text", "target", "group", "id", "free text", "constant", "excluded"
]
DateOrder = Literal["day_first", "month_first", "year_first"]


def rest_of(positive: str) -> str:
    """Return the name of all the other classes together."""
    return f"not {positive}"


@dataclass(frozen=True)
class Column:
    name: str  # its position, counted from 1, if the table has no header
    kind: Kind
    decimal: Literal[".", ","] = "."
    has_gaps: bool = False  # a number that is sometimes missing gets a second input, which says so
    categories: tuple[str, ...] = ()  # of a date column, the dates that recur
    origin: str | None = None  # a date is a number of days after this one
    order: DateOrder | None = None  # in which the training file wrote dates such as 01/02/2024
    offset: float = 0.0  # is taken off a number before it is rounded to float32
    # The last two explain, and change no input.
    stand_ins: tuple[str, ...] = field(default=(), compare=False)  # words that it has in place of a value
    reason: str | None = field(default=None, compare=False)  # why it is dropped

    @property
    def is_feature(self) -> bool:
        return self.kind in ("number", "date", "category", "text")

    @property
    def codes(self) -> list[int]:
        """Return the raw input that stands for each of the categories."""
        if self.origin is None:
            return list(range(len(self.categories)))
        return [(date.fromisoformat(day) - date.fromisoformat(self.origin)).days for day in self.categories]


@dataclass(frozen=True)
class Encoder:
    """The model that `dataset.encoder` named, which turns a text into an embedding."""

    sha256: str  # of all the files that are read
    width: int  # of an embedding
    tokens: int  # the most that a text keeps
    revision: str | None = field(default=None, compare=False)  # its commit, if it came from the hub


@dataclass(frozen=True)
class TableSchema:
    """A raw row has one input for each feature, which for a text is its length. Each text's own inputs follow."""

    columns: tuple[Column, ...]
    has_header: bool
    missing: tuple[str, ...]
    by_meaning: bool = False  # whether 5% is read as 0.05, and not as 5
    encoder: Encoder | None = None  # without one, texts are read as hashed n-grams

    @property
    def texts(self) -> list[str]:
        return self.named("text")

    @property
    def features(self) -> list[Column]:
        return [column for column in self.columns if column.is_feature]

    def named(self, *kinds: Kind) -> list[str]:
        return [column.name for column in self.columns if column.kind in kinds]


@dataclass(frozen=True)
class NumericTarget:
    """A network predicts (target − centre) / spread."""

    centre: float
    spread: float
    cap: float  # of an error, unless `certify.cap` declares one


@dataclass(frozen=True)
class Period:
    """The days that a file spans, by a column of dates."""

    column: str
    first: str
    last: str


@dataclass(frozen=True)
class DataSchema:
    input_shape: tuple[int, ...]  # of one raw example
    classes: tuple[str, ...]
    unit: float = 1.0  # the raw value of a white pixel
    table: TableSchema | None = None
    target: NumericTarget | None = None  # in regression, which has no classes

    @property
    def outputs(self) -> int:
        return 1 if self.target else len(self.classes)

    @property
    def encoder(self) -> Encoder | None:
        return self.table.encoder if self.table else None

    @property
    def embedded(self) -> "DataSchema":
        """The schema of the rows once any encoder has put embeddings in place of their tokens."""
        if not (self.table and self.encoder):
            return self
        return replace(
            self, input_shape=(len(self.table.features) + len(self.table.texts) * self.encoder.width,)
        )


def coarse(value: float, scale: float, direction: Callable[[float], int] = round) -> float:
    """Return the value as a multiple of the largest power of ten that is not above `scale`.

    A median or a quantile is some example's own value, and an export must not hold that (V14).
    """
    if not (0 < scale < math.inf and math.isfinite(value / scale)):
        return value
    exponent = math.floor(math.log10(scale))
    return float(f"{direction(round(value / 10.0**exponent, 4))}e{exponent}")


def centre_and_spread(centre: float, spread: float) -> tuple[float, float]:
    """Return a centre and a spread, both rounded to the second digit of the spread."""
    return coarse(centre, spread / 10), coarse(spread, spread / 10)


def outer_range(low: float, high: float) -> tuple[float, float]:
    """Return a range of round numbers around this one. An end that is near 0 keeps its first digit."""
    step = (high - low or abs(high)) / 4
    return coarse(low, min(step, abs(low)), math.floor), coarse(high, min(step, abs(high)), math.ceil)
