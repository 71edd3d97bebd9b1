"""The settings for reading a table, be it of examples, of image files, or of rows to predict."""

from typing import Literal

from pbb_cli.settings.schema import DatasetConfig, Label
from pbb_cli.settings.section import Section, setting

# How one file was saved, as opposed to what its columns mean.
LAYOUT_KEYS = ("header", "skip_rows", "separator", "encoding", "decimal", "dates", "sheet")
# The settings of the data that `pbb predict` and `pbb check` take.
PREDICT_KEYS = tuple(f"dataset.{key}" for key in LAYOUT_KEYS)
CHECK_KEYS = (*PREDICT_KEYS, "dataset.missing")


class TableSettings(DatasetConfig):
    target: Label | None = setting(
        "The column to predict, by name or by its position from 1. By default it is the last.", default=None
    )
    header: bool | Literal["auto"] = setting(
        "Whether the first row holds the columns' names.", default="auto", must_be="auto, true or false"
    )
    skip_rows: int | None = setting(
        "The rows above the table. By default they are guessed.", default=None, ge=0, le=10_000
    )
    separator: str | None = setting(
        "One character, `tab` or `space`. By default it is guessed.", default=None
    )
    encoding: str | None = setting(
        "The text's encoding, such as `cp1252`. By default it is guessed.", default=None
    )
    decimal: Literal["auto", "point", "comma"] = setting("The decimal mark.", default="auto")
    dates: Literal["auto", "day_first", "month_first", "year_first"] = setting(
        "The order of the parts in a date such as 01/02/2024.", default="auto"
    )
    sheet: str | None = setting(
        "The sheet of a workbook. By default it is the first that has the target.", default=None
    )
    missing: tuple[Label, ...] | None = setting(
        "The texts that mean a missing value, in place of `NA`, `?`, `null` and the like. An empty cell always does.",
        default=None,
    )
    sources: tuple[Label, ...] = setting(
        "For meta-learning, the groups that are source tasks, and come from another environment.", default=()
    )


class InputSettings(TableSettings):
    """For the new examples of `pbb predict`, which may come in any kind of file."""

    channels: str = "auto"
    pixel_range: tuple[float, float] | None = None


class PredictConfig(Section):
    """What `pbb predict` lets the user change."""

    device: str
    dataset: InputSettings
