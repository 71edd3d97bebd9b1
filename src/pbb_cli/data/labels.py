"""Which classes a task has, and how labels become class numbers."""

import math
import re
import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.data.dataset import DIGIT_CLASSES, Dataset, RawExamples
from pbb_cli.data.rounding import centre_and_spread
from pbb_cli.data.schema import UNLISTED, WHOLE_NUMBER_WITH_ZEROS, NumericTarget
from pbb_cli.data.table.meaning import positions_in
from pbb_cli.errors import InputError
from pbb_cli.settings.schema import DatasetConfig, Label

MAX_CLASSES = 10_000
MAX_TARGET = 1e30
_NEGATIVE_AND_POSITIVE = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"))


def as_read(name: str) -> str:
    """A declared label as a table's reader spells it, with each accent on its letter and 1.0 as 1."""
    return re.sub(WHOLE_NUMBER_WITH_ZEROS, r"\1", unicodedata.normalize("NFC", name))


def _look_up(labels: NDArray[Any], numbers: dict[str, int]) -> NDArray[np.int64]:
    composed = {as_read(name): number for name, number in numbers.items()}
    distinct, positions = np.unique(labels, return_inverse=True)
    found = [numbers.get(label, composed.get(as_read(label), UNLISTED)) for label in map(str, distinct)]
    return np.array(found, dtype=np.int64)[positions]


def encode(labels: NDArray[Any], classes: tuple[str, ...]) -> NDArray[np.int64]:
    """Each label's position in `classes`, or `UNLISTED`."""
    if len(set(classes)) < len(classes):
        raise ValueError(f"the classes {classes} are not distinct")
    return _look_up(labels, {name: number for number, name in enumerate(classes)})


def classes_seen(prior_labels: NDArray[Any]) -> tuple[str, ...]:
    """The classes of a data set that declares none. Only the prior set's labels may be passed (V2)."""
    classes = tuple(str(label) for label in np.unique(prior_labels))
    if len(classes) < 2:
        raise InputError(
            f"The {len(prior_labels)} examples of the prior set have only one class. "
            "List the classes, as in 'dataset.classes=[0,1]'."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"The labels have over {MAX_CLASSES:,} classes, which is the limit. Check y.")
    return classes


def target_seen(prior_targets: NDArray[Any]) -> NumericTarget:
    """Only the prior set's targets may be passed (V2). The cap is rounded up to two digits."""
    low, centre, high = np.quantile(prior_targets, [0.01, 0.5, 0.99]).tolist()
    spread = float(np.abs(prior_targets - centre).mean())
    width = high - low or float(np.ptp(prior_targets))
    if not min(width, spread) > 1e-30:
        raise InputError(
            f"All {len(prior_targets):,} targets of the prior set are {centre:g}. Check the target."
        )
    step = 10.0 ** (math.floor(math.log10(width)) - 1)
    centre, spread = centre_and_spread(centre, spread)
    return NumericTarget(centre, spread, cap=float(f"{math.ceil(width / step) * step:.2g}"))


def usual_positive(classes: tuple[str, ...]) -> str | None:
    """Where the classes' names leave no doubt."""
    by_spelling = {name.casefold(): name for name in classes}
    pairs = (pair for pair in _NEGATIVE_AND_POSITIVE if by_spelling.keys() <= set(pair))
    return next((by_spelling.get(positive, positive) for _, positive in pairs), None)


def usual_negative(positive: str) -> str | None:
    return next(
        (negative for negative, usual in _NEGATIVE_AND_POSITIVE if usual == positive.casefold()), None
    )


def find_positive(classes: tuple[str, ...], wanted: Label | None) -> str:
    name = usual_positive(classes) if wanted is None else str(wanted)
    if name is not None and (position := positions_in(classes, [name])[0]) >= 0:
        return classes[position]
    cause = "No class is named as the positive one" if wanted is None else f"There is no class {name!r:.40}"
    raise InputError(
        f"{cause}. Set certify.positive to one of {', '.join(each[:40] for each in classes[:12])}."
    )


def define_task(dataset: Dataset, config: DatasetConfig, *, is_new: bool = False) -> Dataset:
    """Applies `dataset.classes` and `dataset.binary`. A binary task drops the classes outside its groups.

    Data that `is_new` to a trained model need not have every class.
    """
    if config.classes is not None:
        return replace(dataset, classes=tuple(str(label) for label in config.classes))
    if config.binary is False:
        return dataset
    listed = (DIGIT_CLASSES[:5], DIGIT_CLASSES[5:]) if config.binary is True else config.binary
    groups = [[str(label) for label in group] for group in listed]
    sides = {label: side for side, group in enumerate(groups) for label in group}
    present = dataset.classes or [str(label) for label in np.unique(dataset.train.labels)]
    if not is_new and (absent := [label for label in sides if as_read(label) not in map(as_read, present)]):
        raise InputError(
            f"dataset.binary needs the label {absent[0]} (true means 0-4 against 5-9), which the data lacks. "
            f"Choose from {', '.join(present[:20])}, as in 'dataset.binary=[[a,b],[c]]'."
        )
    # Escaped, or the groups [A, B] and [A+B] would get one name and so become one class.
    names = ["+".join(re.sub(r"[+\\]", r"\\\g<0>", label) for label in group) for group in groups]

    def relabel(examples: RawExamples) -> RawExamples:
        side = _look_up(examples.labels, sides)
        kept = side != UNLISTED
        return replace(examples.take(kept), labels=np.array(names)[side[kept]])

    test = None if dataset.test is None else relabel(dataset.test)
    train = relabel(dataset.train)
    caveats = dataset.caveats.leaving_out(other_class=len(dataset.train) - len(train))
    return replace(dataset, train=train, test=test, classes=tuple(names), caveats=caveats)
