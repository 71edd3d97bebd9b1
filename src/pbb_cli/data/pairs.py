"""Reads the (x, y) pairs of a torch `Dataset`, or of any other sequence or iterable, into two arrays."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch.utils.data import DataLoader, IterableDataset

from pbb_cli.arrays import Array
from pbb_cli.data.sources.arrays import MAX_BYTES
from pbb_cli.errors import InputError, as_pbb_error
from pbb_cli.runtime.monitor import Progress
from pbb_cli.standalone import is_deep, pixels_of
from pbb_cli.user_code import cause_of

# A data set that has no length is taken to be endless beyond either of these.
MOST_UNSIZED_EXAMPLES, MOST_UNSIZED_BYTES = 1_000_000, 1 << 30
_SAMPLE_SIZE, _SAMPLE_BYTES = 100, 256 << 20
_EXAMPLES_PER_STEP = 64  # of the progress bar


@dataclass(frozen=True)
class Pairs:
    x: Array
    y: Array
    are_pixels: bool  # whether x holds PIL images of 8 bits, with their channels last

    @property
    def form(self) -> tuple[object, ...]:
        return self.x.shape[1:], self.x.dtype == np.uint8, self.are_pixels

    def has_values_of(self, other: "Pairs") -> bool:
        return (self.x.tobytes(), self.y.tobytes()) == (other.x.tobytes(), other.y.tobytes())


def read_sample(source: Any) -> Pairs:
    """Return a few examples, which are the same at each call. They are spread over the set, if it has an index."""
    length = _length(source) or 0
    positions = np.linspace(0, length - 1, min(length, _SAMPLE_SIZE)).round().astype(int).tolist()
    return _stack(itertools.islice(_numbered(source, positions), _SAMPLE_SIZE), enough_bytes=_SAMPLE_BYTES)


def read_all(source: Any, bytes_each: int, description: str, progress: Progress) -> Pairs:
    """Return every example. `bytes_each` is the size of one x, by which the limits are known beforehand."""
    if (most := _length(source)) is not None:
        excess = f"it gives more examples than its length of {most:,}. Correct its __len__."
        if most * bytes_each > MAX_BYTES:
            raise InputError(
                f"its {most:,} examples take {most * bytes_each / 2**30:,.1f} GiB, and the limit is "
                f"{MAX_BYTES >> 30} GiB. Use a Subset, or smaller images of type uint8."
            )
    else:
        most = min(MOST_UNSIZED_EXAMPLES, MOST_UNSIZED_BYTES // max(1, bytes_each))
        excess = (
            f"it has not ended after {most:,} examples. Without a length, the limits are {MOST_UNSIZED_EXAMPLES:,} "
            f"examples and {MOST_UNSIZED_BYTES >> 30} GiB. Make it end, and give it a __len__ if it is larger."
        )

    def counted() -> Iterator[tuple[int, Any]]:
        for index, example in _numbered(source, range(most)):
            if index == most:
                raise InputError(excess)
            if not index % _EXAMPLES_PER_STEP:
                show(index / most)
            yield index, example

    with progress.task(description) as show:
        return _stack(counted())


def require_readable(source: Any) -> None:
    if isinstance(source, DataLoader):
        raise InputError("it gives a DataLoader. Return its dataset.")
    if isinstance(source, Iterator) and not isinstance(source, IterableDataset):
        raise InputError(
            "it gives an iterator, which can be read only once. Return a list, or a torch Dataset."
        )
    if not (isinstance(source, Iterable) or hasattr(source, "__getitem__")) or isinstance(source, str | dict):
        raise InputError(
            f"it gives a value {_described(source)}. Return a torch Dataset, or a (train, test) pair."
        )


def _length(source: Any) -> int | None:
    try:
        return len(source)
    except (TypeError, NotImplementedError):  # as a chain of streams raises, though it has a __len__
        return None
    except Exception as error:
        raise InputError(f"it fails to give its length ({cause_of(error)}).") from None


def _numbered(source: Any, positions: Iterable[int]) -> Iterator[tuple[int, Any]]:
    """Yield the examples at these positions or, if the set has no index or no length, all of them."""
    index, is_stream = 0, isinstance(source, IterableDataset) or _length(source) is None
    try:
        if is_stream or not hasattr(source, "__getitem__"):
            for example in source:
                yield index, example
                index += 1
        else:
            for index in positions:
                yield index, source[index]
    except (Exception, SystemExit) as error:
        if as_pbb_error(error) and not isinstance(error, OSError):
            raise
        raise InputError(f"it fails to give example {index} ({cause_of(error)}).") from None


def _stack(examples: Iterable[tuple[int, Any]], enough_bytes: float = math.inf) -> Pairs:
    """Return the examples as arrays. Each x is copied as it comes, since a data set may reuse one buffer."""
    content, labels, first = bytearray(), list[Any](), None
    for index, example in examples:
        if not (isinstance(example, tuple | list) and len(example) == 2):
            raise InputError(f"example {index} is {_described(example)}. Make each a pair (x, y).")
        values, label = _input(example[0], index), _label(example[1], index)
        form = (values.shape, values.dtype, isinstance(label, str))
        if first is None:
            first, are_pixels = form, isinstance(example[0], Image) and values.dtype == np.uint8
        elif form != first:
            raise _unlike_the_first(index, form, first)
        content += values.tobytes()
        labels.append(label)
        if len(content) > enough_bytes:
            break
    if first is None:
        raise InputError("it gives no examples.")
    return Pairs(
        np.frombuffer(content, first[1]).reshape(len(labels), *first[0]), np.array(labels), are_pixels
    )


def _input(x: Any, index: int) -> Array:
    """Return bytes as they are, and other images as float32. Features keep all their digits for now."""
    if isinstance(x, Image):
        try:
            x.load()
        except (OSError, ValueError) as error:
            raise InputError(f"the image of example {index} cannot be read ({cause_of(error)}).") from None
        if x.mode in ("L", "RGB"):
            return np.frombuffer(x.tobytes(), np.uint8).reshape(x.height, x.width, -1)
        if not is_deep(x):  # it is read as `pbb predict` would read its file
            channels = 1 if x.mode in ("1", "LA") else 3
            return pixels_of(x.copy(), (channels, x.height, x.width), None).transpose(1, 2, 0)
    try:
        if isinstance(x, torch.Tensor):
            x = (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)
        values = np.asarray(x)
    except (TypeError, ValueError, RuntimeError):
        values = np.array(None)
    if values.dtype.kind not in "buif":
        raise InputError(
            f"x of example {index} is {_described(x)}. Give a PIL image, or one dense tensor or array of numbers."
        )
    if values.dtype in (np.uint8, np.float32):
        return values
    return values.astype(np.float32 if values.ndim > 1 else np.float64)


def _label(y: Any, index: int) -> int | float | str:
    if isinstance(y, torch.Tensor | np.ndarray | np.generic) and math.prod(y.shape) == 1:
        y = y.item()
    if not isinstance(y, int | float | str):
        raise InputError(
            f"y of example {index} is {_described(y)}. Give one number or text (one-hot: argmax)."
        )
    return y


def _described(value: Any) -> str:
    kind = f"of type {type(value).__name__}"
    if isinstance(value, torch.Tensor | np.ndarray):
        return f"{kind} and shape {tuple(value.shape)}"
    return f"{kind} and length {len(value)}" if isinstance(value, tuple | list) else kind


def _unlike_the_first(index: int, form: tuple[Any, ...], first: tuple[Any, ...]) -> InputError:
    if form[0] != first[0]:
        return InputError(
            f"x has the shape {first[0]} in example 0, and {form[0]} in example {index}. Give all one shape, as "
            "transforms.Resize((64, 64)) and convert('RGB') do for images."
        )
    if form[1] != first[1]:
        return InputError(f"x has one type of number in example 0, and another in example {index}. Use one.")
    return InputError(
        f"y is text in only one of the examples 0 and {index}. Make all labels text, or all numbers."
    )
