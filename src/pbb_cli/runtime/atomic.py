"""Files that appear whole or not at all."""

import functools
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL_FILES = ".*.part"


@contextmanager
def atomic_file(path: Path, *, is_private: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once it is complete. With `is_private`, only its owner can read it."""
    opener = functools.partial(os.open, mode=0o600 if is_private else 0o666)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        with open(partial, "xb", opener=opener) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | str) -> None:
    with atomic_file(path) as file:
        file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)


def remove_partial_files(folder: Path, *, of: Path | None = None) -> None:
    """Delete the unfinished files that a killed process left. With `of`, delete only those of that one file."""
    for partial in folder.glob(f".{of.name}.*.part" if of else PARTIAL_FILES):
        partial.unlink(missing_ok=True)
