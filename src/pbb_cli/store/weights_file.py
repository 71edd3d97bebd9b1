"""A run's weights file: its tensors, its header, and the seed of the draws that certify it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from pydantic import ValidationError

from pbb_cli.arrays import AnyArray, as_numpy, library_of
from pbb_cli.data.schema import DataSchema
from pbb_cli.errors import InputError
from pbb_cli.runtime.monitor import Epoch, State
from pbb_cli.settings.validate import adapter_for
from pbb_cli.store.tensors import read_note, read_state, write_state

_REMEDY = "Restore it from a copy, or train again."


@dataclass(frozen=True)
class WeightsHeader:
    """What the weights file says of itself, under its hash."""

    # The first three bind the weights to their run.
    split_sha256: str = ""
    form: DataSchema = field(default_factory=lambda: DataSchema((), ()))
    seed: int = -1
    sigma: float = 0.0  # the prior's scale, as it was before the bound set was touched
    log_union: float = 0.0
    kappa: float = 0.0  # if the posterior is the centre of a hyper-posterior, that one's deviation
    signature: tuple[float, ...] = ()  # of the prior's mean, on made-up inputs
    has_own_noise: bool = False  # without it, the draws follow from `seed` alone
    trained_with: dict[str, str | int] = field(default_factory=dict)
    trained_for: str = ""  # the certificate that training aimed at. `pbb certify` may ask for another.
    prior_units: int = 0  # the size of the prior set, if the method grew it
    remarks: tuple[str, ...] = ()  # on what the method chose, for its `Description`
    prior_remarks: tuple[str, ...] = ()  # those on the prior, which a longer run takes over
    epochs: str = ""  # what tables show for `train.epochs`, if the posterior was stopped or trained on
    borrowed: tuple[str, ...] = ()  # the tensors that are left out, since they are a pretrained network's own
    borrowed_sha256: str = ""


@dataclass(frozen=True)
class Artifact:
    """All that a method keeps of its training: tensors and JSON, and never a pickle.

    A tensor that the bound set may shape freely has a name that starts with `posterior.`.
    """

    tensors: dict[str, AnyArray]
    history: Sequence[Epoch] = ()  # it goes into a file of its own
    header: WeightsHeader = field(default_factory=WeightsHeader)


def write_weights_file(path: Path, artifact: Artifact) -> None:
    write_state(path, State(artifact.tensors, asdict(replace(artifact.header, has_own_noise=True))))


def read_header(path: Path) -> WeightsHeader:
    """Return the header, without reading the tensors."""
    try:
        return adapter_for(WeightsHeader).validate_python(read_note(path, remedy=_REMEDY))
    except ValidationError:
        raise InputError(f"{path} is damaged. {_REMEDY}") from None


def read_weights_file(path: Path, *, as_arrays: bool = False) -> Artifact:
    return Artifact(read_state(path, remedy=_REMEDY, as_arrays=as_arrays).tensors, header=read_header(path))


def noise_seed(stored: Artifact) -> int:
    """Return the seed of the draws that certify or export these weights (V7).

    It is a hash of the finished weights, so nothing that shaped them can have known the noise. The run's seed alone
    would not do: a network that is exported and then trained further holds that noise.
    """
    if not stored.header.has_own_noise:
        return stored.header.seed
    digest = hashlib.sha256(str(stored.header.seed).encode())
    for name, tensor in sorted(stored.tensors.items()):
        digest.update(name.encode())
        digest.update(as_numpy(tensor.reshape(-1).view(library_of(tensor).uint8)).data)
    return int.from_bytes(digest.digest(), "little")
