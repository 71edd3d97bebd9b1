"""The user's own arrays: an `.npz` file with `x`, `y` and optionally `x_test`, `y_test`."""

import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from pbb_cli.arrays import Array
from pbb_cli.data.dataset import Caveats, Dataset, RawExamples, is_blurred
from pbb_cli.data.labels import MAX_TARGET
from pbb_cli.errors import InputError, Notice, blaming, say
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.datasets import ArraysConfig

MAX_BYTES = 16 << 30
_VALUES_FOR_ROUNDING, _MOST_ROUNDING = 1 << 22, 0.01
_MOST_CHANNELS = 4


def load(config: ArraysConfig, progress: Progress) -> Dataset:
    if config.path is None:
        raise InputError(say("dataset=arrays needs {dataset.path=FILE.npz}."))
    path = Path(config.path)
    with blaming(path):
        return from_arrays(_read(path, ("x", "y"), optional=("x_test", "y_test")), config)


def from_arrays(arrays: dict[str, Array], config: ArraysConfig) -> Dataset:
    train = _examples(arrays, "x", "y", config)
    caveats = Caveats(warnings=_warn_of_rounding(arrays["x"]))
    if not {"x_test", "y_test"} & arrays.keys():
        return Dataset(train, None, caveats=caveats)
    test = _examples(arrays, "x_test", "y_test", config)
    if test.inputs.shape[1:] != train.inputs.shape[1:]:
        raise InputError("the examples in x and x_test differ in shape. Give them one shape.")
    return Dataset(train, test, caveats=caveats)


def _warn_of_rounding(x: Array) -> tuple[Notice, ...]:
    if x.ndim > 2 or np.can_cast(x.dtype, np.float32):
        return ()
    sample = x.reshape(len(x), -1)[:: 1 + x.size // _VALUES_FOR_ROUNDING].astype(np.float64)
    if not len(blurred := np.flatnonzero(is_blurred(sample, share=_MOST_ROUNDING))):
        return ()
    text = (
        f"The values in column {blurred[0] + 1} of x are too large and too close for float32 to tell apart. Subtract "
        "a round number near them, from new inputs too."
    )
    return (Notice("float32_blurs", text),)


def read_inputs(path: Path) -> Array:
    """Return an `.npy` file's array, or the `x` of an `.npz` file."""
    if path.suffix.lower() != ".npy":
        return _read(path, ("x",))["x"]
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, TokenError):
        raise InputError("it is truncated, or holds Python objects. Write numbers with numpy.save.") from None


def _read(path: Path, needed: tuple[str, ...], optional: tuple[str, ...] = ()) -> dict[str, Array]:
    advice = "Write it with numpy.savez(path, x=x, y=y)."
    try:
        with zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as file:
            stored = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            if not all(key in stored for key in needed):
                raise InputError(
                    f"it needs arrays {' and '.join(needed)}, and has {', '.join(stored) or 'none'}. {advice}"
                )
            keys = [key for key in (*needed, *optional) if key in stored]
            if sum(_unpacked_size(archive, key) for key in keys) > MAX_BYTES:
                raise InputError(f"it unpacks to more than the limit of {MAX_BYTES >> 30} GiB. Use a subset.")
            return {key: file[key] for key in keys}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TokenError, RuntimeError) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                "it holds Python objects, which could run code. Save x.astype(float) and y.astype(str)."
            ) from None
        raise InputError(f"it is truncated, or not an .npz file. {advice}") from None
    except OSError as error:
        raise InputError(f"{error.strerror}.", say("Check {dataset.path}.")) from None


def _unpacked_size(archive: zipfile.ZipFile, key: str) -> int:
    """Return the bytes that an array's header declares, which NumPy allocates before it reads any."""
    with archive.open(f"{key}.npy") as member:
        if np.lib.format.read_magic(member) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(member)
    return abs(math.prod(shape)) * dtype.itemsize


def _examples(arrays: dict[str, Array], x: str, y: str, config: ArraysConfig) -> RawExamples:
    if x not in arrays or y not in arrays:
        raise InputError(f"it has only one of {x} and {y}. Save both or neither.")
    inputs = as_inputs(arrays[x], x, config.channels)
    labels = _labels(arrays[y], y, are_numbers=config.regression)
    if len(inputs) != len(labels):
        raise InputError(f"{x} has {len(inputs)} examples and {y} has {len(labels)}. Give each a label.")
    return RawExamples(inputs, labels)


def as_inputs(array: Array, key: str, channels: str) -> Array:
    if array.dtype.kind not in "buif" or not 1 <= array.ndim <= 4 or not array.size:
        raise InputError(
            f"{key} is {array.dtype} of shape {array.shape}. It must hold numbers: rows of features, or images."
        )
    if array.dtype != np.uint8:
        with np.errstate(over="ignore"):
            array = array.astype(np.float32, copy=False)
        finite = np.isfinite(array).reshape(len(array), -1).all(axis=1)
        if not finite.all():
            raise InputError(f"{key}[{finite.argmin()}] has a missing or infinite value. Fill it in.")
    if array.ndim in (1, 3):
        return array[:, None]
    if array.ndim == 4 and channels == "auto":
        first, last = (size <= _MOST_CHANNELS for size in (array.shape[1], array.shape[3]))
        if first == last:
            raise InputError(
                f"the channel axis of {key}, of shape {array.shape}, is unclear.",
                say("Set {dataset.channels=first} or {dataset.channels=last}."),
            )
        channels = "first" if first else "last"
    return array.transpose(0, 3, 1, 2) if array.ndim == 4 and channels == "last" else array


def _labels(array: Array, key: str, *, are_numbers: bool) -> Array:
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{key} has shape {array.shape}. Give one label for each example (one-hot: argmax).")
    if are_numbers:
        if array.dtype.kind not in "buif" or not (np.abs(array.astype(np.float64)) <= MAX_TARGET).all():
            raise InputError(f"{key} must hold numbers within ±{MAX_TARGET:g}, with none missing.")
        return array.astype(np.float64)
    if array.dtype.kind == "S":
        return np.char.decode(array, "utf-8", "backslashreplace")
    if array.dtype.kind == "U":
        return array
    if array.dtype.kind not in "buif" or not (np.isfinite(array).all() and (array % 1 == 0).all()):
        raise InputError(
            f"{key} has missing or fractional values. Labels must be integers or text.",
            say("To predict a number, set {dataset.regression=true}."),
        )
    if not (np.abs(array.astype(np.float64)) < 2.0**63).all():
        raise InputError(f"{key} has values too large for labels. Save {key}.astype(str).")
    return array.astype(np.int64)
