"""The folder of a `pbb certify`, which starts from another run's weights and must never train its own."""

from pathlib import Path

from pbb_cli.errors import InputError
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.store.lineage import add_fingerprints, read_fingerprints
from pbb_cli.store.moved_data import follow
from pbb_cli.store.run_folder import RunFolder


def fetch_weights(folder: RunFolder) -> None:
    """Does nothing for a run that trains, or that has them already. They come last, after what goes with them."""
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
