"""A safetensors file of named tensors, with a JSON note in its header."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from pbb_cli.arrays import is_tensor
from pbb_cli.errors import InputError
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.runtime.monitor import State


def write_state(path: Path, state: State) -> None:
    # One key only: safetensors writes several in a random order, which would change the file's hash.
    metadata = {"pbb": json.dumps(state.values)}
    if any(map(is_tensor, state.tensors.values())):
        from safetensors.torch import save  # and so torch, which a state of NumPy arrays does without

        tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state.tensors.items()}
        # A lone element counts as contiguous even where it is one of many views of a single number.
        tensors |= {name: tensor.clone() for name, tensor in tensors.items() if tensor.numel() == 1}
        write_atomically(path, save(tensors, metadata))
    else:
        arrays = {name: np.asarray(array, order="C") for name, array in state.tensors.items()}
        write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read_note(path: Path, *, remedy: str) -> dict[str, Any]:
    with _opened(path, "np", remedy) as file:
        return dict(json.loads(file.metadata()["pbb"]))


def read_state(path: Path, *, remedy: str, as_arrays: bool = False) -> State:
    """Return the note, and the tensors on the CPU or as NumPy arrays. A file with none is read without torch."""
    with _opened(path, "np", remedy) as file:
        names = file.keys()
        tensors = {name: file.get_tensor(name) for name in names if as_arrays}
    if names and not as_arrays:
        with _opened(path, "pt", remedy) as file:
            tensors = {name: file.get_tensor(name).clone() for name in names}
    return State(tensors, read_note(path, remedy=remedy))


@contextmanager
def _opened(path: Path, framework: str, remedy: str) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework=framework) as file:
            yield file
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is missing or damaged. {remedy}") from None
