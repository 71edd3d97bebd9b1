"""From arrays, or a fitted model and its data, to the table that `pbb assess` takes."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pbb_cli.commands.inputs import as_array
from pbb_cli.data.labels import find_positive
from pbb_cli.errors import InputError

TABLE = "predictions.parquet"


def outputs_of(model: Any, x: Any, *, wants_scores: bool, positive: str | None) -> NDArray[Any]:
    """An estimator is asked as scikit-learn's are. A function's values are taken as they come."""
    if not hasattr(model, "predict"):
        if not callable(model):
            raise InputError("The model has no predict method, and is no function. Pass a fitted estimator.")
        return as_array(model(x))
    if not wants_scores:
        return as_array(model.predict(x))
    method = getattr(model, "predict_proba", None) or getattr(model, "decision_function", None)
    if method is None or not hasattr(model, "classes_"):
        raise InputError(
            "A threshold needs scores, and this model gives none by class. Pass them as scores=."
        )
    classes = tuple(map(str, model.classes_))
    column, scores = classes.index(find_positive(classes, positive)), as_array(method(x))
    if scores.ndim == 2:
        return scores[:, column]
    return scores if column == 1 else -scores  # one column of margins is for the second class


def as_table(columns: dict[str, Any]) -> pd.DataFrame:
    """Of those that are not None. Numbers keep all their digits, and anything else becomes text."""
    table = {}
    for name, values in columns.items():
        if values is None:
            continue
        array = as_array(values)
        if array.ndim == 2 and array.shape[1] == 1:
            array = array[:, 0]
        if array.ndim != 1:
            raise InputError(f"The {name}s have the shape {array.shape}. Give one for each example.")
        if array.dtype.kind == "f" and array.dtype != np.float32:
            array = array.astype(np.float64)
        table[name] = (
            pd.Series(array) if array.dtype.kind in "iuf" else pd.Series(array, dtype=object).astype("string")
        )
    if len({len(column) for column in table.values()}) > 1:
        lengths = ", ".join(f"{len(column):,} {name}s" for name, column in table.items())
        raise InputError(f"There are {lengths}. Give one of each for every example.")
    return pd.DataFrame(table)
