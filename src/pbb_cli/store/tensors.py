"""A safetensors file of named tensors, with a JSON note in its header."""

import json
from pathlib import Path

import safetensors

from pbb_cli.errors import InputError
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.runtime.monitor import State


def write_state(path: Path, state: State) -> None:
    import safetensors.torch  # and so torch, which a run that stores no tensors does without

    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state.tensors.items()}
    # A lone element counts as contiguous even where it is one of many views of a single number.
    tensors |= {name: tensor.clone() for name, tensor in tensors.items() if tensor.numel() == 1}
    # One key only: safetensors writes several in a random order, which would change the file's hash.
    write_atomically(path, safetensors.torch.save(tensors, metadata={"pbb": json.dumps(state.values)}))


def read_state(path: Path, *, remedy: str) -> State:
    """Return the tensors and their note. The tensors are on the CPU, whichever device wrote them."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            return State(tensors, dict(json.loads(file.metadata()["pbb"])))
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is missing or damaged. {remedy}") from None
