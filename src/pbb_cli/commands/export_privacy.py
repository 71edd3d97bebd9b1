"""What of the training data travels with an export, and what may not (V14)."""

from typing import Any

from pbb_cli.data.schema import DataSchema
from pbb_cli.data.signs.rows import numbered, units_per_key
from pbb_cli.data.split import Split
from pbb_cli.data.table.rare_values import FEWEST_UNITS
from pbb_cli.errors import InputError
from pbb_cli.store.weights_file import Artifact

_TRAIN_AGAIN = "Train it again with this version of pbb, and export that run."
# What each learner of `method=auto` stored in format 2.
_HOLD_ROWS = {
    "kernel": "its kernel machine holds training rows",
    "forest": "its forest has leaves of one row",
}


def require_no_examples(stored: Artifact, split: Split) -> None:
    """A run of this version holds none. An earlier one may, and they cannot be taken out of its model."""
    for learner, fault in _HOLD_ROWS.items() if stored.header.trained_with.get("pbb") == "0.2.0" else ():
        if any(name.startswith(f"fixed.blend.members.{learner}.") for name in stored.tensors):
            raise InputError(f"This run cannot be exported, since {fault}. {_TRAIN_AGAIN}")
    table, units = split.schema.table, split.train.unit_of_each_row().numpy()
    for index, column in enumerate(table.features if table and not table.hides_examples else ()):
        values = split.train.inputs[:, index].numpy()
        shared = _shared_values(values, units)
        if rare := sum(
            code not in shared for code, text in zip(column.codes, column.categories, strict=True) if text
        ):
            raise InputError(
                f"This run cannot be exported, since it lists {rare:,} value(s) of column {column.name} that "
                f"fewer than {FEWEST_UNITS} {split.train.noun} share. {_TRAIN_AGAIN}"
            )


def _shared_values(values: Any, units: Any) -> set[float]:
    keys = numbered(values)
    is_shared = (keys >= 0) & (units_per_key(keys, units)[keys] >= FEWEST_UNITS)
    return set(values[is_shared].tolist())


def what_travels(schema: DataSchema) -> str:
    parts = ["the names of the classes"] if schema.classes else []
    if not schema.table:
        parts.append("the inputs' means and rounded ranges")
    else:
        features = schema.table.features
        listed = [f"{column.name} ({len(column.categories):,})" for column in features if column.categories]
        parts.append("the names of the columns")
        if listed:
            parts.append(f"the common values of {', '.join(listed)}")
        if any(column.kind != "category" for column in features):
            parts.append("a rounded range for each number and date")
    return f"Of the training data, the export holds {'; '.join(parts)}. It holds no example."
