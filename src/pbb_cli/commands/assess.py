"""From arrays, or a fitted model and its data, to the table that `pbb assess` takes."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pbb_cli.arrays import is_tensor
from pbb_cli.config.assessment import KEYS
from pbb_cli.data.dataset import Variable
from pbb_cli.data.independence.copies import count_copies, equal_inputs
from pbb_cli.data.independence.rows import Rows, numbered
from pbb_cli.data.inputs import as_array
from pbb_cli.data.labels import as_read, find_positive, usual_positive
from pbb_cli.errors import InputError, Interface, Setting
from pbb_cli.runtime.seeds import shuffled_rows

TABLE = "predictions.parquet"
_ROW_OF_X = "x_id"  # a column that is named like an id, so that its repeats are a sign
_OF_DATASET = ("direction", "merge_copies", "block", "independent", "classes", "exact_match", "weak_baseline")
# The arguments of `api.assess` that take the values of their settings, and those that take something else.
_SAME_VALUE = {
    **{key: name for name, key in KEYS.items() if not key.startswith("dataset.")},
    **{f"dataset.{name}": name for name in _OF_DATASET},
}
_OTHER_VALUE = {
    "dataset.prediction": "predictions",
    "dataset.score": "scores",
    "dataset.correct": "correct",
    "dataset.baseline": "baseline",
    "dataset.group": "groups",
    "dataset.by": "by",
    "dataset.regression": "cap",
    "hydra.run.dir": "folder",
}
_NAMES = _SAME_VALUE | _OTHER_VALUE


def _as_argument(setting: Setting) -> str:
    if setting == Setting("dataset.group", _ROW_OF_X):
        return "merge_copies=True, since that column numbers the distinct rows of x"
    if setting.key in _SAME_VALUE and setting.value is not ...:
        return f"{_NAMES[setting.key]}={setting.value!r}"
    return f"`{_NAMES[setting.key]}`" if setting.key in _NAMES else str(setting)


ARGUMENTS = Interface(spell=_as_argument, takes=_NAMES.__contains__)


@dataclass(frozen=True)
class Rule:
    """How the caller wants scores turned into answers."""

    positive: str | None
    has_threshold: bool
    abstains: bool

    @property
    def needs_scores(self) -> bool:
        return self.has_threshold or self.abstains


@dataclass(frozen=True)
class Outputs:
    """The columns of the table. They hold the model's own outputs, so that the stated rule works on those."""

    prediction: Any = None
    probability: Any = None  # of the prediction
    score: Any = None
    direction: str | None = None


def outputs_of(model: Any, x: Any, labels: Any, rule: Rule) -> Outputs:
    """Return a model's outputs. An estimator is asked as scikit-learn's are, and a function's values are kept."""
    with _calling(model, x) as x:
        if not hasattr(model, "predict"):
            if not callable(model):
                raise InputError(
                    "The model has no predict method, and is no function. Pass a fitted estimator."
                )
            values = as_array(model(x))
            is_by_class = values.ndim == 2 and values.shape[1] > 1
            return from_scores(values, labels, rule) if rule.needs_scores or is_by_class else Outputs(values)
        if not rule.needs_scores:
            return Outputs(model.predict(x))
        if hasattr(model, "predict_proba") and hasattr(model, "classes_"):
            return _by_class(as_array(model.predict_proba(x)), _names(model.classes_), rule)
        if rule.abstains or not (hasattr(model, "decision_function") and hasattr(model, "classes_")):
            needed = "Abstaining needs probabilities" if rule.abstains else "A threshold needs scores"
            raise InputError(f"{needed}, and this model gives none by class. Pass them as scores=.")
        margins, classes = as_array(model.decision_function(x)), _names(model.classes_)
    column = classes.index(find_positive(classes, rule.positive))
    if margins.ndim == 2 and margins.shape[1] > 1:
        return Outputs(score=margins[:, column])
    return Outputs(score=margins, direction=None if column else "lower")  # one margin is for the second class


def _copied_cases(x: Any, labels: pd.Series) -> NDArray[Any] | None:
    """Return a number for each distinct row of `x`, if its rows are copies, which predicted classes cannot show."""
    if not (isinstance(x, np.ndarray | pd.DataFrame) or is_tensor(x)) or not 0 < len(x) == len(labels):
        return None
    order = shuffled_rows(len(x), 0, "all rows")
    are_numbers = as_array(x[:1]).dtype.kind in "buif"
    is_table = x.ndim <= 2 or not are_numbers
    rows = Rows(
        variables=[_as_variable(each, order, are_numbers) for each in _columns(x)] if is_table else [],
        images=None if is_table else as_array(x)[order],
        labels=numbered(labels.take(order)) + 1,
        positions=order,
        units=np.arange(len(order)),
    )
    equal = equal_inputs(rows)
    return equal[np.argsort(order)] if count_copies(rows, equal) else None


def _columns(x: Any) -> list[pd.Series]:
    """Return the columns, each in its own type. One array of mixed types would have an object for each cell."""
    frame = x if isinstance(x, pd.DataFrame) else pd.DataFrame(as_array(x).reshape(len(x), -1), copy=False)
    return [column for _, column in frame.items()]


def _as_variable(column: pd.Series, order: NDArray[Any], are_numbers: bool) -> Variable:
    if are_numbers:
        return Variable("", column.to_numpy(np.float64)[order])
    hashable = column.map(str) if column.dtype == object else column  # a cell may be a list
    return Variable(
        "", pd.factorize(hashable.take(order), use_na_sentinel=False)[0].astype(np.float64), "text"
    )


def from_scores(scores: Any, labels: Any, rule: Rule) -> Outputs:
    """Return the outputs, from one score for each example or a column for each class, named or in sorted order."""
    values = as_array(scores)
    if values.ndim != 2 or values.shape[1] == 1:
        return Outputs(score=values)
    classes = _names(np.sort(pd.Series(as_array(labels).ravel()).dropna().unique()))
    if isinstance(scores, pd.DataFrame) and set(classes) <= set(_names(scores.columns)):
        classes = _names(scores.columns)
    if len(classes) != values.shape[1]:
        raise InputError(
            f"The scores have {values.shape[1]:,} columns, and the labels {len(classes):,} classes. Give one score for "
            "each example, or a DataFrame whose columns are named after the classes."
        )
    return _by_class(values, classes, rule)


def _by_class(scores: NDArray[Any], classes: tuple[str, ...], rule: Rule) -> Outputs:
    are_probabilities = not (scores < 0).any() and not (np.abs(scores.sum(1) - 1) > 0.02).any()
    if rule.needs_scores and not are_probabilities:
        raise InputError(
            "The scores have a column for each class, and are no probabilities. Apply a softmax, or give one score "
            "for each example."
        )
    if rule.has_threshold and rule.abstains and len(classes) > 2:
        raise InputError(
            "A threshold sets one class against the rest, and abstain goes by the likeliest of all. Give one of them."
        )
    has_positive = len(classes) == 2 and (rule.positive or usual_positive(classes))
    if rule.has_threshold or (has_positive and are_probabilities):
        return Outputs(score=scores[:, classes.index(find_positive(classes, rule.positive))])
    likeliest = np.where(np.isnan(scores).any(1), None, np.array(classes, dtype=object)[scores.argmax(1)])
    return Outputs(likeliest, probability=scores.max(1) if rule.abstains else None)


def _names(classes: Sequence[object] | NDArray[Any]) -> tuple[str, ...]:
    return tuple(as_read(str(name)) for name in classes)


@contextmanager
def _calling(model: Any, x: Any) -> Iterator[Any]:
    """Yield `x` as the model takes it, with any torch module in eval mode.

    A model may import torch as it is called, so torch is left out only for an estimator of scikit-learn's kind.
    """
    if hasattr(model, "get_params") and "torch" not in sys.modules:
        yield x
        return
    from pbb_cli.commands.assess_module import as_it_takes, in_eval_mode

    with in_eval_mode(model):
        yield x if hasattr(model, "predict") else as_it_takes(model, x)


def as_table(columns: dict[str, Any], x: Any) -> pd.DataFrame:
    """Return the columns that are not None, and one that shows any copies among the rows of `x`.

    Numbers keep all their digits and dates their type. Anything else becomes text.
    """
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
        keeps_its_type = array.dtype.kind in ("iufM" if name == "date" else "iuf")
        table[name] = pd.Series(array) if keeps_its_type else pd.Series(array, dtype=object).astype("string")
    if len({len(column) for column in table.values()}) > 1:
        lengths = ", ".join(f"{len(column):,} {name}s" for name, column in table.items())
        raise InputError(f"There are {lengths}. Give one of each for every example.")
    if "correct" in table:  # so that no row is empty, even if its call failed
        table["row"] = pd.Series(range(len(table["correct"])))
    if x is not None and (cases := _copied_cases(x, table["label"])) is not None:
        table[_ROW_OF_X] = pd.Series(cases)
    return pd.DataFrame(table)
