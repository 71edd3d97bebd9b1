"""The software of a run, as its files record it."""

import functools
import hashlib
import platform
from pathlib import Path

import numpy as np

from pbb_cli import __version__

Environment = dict[str, str | int]

# A record of training has this key if the run was resumed, and its earlier work was done in another environment.
RESUMED = "resumed_from"


def software() -> Environment:
    """Return what every run depends on. `devices.py` adds torch and the hardware, for a run that has a network."""
    return {
        "pbb": __version__,
        "source": _source_hash(),
        "python": platform.python_version(),
        "numpy": np.__version__,
    }


@functools.cache
def _source_hash() -> str:
    """Return a hash of pbb's code, since two checkouts of one version may train or word a page differently."""
    package = Path(__file__).parent.parent
    files = sorted([*package.rglob("*.py"), *package.glob("report/templates/*")], key=Path.as_posix)
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    return hashlib.sha256(source.encode()).hexdigest()[:12]
