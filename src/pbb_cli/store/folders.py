"""Taking a folder for one's own use, so that two commands never write into the same one."""

import itertools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from pbb_cli.errors import InputError, say, shell_word
from pbb_cli.runtime.atomic import PARTIAL_FILES

log = logging.getLogger(__name__)

LOCK = ".lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits for any other process that is working in `folder`. A lock dies with its process."""
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another process that is using %s", folder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_there(wanted: Path | None) -> bool:
    """A path that cannot be looked at is not, and `claim` will say why."""
    return wanted is not None and os.path.exists(wanted)  # noqa: PTH110


def claim(wanted: Path | None, fill: Callable[[Path], None], *, suffix: str = "") -> Path:
    """Makes `wanted`, or a new folder under `runs/`, and calls `fill` to put the first file in it."""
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
