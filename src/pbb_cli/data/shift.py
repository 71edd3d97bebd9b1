"""Compares new inputs with a run's profile of its training data, since a certificate covers no others (V12)."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.data.profile import Profile, feature_names, features_of, flags_of, have_a_unit
from pbb_cli.data.schema import Column, DataSchema
from pbb_cli.data.table import dates

FALSE_ALARM = 1e-3  # the chance of any warning, for inputs from the training source
_FEWEST_UNITS = 10  # fewer can hardly show a change
# By how much a share must have grown, beyond what chance explains.
_MARGINS = {"strange": 0.05, "tiny": 0.3, "missing": 0.05}
# Most of the new values lying this many times beyond the usual range is enough, even among a few units.
_FAR, _FEWEST_FAR = 30, 3
_MOST_WARNINGS = 10


class ShiftWatch:
    """Counts the strange, the tiny and the missing values among new inputs, batch by batch."""

    def __init__(self, profile: Profile, schema: DataSchema, row_weights: NDArray[Any], units: float) -> None:
        """`units` counts the independent draws among the rows, and `row_weights` is each row's part in its own."""
        self._profile, self._schema, self._units = profile, schema, units
        self._weights, self._done = row_weights / row_weights.sum(), 0
        self._shares: dict[str, NDArray[np.float64]] = defaultdict(lambda: np.zeros(len(profile.low)))
        extreme = np.maximum(np.abs(profile.low), np.abs(profile.high))
        self._far = np.where(have_a_unit(schema) & (extreme > 0), _FAR * extreme, np.inf)

    def add(self, inputs: NDArray[Any]) -> None:
        weights, self._done = self._weights[self._done : self._done + len(inputs)], self._done + len(inputs)
        features = features_of(inputs, self._schema)
        flags = flags_of(features, self._profile, self._schema) | {"far": np.abs(features) > self._far}
        for kind, each in flags.items():
            self._shares[kind] += weights @ each

    def warnings(self) -> tuple[str, ...]:
        found = []
        for index, name in enumerate(feature_names(self._schema)):
            is_far = self._units >= _FEWEST_FAR and self._shares["far"][index] > 0.5
            changes = {}
            if is_far or self._has_grown("strange", index):
                changes["strange"] = self._strangeness(index)
            elif self._has_grown("tiny", index):
                changes["tiny"] = f"are nearer to zero than {self._profile.small[index]:.4g}"
            if self._has_grown("missing", index):
                changes["missing"] = "are missing"
            for kind, what in changes.items():
                share, usual = self._new_and_usual(kind, index)
                found.append(
                    f"{name}: {share:.0%} of the values {what}, where about {usual:.0%} were expected."
                )
        if len(found) > _MOST_WARNINGS:
            found[_MOST_WARNINGS:] = [f"{len(found) - _MOST_WARNINGS:,} more columns differ in such ways."]
        return tuple(found)

    @property
    def sees_enough(self) -> bool:
        return self._units >= _FEWEST_UNITS

    def _new_and_usual(self, kind: str, index: int) -> tuple[float, float]:
        return min(1.0, float(self._shares[kind][index])), getattr(self._profile, kind)[index]

    def _has_grown(self, kind: str, index: int) -> bool:
        """Return whether a share has grown by its margin, beyond Hoeffding's limits on the new and the usual share."""
        (share, usual), margin = self._new_and_usual(kind, index), _MARGINS[kind]
        if share <= usual + margin:
            return False
        nats = math.log(2 * len(_MARGINS) * len(self._profile.low) / FALSE_ALARM)
        least = 1 - kl_inverse(1 - share, nats / self._units)
        return least > kl_inverse(usual, nats / self._profile.n) + margin

    def _strangeness(self, index: int) -> str:
        column = self._schema.table.features[index] if self._schema.table else None
        if column and column.kind == "category":
            return "are categories that the model does not know"
        ends = (self._profile.low[index], self._profile.high[index])
        low, high = (_as_written(end, column) for end in ends)
        if column and column.kind == "text":
            return f"are shorter or longer than the usual {low} to {high} characters"
        return f"lie outside the usual range of {low} to {high}"


def _as_written(value: float, column: Column | None) -> str:
    if column and column.origin:
        return dates.as_iso(dates.from_iso(column.origin) + value)[:10]
    return f"{column.offset + value:.12g}" if column and column.offset else f"{value:.4g}"
