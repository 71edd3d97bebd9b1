"""What a run takes from an earlier one: its weights, and the fingerprints of every example that it was trained on."""

import io
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.errors import InputError
from pbb_cli.runtime.atomic import PARTIAL_FILES, write_atomically
from pbb_cli.settings.methods import ResumableConfig
from pbb_cli.settings.schema import Config, PriorConfig
from pbb_cli.settings.validate import to_plain, validate
from pbb_cli.sorting import sorted_distinct
from pbb_cli.store.collection import finished_run
from pbb_cli.store.moved_data import DATA_FILES, PATHS, file_name, follow, is_path
from pbb_cli.store.result import Result
from pbb_cli.store.run_folder import CONFIG, RESULT, RunFolder, Source, sha256_of
from pbb_cli.store.tensors import read_note


def unchecked_fingerprints(folder: RunFolder) -> NDArray[Any]:
    try:
        return np.load(folder.fingerprints, allow_pickle=False).astype("<u8", casting="equiv")
    except (OSError, ValueError, EOFError, TypeError):
        raise InputError(f"{folder.fingerprints} is missing or damaged. Restore it from a copy.") from None


def read_fingerprints(folder: RunFolder, sha256: str | None) -> NDArray[Any]:
    prints = unchecked_fingerprints(folder)
    if sha256_of(folder.fingerprints) != sha256:
        raise InputError(f"{folder.fingerprints} is not the file that the run wrote. Restore it from a copy.")
    return prints


def add_fingerprints(folder: RunFolder, prints: NDArray[Any]) -> str:
    """Add to the run's file of fingerprints, and return its hash."""
    content = io.BytesIO()
    earlier = unchecked_fingerprints(folder) if folder.fingerprints.exists() else prints[:0]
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


def copy_reference(source: RunFolder, folder: RunFolder) -> None:
    """Give a new run its copy of the certified run that it is compared with. The result comes last."""
    folder.reference.path.mkdir()
    for file in (source.weights, source.fingerprints, source.path / CONFIG, source.path / RESULT):
        if file.exists():
            write_atomically(folder.reference.path / file.name, file.read_bytes())


def read_reference(folder: RunFolder, own: Config, train_sha256: str | None) -> tuple[Result, Config]:
    """Return the result of a run's reference, and its config with today's paths.

    It takes the run's own path for the same training data, and for any file of the same name. Other data is looked for
    beside the run's own.
    """
    reference = folder.reference
    if not reference.finished or (result := reference.read_result()).weights_sha256 != own.certify.reference:
        raise InputError(
            f"{reference.path} is not the run that this one is compared with. Restore it from a copy, or give the "
            "first `pbb certify` command again."
        )
    reference.require_weights()
    values, known = to_plain(reference.read_config()), to_plain(own)
    for section, key in PATHS:
        if is_path(key, stored := values[section].get(key)):
            at_hand = known[section].get(key) or ""
            is_same_data = (section, key) == ("dataset", "path") and result.data.train_sha256 == train_sha256
            if at_hand and (is_same_data or file_name(at_hand) == file_name(stored)):
                values[section][key] = at_hand
            elif section == "dataset" and key in DATA_FILES:
                values[section][key] = follow(stored, Path(own.dataset.path or folder.path))
    values["dataset"]["root"] = (
        None if values["dataset"]["path"] else own.dataset.root or values["dataset"]["root"]
    )
    return result, validate(
        values | {"device": "cpu" if "cpu" in (values["device"], own.device) else own.device}
    )


def _latest_weights(folder: RunFolder) -> Path:
    return folder.weights if folder.weights.exists() else folder.checkpoints / "posterior.safetensors"


def checkpointed_epochs(folder: RunFolder) -> int:
    """Return how many epochs of a posterior an unfinished run has, of a kind that can be certified as it is."""
    checkpoint = folder.checkpoints / "posterior.safetensors"
    if not (checkpoint.exists() and isinstance(folder.read_config().method, ResumableConfig)):
        return 0
    return len(read_note(checkpoint, remedy="Delete it, and resume to redo that stage.").get("history", ()))


def source_of(folder: RunFolder, *, trains_on: bool = False) -> Source:
    sha256 = folder.read_result().weights_sha256 if folder.finished else sha256_of(_latest_weights(folder))
    return Source(str(folder.path.absolute()), sha256, trains_on)


def fetch_weights(folder: RunFolder) -> None:
    """Copy in what the folder lacks of the run that it certifies or trains on."""
    if folder.weights.exists() or folder.earlier.launched or (wanted := folder.read_source()) is None:
        return
    source = RunFolder(Path(follow(wanted.folder, folder.path) or wanted.folder))
    if source.finished and (result := source.read_result()).weights_sha256 == wanted.weights_sha256:
        if result.is_assessment:  # which has no weights. The pipeline checks that its table is the same.
            return
        source.require_weights()
        add_fingerprints(folder, read_fingerprints(source, result.fingerprints_sha256))
        if not wanted.trains_on:
            folder.write_history(source.read_history())
            write_atomically(folder.weights, source.weights.read_bytes())
            return
    if not (source.launched and _copy_of_run(source, folder.earlier, wanted.weights_sha256)):
        raise InputError(
            f"{folder.path} was to take the weights of {wanted.folder}, which are no longer there. "
            "Put that run back, or give the first command again."
        )


def _copy_of_run(source: RunFolder, copy: RunFolder, sha256: str) -> bool:
    """Copy a run's weights or checkpoints, and return whether they have this hash. The run may be under way."""
    shutil.rmtree(copy.path, ignore_errors=True)
    copy.path.mkdir()
    files = [source.history, source.fingerprints, source.weights]
    folders = [] if source.weights.exists() else [source.checkpoints, source.earlier.path]
    for file in filter(Path.exists, files):
        shutil.copyfile(file, copy.path / file.name)
    for path in filter(Path.exists, folders):
        shutil.copytree(path, copy.path / path.name, ignore=shutil.ignore_patterns(PARTIAL_FILES))
    if not (_latest_weights(copy).exists() and sha256_of(_latest_weights(copy)) == sha256):
        return False
    # The config comes last, so that its presence means "complete".
    copy.write_config(source.read_settings(), None if copy.weights.exists() else source.read_source())
    return True
