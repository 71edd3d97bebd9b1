"""Where the public data sets are looked for, and downloads that survive a break and have the right checksum."""

import hashlib
import http.client
import itertools
import logging
import os
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from pathlib import Path

import platformdirs
from filelock import FileLock

from pbb_cli.errors import InputError
from pbb_cli.runtime.monitor import Progress

SYSTEM_DATA = Path("/usr/share/datasets")  # where Debian's dataset-* packages install
log = logging.getLogger(__name__)
# A transfer has stalled if it takes longer than this for so many bytes. A slow one may take as long as it needs.
STALL_SECONDS = 20.0
_STALL_BYTES = 1 << 14
_MAX_BYTES = 1 << 30


def data_roots(root: str | None) -> list[Path]:
    """Return the user's data folders, best first. Downloads go into the first."""
    named = [Path(folder).expanduser() for folder in (root, os.environ.get("PBB_DATA")) if folder]
    return [*named, platformdirs.user_cache_path("pbb", appauthor=False)]


class _BadMirror(Exception):
    """A mirror did not deliver the file, so the next one is tried."""


def download(urls: Sequence[str], target: Path, *, md5: str, progress: Progress) -> None:
    """Fetch `target` from the first mirror that has it, unless this or another process already did.

    The bytes gather in a partial file, from whose end any mirror, or a later call, goes on.
    """
    partial, failures = target.with_name(f"{target.name}.part"), []
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.parent / ".lock"):
            if target.exists():
                return
            for url in urls:
                try:
                    _complete(partial, url, md5, progress)
                    partial.replace(target)
                    return
                except _BadMirror as failure:
                    failures.append(f"{urllib.parse.urlsplit(url).netloc}: {failure}")
    except OSError as error:
        raise InputError(
            f"Cannot save {target}: {error.strerror}. Set dataset.root to a writable folder with free space."
        ) from None
    kept = (
        f"Try again, to go on from the {size:,} bytes that came. Or put"
        if (size := _size(partial))
        else "Put"
    )
    raise InputError(
        f"{target.name} is missing and could not be downloaded ({'; '.join(failures)}). "
        f"{kept} the data set's files in {target.parent}, or set dataset.root to their folder."
    )


def _size(partial: Path) -> int:
    return partial.stat().st_size if partial.exists() else 0


def _complete(partial: Path, url: str, md5: str, progress: Progress) -> None:
    """Complete `partial` from one mirror. Bytes that were there already may be wrong, so it may have to start again."""
    for is_last_try in (False, True) if partial.exists() else (True,):
        _append_through_breaks(partial, url, progress)
        with partial.open("rb") as file:
            if hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == md5:
                return
        partial.unlink()
        if is_last_try:
            raise _BadMirror("wrong checksum")


def _append_through_breaks(partial: Path, url: str, progress: Progress) -> None:
    """Connect again after each break, for as long as the last connection brought the file further."""
    while True:
        start = _size(partial)
        try:
            _append(partial, url, start, progress)
            return
        except _BadMirror:
            if _size(partial) < start + _STALL_BYTES:
                raise


def _append(partial: Path, url: str, start: int, progress: Progress) -> None:
    log.info("Downloading %s%s", url, f", from byte {start:,}" if start else "")
    headers = {"User-Agent": "pbb"} | ({"Range": f"bytes={start}-"} if start else {})
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=STALL_SECONDS)
    except urllib.error.HTTPError as error:
        if start and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # no byte is missing
            return
        raise _BadMirror(f"HTTP {error.code}") from None
    except (OSError, http.client.HTTPException) as error:
        raise _BadMirror(getattr(error, "reason", error)) from None
    with response, progress.task(partial.stem) as show:
        is_the_rest, expected = response.status == HTTPStatus.PARTIAL_CONTENT, response.length
        blocks = _blocks(response)
        # This comes before the file is opened, so that a network's login page does not empty it.
        first = next(blocks, b"")
        if first.lstrip()[:15].lower().startswith((b"<!doctype", b"<html")):
            raise _BadMirror("sent a web page")
        with partial.open("ab" if is_the_rest else "wb") as file:
            total = expected and file.tell() + expected
            for block in itertools.chain([first], blocks):
                file.write(block)
                if file.tell() > _MAX_BYTES:  # no data set is so large, and the checksum will refuse it
                    break
                if total:
                    show(file.tell() / total)
            file.flush()
            os.fsync(file.fileno())


def _blocks(response: http.client.HTTPResponse) -> Iterator[bytes]:
    """Yield a response's bytes as they come, and raise `_BadMirror` if they stall or end early."""
    deadline, owed = time.monotonic() + STALL_SECONDS, _STALL_BYTES
    try:
        while block := response.read1(1 << 16):
            yield block
            owed -= len(block)
            if owed <= 0:
                deadline, owed = time.monotonic() + STALL_SECONDS, _STALL_BYTES
            elif time.monotonic() > deadline:
                raise TimeoutError
    except TimeoutError:
        raise _BadMirror("the transfer stalled") from None
    except (OSError, http.client.HTTPException) as error:
        raise _BadMirror(error) from None
    if response.length:
        raise _BadMirror("the transfer was cut short")
