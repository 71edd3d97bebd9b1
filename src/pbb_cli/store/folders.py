"""Taking a folder for one command alone, and the commands that messages advise for it."""

import itertools
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pbb_cli.errors import InputError, say, shell_word
from pbb_cli.runtime.atomic import PARTIAL_FILES
from pbb_cli.user_code import named_code

log = logging.getLogger(__name__)

LOCK = ".lock"


def locked(folder: Path) -> AbstractContextManager[object]:
    """Lock a folder, after waiting for any other process that is working in it. A lock dies with its process."""
    lock = FileLock(folder / LOCK)
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another process that is using %s", folder)
        return lock.acquire()


def is_there(wanted: Path | None) -> bool:
    """Return whether the path exists. If it cannot be looked at, `claim` will say why."""
    return wanted is not None and os.path.exists(wanted)  # noqa: PTH110


def claim(wanted: Path | None, fill: Callable[[Path], None], *, suffix: str = "") -> Path:
    """Make `wanted`, or a new folder under `runs/`, and call `fill` to put the first file in it."""
    stem = Path("runs").absolute() / datetime.now().strftime(f"%Y-%m-%d/%H-%M-%S{suffix}")
    numbered = (stem.with_name(f"{stem.name}-{number}") for number in itertools.count(2))
    for folder in [wanted] if wanted else itertools.chain([stem], numbered):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if _is_free(folder):
                with FileLock(folder / LOCK):
                    if _is_free(folder):
                        fill(folder)
                        return folder
        except OSError as error:
            raise InputError(
                f"Cannot write to {folder}: {error.strerror}.",
                say("Choose another folder with {hydra.run.dir=DIR}."),
            ) from None
    raise InputError(
        f"{wanted} is not empty. Choose another folder or, if it holds an unfinished run, use "
        f"`pbb resume {shell_word(wanted)}`."
    )


def _is_free(folder: Path) -> bool:
    return all(entry.name == LOCK or entry.match(PARTIAL_FILES) for entry in folder.iterdir())


def command_for(
    verb: str, folder: Path, configs: Iterable[Mapping[str, Any]], arguments: Sequence[str] = ()
) -> str:
    """Return a pbb command for a folder, quoted so that it works when it is pasted.

    It allows any code that the folder's `configs` name, so use it only once the user has allowed that code.
    """
    consent = ["--allow-code"] if any(map(named_code, configs)) else []
    return " ".join(map(shell_word, ["pbb", verb, folder, *arguments, *consent]))
