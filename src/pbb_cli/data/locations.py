"""Where the public data sets are looked for, and where downloads go."""

import os
from pathlib import Path

import platformdirs

from pbb_cli.errors import InputError

SYSTEM_DATA = Path("/usr/share/datasets")  # where Debian's dataset-* packages install


def data_roots(root: str | None) -> list[Path]:
    """The user's data folders, best first. Downloads go into the first."""
    named = [Path(folder).expanduser() for folder in (root, os.environ.get("PBB_DATA")) if folder]
    return [*named, platformdirs.user_cache_path("pbb", appauthor=False)]


def require_folder(root: Path) -> None:
    if os.path.isfile(root):  # noqa: PTH113 (Path.is_file raises on a folder that cannot be searched)
        raise InputError(f"{root} is a file. Set dataset.root or PBB_DATA to the folder that holds the data.")
