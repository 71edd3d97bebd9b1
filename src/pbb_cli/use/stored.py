"""A finished run, opened for use."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath

from pbb_cli.config.amend import amend
from pbb_cli.config.schema import WHEREABOUTS, Config
from pbb_cli.config.validate import flatten
from pbb_cli.errors import InputError
from pbb_cli.store.result import Result
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.sweep_folder import SweepFolder
from pbb_cli.user_code import require_consent


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    config: Config  # with today's paths and device
    result: Result

    def changed_settings(self) -> Iterator[str]:
        launched, stored = (
            flatten(asdict(config))
            for config in (self.folder.read_launched_config(), self.folder.read_config())
        )
        for key, value in stored.items():
            if key not in WHEREABOUTS and value != launched[key]:
                yield f"The result has {key}={value}, but the run was launched with {launched[key]}."

    def require_weights(self) -> None:
        if self.folder.weights_sha256() != self.result.weights_sha256:
            raise InputError(
                f"{self.folder.weights} is not the file that the run wrote. Restore it, or train again."
            )


def open_run(path: Path, overrides: Sequence[str] = (), *, allow_code: bool) -> StoredRun:
    """`overrides` may say where the data is now, and which device to use."""
    if SweepFolder(path).exists:
        raise InputError(f"{path} is a sweep. Name one of its jobs, such as {path / '0'}.")
    folder = RunFolder(path)
    config = folder.read_config()
    if not folder.finished:
        raise InputError(f"{path} is unfinished. Finish it with `pbb resume` first.")
    require_consent([folder.read_settings()], path, allowed=allow_code)
    dataset = config.dataset
    dataset = replace(dataset, path=_follow(dataset.path, path), test_path=_follow(dataset.test_path, path))
    # The root then holds only decoded images, and those of a folder's author are not to be trusted.
    if dataset.path:
        dataset = replace(dataset, root=None)
    config = replace(config, device="cpu" if config.device == "cpu" else "auto", dataset=dataset)
    return StoredRun(folder, amend(config, overrides, allowed=WHEREABOUTS)[0], folder.read_result())


def _follow(stored: str | None, folder: Path) -> str | None:
    """Data that has moved is looked for in and beside the run folder, and here. Its hash is checked later."""
    if stored is None:
        return None
    name = PurePosixPath(stored.replace("\\", "/")).name
    places = (Path(stored), folder / name, folder.absolute().parent / name, Path(name))
    return next((str(place.absolute()) for place in places if os.path.exists(place)), stored)  # noqa: PTH110
