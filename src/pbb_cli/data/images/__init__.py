"""Finds image files, and decodes them into arrays of one size, with a cache on disk.

An export's script must read an image exactly as training did, so the steps that they share are in `standalone`.
"""

import hashlib
import logging
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import PIL
from filelock import FileLock
from PIL import ExifTags, Image

from pbb_cli import standalone
from pbb_cli.arrays import Array
from pbb_cli.data.locations import data_roots
from pbb_cli.errors import InputError, RunError, needing_memory, say
from pbb_cli.runtime.atomic import atomic_file, remove_partial_files
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.datasets import ImagesConfig

log = logging.getLogger(__name__)

MAX_IMAGES = 10_000_000
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_IMAGES_PER_BATCH = 256


def images_under(folder: Path) -> tuple[list[Path], int]:
    """Return the images, in an order that no file system affects, and how many other files there are."""
    images, others = list[Path](), 0
    for file in _files_under(folder):
        if not standalone.is_image(file):
            others += 1
        elif len(images) == MAX_IMAGES:
            raise too_many_images(folder)
        else:
            images.append(file)
    if odd := next((file for file in images if file.suffix.lower() in standalone.UNREADABLE), None):
        raise InputError(
            f"{odd} is an image of a kind that pbb cannot read. Convert it to PNG or JPEG, or remove it."
        )
    return images, others


def too_many_images(path: Path) -> InputError:
    return InputError(
        f"{path} has more than the limit of {MAX_IMAGES:,} images. Use a random sample of them."
    )


def holds_images(folder: Path) -> bool:
    return any(map(standalone.is_image, _files_under(folder)))


def count_images(folder: Path) -> int:
    return sum(map(standalone.is_image, _files_under(folder)))


def _files_under(folder: Path) -> Iterator[Path]:
    try:
        yield from standalone.files_under(folder)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from None


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with (
            needing_memory(f"decoding {path}", "A smaller image needs less."),
            standalone.open_image(path) as image,
        ):
            yield image
    except Image.DecompressionBombError:
        raise InputError(
            f"{path} is over the limit of {standalone.MAX_PIXELS:,} pixels. Scale it down."
        ) from None
    except standalone.PixelRangeError as error:
        remedy = say("Say which are black and white, as in {dataset.pixel_range=[-1000,400]}.")
        raise InputError(f"{path} {error}.", remedy) from None
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Mend its path, or remove it from the list.") from None
    except (OSError, SyntaxError, ValueError, EOFError):
        raise InputError(f"{path} is damaged, or not an image. Replace it or remove it.") from None


def shape_of(path: Path) -> tuple[int, int, int]:
    """Return an image's channels, height and width, the right way up, from its header alone."""
    with _opened(path) as image:
        exif, sideways = Image.Exif(), False
        with suppress(*standalone.BAD_EXIF):
            exif.load(image.info.get("exif", b""))  # getexif() would decode a whole PNG
            sideways = exif.get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8) and image.format != "TIFF"
        width, height = image.size[::-1] if sideways else image.size
        return 1 if image.mode in _GREY_MODES else 3, height, width


def decode(path: Path, shape: tuple[int, ...], pixel_range: tuple[float, float] | None = None) -> Array:
    """Return an image's uint8 pixels, stretched to `shape`."""
    with _opened(path) as image:
        return standalone.pixels_of(image, shape, pixel_range)


def decode_with_cache(
    files: Sequence[Path],
    digests: Array,
    shape: tuple[int, ...],
    config: ImagesConfig,
    progress: Progress,
) -> Array:
    """Return the images in this order, mapped from a file on disk, so they may be larger than the memory.

    That file is named by the `digests` of their content, so a changed image is never missed.
    """
    folder = data_roots(config.root)[0] / "image-cache"
    key = hashlib.sha256(digests.tobytes() + repr((shape, config.pixel_range, PIL.__version__)).encode())
    path, size = folder / f"{key.hexdigest()[:32]}.uint8", len(files) * int(np.prod(shape))
    folder.mkdir(parents=True, exist_ok=True)
    try:
        folder.chmod(0o700)  # which hides what is there already, too
    except PermissionError:
        remedy = say("Set {dataset.root} to a folder of your own.")
        raise InputError(f"{folder} is another user's cache.", remedy) from None
    with FileLock(path.with_suffix(".lock")):
        if not (path.is_file() and path.stat().st_size == size):
            remove_partial_files(folder, of=path)
            if shutil.disk_usage(folder).free < size:
                raise RunError(
                    f"The decoded images need {size / 2**30:.1f} GiB in {folder}. Free some space.",
                    say("Or lower {dataset.image_size}, or set {dataset.root} to a larger disk."),
                )
            log.info("Decoding %d images into %s", len(files), path)
            _write(files, lambda file: decode(file, shape, config.pixel_range), path, progress)
    # Read-only, since a private writable map would count against the memory in full.
    return np.memmap(path, np.uint8, "r", shape=(len(files), *shape))


def _write(files: Sequence[Path], read: Callable[[Path], Array], path: Path, progress: Progress) -> None:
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
