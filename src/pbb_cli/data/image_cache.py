"""Decoded images in a file on disk, which is mapped into memory and so may be larger than it."""

import hashlib
import logging
import shutil
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from filelock import FileLock
from numpy.typing import NDArray

from pbb_cli.data.image_files import decode
from pbb_cli.errors import InputError, RunError
from pbb_cli.runtime.atomic import atomic_file, remove_partial_files
from pbb_cli.runtime.monitor import Progress

log = logging.getLogger(__name__)

_IMAGES_PER_BATCH = 256


def decoded(
    files: Sequence[Path],
    digests: NDArray[Any],
    shape: tuple[int, ...],
    pixel_range: tuple[float, float] | None,
    folder: Path,
    progress: Progress,
) -> NDArray[Any]:
    """The images in this order. The cache is named by their content, so a changed file is never missed."""
    key = hashlib.sha256(
        digests.tobytes() + repr((shape, pixel_range, PIL.__version__)).encode()
    ).hexdigest()[:32]
    path, size = folder / f"{key}.uint8", len(files) * int(np.prod(shape))
    folder.mkdir(parents=True, exist_ok=True)
    try:
        folder.chmod(0o700)  # which hides what is there already, too
    except PermissionError:
        raise InputError(
            f"{folder} is another user's cache. Set dataset.root to a folder of your own."
        ) from None
    with FileLock(path.with_suffix(".lock")):
        if not (path.is_file() and path.stat().st_size == size):
            remove_partial_files(folder, of=path)
            if shutil.disk_usage(folder).free < size:
                raise RunError(
                    f"The decoded images need {size / 2**30:.1f} GiB in {folder}. Free some space, lower "
                    "dataset.image_size, or set dataset.root to a larger disk."
                )
            log.info("Decoding %d images into %s", len(files), path)
            _write(files, lambda file: decode(file, shape, pixel_range), path, progress)
    # Read-only, since a private writable map would count against the memory in full.
    return np.memmap(path, np.uint8, "r", shape=(len(files), *shape))


def _write(
    files: Sequence[Path], read: Callable[[Path], NDArray[Any]], path: Path, progress: Progress
) -> None:
    # Each thread silences Pillow's warnings, and may restore another thread's filters. These are restored last.
    with (
        warnings.catch_warnings(action="ignore"),
        atomic_file(path, is_private=True) as out,
        ThreadPoolExecutor() as pool,
        progress.task("images") as show,
    ):
        for start in range(0, len(files), _IMAGES_PER_BATCH):
            show(start / len(files))
            for pixels in pool.map(read, files[start : start + _IMAGES_PER_BATCH]):
                out.write(pixels.tobytes())
