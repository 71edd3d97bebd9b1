"""Counts the examples that repeat another. Copies make a certificate look better than it is."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.data.dataset import Encoded
from pbb_cli.errors import override

_VALUES_AT_ONCE = 1 << 22
_ODD = np.uint64(0x9E3779B97F4A7C15)


def fingerprints(*arrays: NDArray[Any]) -> NDArray[np.uint64]:
    """64 bits for each row of the arrays, taken side by side."""
    total = np.zeros(len(arrays[0]), dtype=np.uint64)
    for array in arrays:
        rows = np.ascontiguousarray(array).reshape(len(array), -1).view(np.uint8)
        digests = b"".join(hashlib.blake2b(row.data, digest_size=8).digest() for row in rows)
        total = total * _ODD + np.frombuffer(digests, dtype="<u8")
    return total


def fingerprints_of_inputs(inputs: NDArray[Any]) -> NDArray[np.uint64]:
    """Of the values, whichever type holds them."""
    step = max(1, _VALUES_AT_ONCE // max(1, int(np.prod(inputs.shape[1:]))))
    starts = range(0, len(inputs), step)
    return np.concatenate(
        [fingerprints(inputs[start : start + step].astype("<f4") + np.float32(0)) for start in starts]
    )


def count_repeats(prints: NDArray[np.uint64], units: NDArray[Any]) -> int:
    """Between units. Where a bound counts only the units, repeats within one do no harm."""
    return len(np.unique(prints * _ODD + units.astype(np.uint64))) - len(np.unique(prints))


def _copies_within(prints: NDArray[np.uint64], units: NDArray[Any]) -> int:
    return len(prints) - len(np.unique(prints * _ODD + units.astype(np.uint64)))


def warn_of_repeats_within_tasks(encoded: Encoded, prints: NDArray[Any], tasks: NDArray[Any]) -> list[str]:
    """A meta-bound counts each task's rows as well as the tasks (V4). A case may be logged again with any label."""
    warnings = [
        f"Column {name} looks like an id, and its values repeat within a task. If rows that share one are related, "
        "the meta-bound is too low: keep one row for each."
        for name, codes in encoded.ids.items()
        if _copies_within(codes[codes >= 0].astype(np.uint64), tasks[codes >= 0])
    ]
    if copies := _copies_within(fingerprints(prints, *encoded.identities), tasks):
        warnings.append(
            f"{copies:,} of {len(prints):,} rows repeat the inputs of another row of their own task. Equal values "
            "by chance do no harm, but copies make the meta-bound too low: keep one row for each case."
        )
    return warnings


def warn_of_repeated_ids(ids: Mapping[str, NDArray[Any]], units: NDArray[Any]) -> list[str]:
    return [
        f"Column {name} looks like an id, and its values repeat. If rows that share one are related, the "
        f"certificate is too low: set {override('dataset.group', name)}."
        for name, codes in ids.items()
        if count_repeats(codes[codes >= 0].astype(np.uint64), units[codes >= 0])
    ]


def warn_of_repeats(
    encoded: Encoded, prints: NDArray[Any], labels: NDArray[Any], units: NDArray[Any], *, can_group: bool
) -> list[str]:
    warnings = warn_of_repeated_ids(encoded.ids, units)
    if repeats := count_repeats(prints + _ODD * fingerprints(labels, *encoded.identities), units):
        remedy = "remove them, or give them one id and set dataset.group" if can_group else "remove them"
        warnings.append(
            f"{repeats:,} of {len(labels):,} examples repeat another exactly. Equal values by chance do no harm, but "
            f"copies make the certificate too low: {remedy}."
        )
    return warnings
