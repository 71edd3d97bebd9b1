"""Finds data that has moved with its run, and takes its folders out of the settings that travel."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from pbb_cli.settings.keys import FILE_KEYS
from pbb_cli.settings.schema import TEST_INPUTS
from pbb_cli.store.sweep_folder import SweepFolder

DATA_FILES = ("path", "test_path")  # keys of the section `dataset`
PATHS = [key.split(".") for key in FILE_KEYS]
# A path that is not below here, alone or in a list. It may start with a drive or a scheme, unless that is the web's.
_FROM_OUTSIDE = re.compile(r"(?<![^\s,;=])(?!https?:)([\w+]+:|~\w*|\.\.)?[/\\]\S[^,;]*")


def file_name(stored: str) -> str:
    """Return the last part of a path from any operating system."""
    return PurePosixPath(stored.replace("\\", "/")).name


def is_path(key: str, value: str | None) -> bool:
    """Return whether one of `PATHS` holds a path, and not a model on the hub or the test set."""
    if not value or (key == "unlabelled" and value == TEST_INPUTS):
        return False
    # A stored path is absolute.
    return not (value.startswith("hub:") or (key == "encoder" and re.match(r"[\w.-]+/", value)))


def arguments_without_folders(section: Mapping[str, Any]) -> dict[str, Any]:
    """Return a section's arguments for the user's code, with whatever looks like a path cut to its last part (V14)."""

    def cut(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cut(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(cut, value))
        return _FROM_OUTSIDE.sub(lambda path: file_name(path[0]), value) if isinstance(value, str) else value

    return {key: cut(section[key]) for key in ("args", "test_args") if key in section}


def follow(stored: str | None, folder: Path) -> str | None:
    """Look for a file in and beside the folder, beside a job's sweep, and here. Its hash is checked later."""
    if stored is None:
        return None
    around = folder.absolute().parent
    homes = [folder, around, *([around.parent] if SweepFolder(around).exists else []), Path()]
    places = (Path(stored), *(home / file_name(stored) for home in homes))
    return next((str(place.absolute()) for place in places if os.path.exists(place)), stored)  # noqa: PTH110


def new_places(datasets: Iterable[Mapping[str, Any]], folder: Path) -> dict[str, str]:
    """Return the new path for each stored one. Files that share a name are left, since a run may have no hash yet."""
    paths = {path for dataset in datasets for key in DATA_FILES if isinstance(path := dataset.get(key), str)}
    names = Counter(map(file_name, paths))
    found = {path: follow(path, folder) or path for path in sorted(paths) if names[file_name(path)] == 1}
    return {old: new for old, new in found.items() if new != old}
