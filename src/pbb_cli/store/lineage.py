"""What a run takes from an earlier one: its weights, and the fingerprints of every example that it was trained on."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.errors import InputError
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.settings.schema import PriorConfig
from pbb_cli.sorting import sorted_distinct
from pbb_cli.store.collection import finished_run
from pbb_cli.store.moved_data import follow
from pbb_cli.store.run_folder import RunFolder, sha256_of


def _read(folder: RunFolder) -> NDArray[Any]:
    try:
        return np.load(folder.fingerprints, allow_pickle=False).astype("<u8", casting="equiv")
    except (OSError, ValueError, EOFError, TypeError):
        raise InputError(f"{folder.fingerprints} is missing or damaged. Restore it from a copy.") from None


def read_fingerprints(folder: RunFolder, sha256: str | None) -> NDArray[Any]:
    prints = _read(folder)
    if sha256_of(folder.fingerprints) != sha256:
        raise InputError(f"{folder.fingerprints} is not the file that the run wrote. Restore it from a copy.")
    return prints


def add_fingerprints(folder: RunFolder, prints: NDArray[Any]) -> str:
    """Add to the run's file of fingerprints, and return its hash."""
    content = io.BytesIO()
    earlier = _read(folder) if folder.fingerprints.exists() else prints[:0]
    np.save(content, sorted_distinct(np.append(prints, earlier)).astype("<u8"))
    write_atomically(folder.fingerprints, content.getvalue())
    return sha256_of(folder.fingerprints)


def earlier_run(prior: PriorConfig) -> RunFolder:
    """Return the run that `prior=from_run` names."""
    if prior.path is None:
        raise InputError("prior=from_run needs prior.path=RUN.")
    if prior.sigma == "auto":
        raise InputError("prior=from_run takes its scales from the run. Remove prior.sigma=auto.")
    folder = finished_run(Path(prior.path))
    folder.require_weights()
    return folder


def fetch_weights(folder: RunFolder) -> None:
    """Copy in the weights that a `pbb certify` is to certify, if they are missing. They come after their companions."""
    if folder.weights.exists() or (wanted := folder.read_source()) is None:
        return
    source = RunFolder(Path(follow(wanted.folder, folder.path) or wanted.folder))
    if not source.finished or (result := source.read_result()).weights_sha256 != wanted.weights_sha256:
        raise InputError(
            f"{folder.path} was to certify the weights of {wanted.folder}, which are no longer there. "
            "Put that run back, or run `pbb certify` on it again."
        )
    if result.is_assessment:  # which has none. The pipeline checks that its table is the same.
        return
    source.require_weights()
    folder.write_history(source.read_history())
    add_fingerprints(folder, read_fingerprints(source, result.fingerprints_sha256))
    write_atomically(folder.weights, source.weights.read_bytes())
