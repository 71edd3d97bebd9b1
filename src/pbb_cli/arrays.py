"""Operations on NumPy arrays and on tensors alike, so that what counts decisions is written once.

A network's examples are tensors, which stay on their device. Those of an assessment or of `method=auto` are NumPy
arrays, since importing torch takes seconds. The functions here cover what the two libraries spell differently.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray

    Array: TypeAlias = NDArray[Any]
else:
    Array = Any  # so that `pbb --help` need not import NumPy

# The type checker holds the code to what tensors allow, and the tests of assessments hold it to what NumPy does.
AnyArray: TypeAlias = "torch.Tensor | Any"
Device: TypeAlias = "torch.device | Any"  # None stands for NumPy


def is_tensor(array: AnyArray) -> bool:
    """Return whether this is a tensor, which it can only be once torch has been imported."""
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def library_of(array: AnyArray) -> ModuleType:
    """Return torch or numpy, for the functions that both have, such as `where` and `isfinite`."""
    return sys.modules["torch" if is_tensor(array) else "numpy"]


def device_of(array: AnyArray) -> Device:
    return array.device if is_tensor(array) else None


def on_device(array: AnyArray, device: Device) -> AnyArray:
    """Return the values as a tensor on the device or, with no device, as they are."""
    return array if device is None else sys.modules["torch"].as_tensor(array, device=device)


def as_numpy(array: Any) -> Array:
    return array.cpu().numpy() if is_tensor(array) else array


def through_numpy(function: Callable[[Any], Any]) -> Callable[[AnyArray], AnyArray]:
    """Return a function of NumPy arrays as one that takes a tensor too, and then gives a tensor on its device."""
    return lambda array: on_device(function(as_numpy(array)), device_of(array))


def as_type(array: Any, name: Literal["float64", "int64"]) -> AnyArray:
    dtype = getattr(library_of(array), name)
    return array.to(dtype) if is_tensor(array) else array.astype(dtype, copy=False)


def holds_floats(array: Any) -> bool:
    return array.is_floating_point() if is_tensor(array) else array.dtype.kind == "f"


def repeated(values: Any, times: AnyArray, total: int) -> AnyArray:
    """Return each value so many times in a row. A GPU that is told their `total` need not be waited for."""
    return values.repeat_interleave(times, output_size=total) if is_tensor(values) else values.repeat(times)


def sums_by(keys: AnyArray, values: AnyArray, count: int) -> AnyArray:
    """Return the sum of the values that have each key, from 0 to `count` − 1."""
    if is_tensor(values):  # torch's `bincount` with weights has no repeatable GPU kernel
        return values.new_zeros(count).index_add_(0, keys, values)
    return library_of(values).bincount(keys, values, count)
