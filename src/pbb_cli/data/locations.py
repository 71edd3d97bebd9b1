"""Where the public data sets are looked for, and downloads that have the right checksum or leave nothing behind."""

import hashlib
import http.client
import logging
import os
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Sequence
from pathlib import Path

import platformdirs
from filelock import FileLock

from pbb_cli.errors import InputError
from pbb_cli.runtime.atomic import atomic_file
from pbb_cli.runtime.monitor import Progress

SYSTEM_DATA = Path("/usr/share/datasets")  # where Debian's dataset-* packages install
log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 20.0
DEADLINE_SECONDS = 3600.0
_MAX_BYTES = 1 << 30


def data_roots(root: str | None) -> list[Path]:
    """Return the user's data folders, best first. Downloads go into the first."""
    named = [Path(folder).expanduser() for folder in (root, os.environ.get("PBB_DATA")) if folder]
    return [*named, platformdirs.user_cache_path("pbb", appauthor=False)]


class _BadMirror(Exception):
    """A mirror did not deliver the file, so the next one is tried."""


def download(urls: Sequence[str], target: Path, *, md5: str, progress: Progress) -> None:
    """Fetch `target` from the first mirror that has it, unless this or another process already did."""
    failures = []
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.parent / ".lock"):
            if target.exists():
                return
            for url in urls:
                try:
                    _fetch(url, target, md5, progress)
                    return
                except _BadMirror as failure:
                    failures.append(f"{urllib.parse.urlsplit(url).netloc}: {failure}")
    except OSError as error:
        raise InputError(
            f"Cannot save {target}: {error.strerror}. Set dataset.root to a writable folder with free space."
        ) from None
    raise InputError(
        f"{target.name} is missing and could not be downloaded ({'; '.join(failures)}). "
        f"Put the data set's files in {target.parent}, or set dataset.root to their folder."
    )


def _fetch(url: str, target: Path, md5: str, progress: Progress) -> None:
    log.info("Downloading %s", url)
    digest, size = hashlib.md5(usedforsecurity=False), 0
    deadline = time.monotonic() + DEADLINE_SECONDS
    try:
        request = urllib.request.Request(url, headers={"User-Agent": "pbb"})
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        raise _BadMirror(f"HTTP {error.code}") from None
    except (OSError, http.client.HTTPException) as error:
        raise _BadMirror(getattr(error, "reason", error)) from None
    with response, atomic_file(target) as file, progress.task(target.name) as show:
        expected = response.length
        while True:
            try:
                block = response.read1(1 << 16)
            except (OSError, http.client.HTTPException) as error:
                raise _BadMirror(error) from None
            if not block:
                break
            if size == 0 and block.lstrip()[:15].lower().startswith((b"<!doctype", b"<html")):
                raise _BadMirror("sent a web page")
            size += len(block)
            if size > _MAX_BYTES or time.monotonic() > deadline:
                raise _BadMirror("the transfer does not end")
            digest.update(block)
            file.write(block)
            if expected:
                show(size / expected)
        if digest.hexdigest() != md5:
            raise _BadMirror("wrong checksum")
