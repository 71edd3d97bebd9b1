"""Reads CIFAR-10's Python batches. They are pickles, but this reader can build byte arrays and nothing else."""

import io
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray


class _Recorded:
    """Stands in for a NumPy array or dtype. It only remembers its arguments, so NumPy never sees them."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return type("Recorded", (_Recorded,), {})  # a new class, which the file cannot use to alter ours
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, encoding: str.encode(text, "latin-1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not an array")


def _byte_array(recorded: _Recorded) -> NDArray[np.uint8]:
    if recorded.state is None:
        buffer, dtype, shape, order = recorded.arguments[:4]
    else:
        _, shape, dtype, fortran, buffer = recorded.state
        order = "F" if fortran else "C"
    if dtype.arguments[0] not in ("u1", b"u1"):
        raise ValueError("it holds an array that is not made of bytes")
    return np.frombuffer(buffer, np.uint8).reshape(shape, order=order)


def load_batch(content: bytes) -> dict[str, Any]:
    """The pickled dictionary, with text keys. Raises ValueError for anything else."""
    try:
        batch = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        return {
            key.decode() if isinstance(key, bytes) else key: (
                _byte_array(value) if isinstance(value, _Recorded) else value
            )
            for key, value in batch.items()
        }
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(str(error) or "it is not a pickled batch") from None
