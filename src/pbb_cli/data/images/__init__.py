"""Finds image files, and decodes them into arrays of one size, with a cache on disk."""

import hashlib
import logging
import os
import shutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from filelock import FileLock
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from pbb_cli.data.locations import data_roots
from pbb_cli.errors import InputError, RunError, say
from pbb_cli.runtime.atomic import atomic_file, remove_partial_files
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.datasets import ImagesConfig

MAX_PIXELS = 120_000_000
# By name, since Pillow hands some other formats to outside programs.
_FORMATS = {
    "JPEG": ".jpg .jpeg .jfif .jpe",
    "PNG": ".png",
    "TIFF": ".tif .tiff",
    "BMP": ".bmp",
    "GIF": ".gif",
    "WEBP": ".webp",
    "PPM": ".ppm .pgm .pbm .pnm",
    "AVIF": ".avif",
}
SUFFIXES = frozenset(" ".join(_FORMATS.values()).split())
_UNREADABLE = (".heic", ".heif", ".jp2", ".jxl", ".dcm", ".svg", ".cr2", ".nef", ".dng", ".tga", ".exr")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_BACKDROP = (128, 128, 128, 255)  # both black and white drawings show on it
log = logging.getLogger(__name__)
_IMAGES_PER_BATCH = 256


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def images_under(folder: Path) -> tuple[list[Path], int]:
    """Return the images, in an order that no file system affects, and how many other files there are."""
    files = list(_files_under(folder))
    images = list(filter(_is_image, files))
    if odd := next((file for file in images if file.suffix.lower() in _UNREADABLE), None):
        raise InputError(
            f"{odd} is an image of a kind that pbb cannot read. Convert it to PNG or JPEG, or remove it."
        )
    return sorted(images, key=lambda file: file.parts), len(files) - len(images)


def holds_images(folder: Path) -> bool:
    return any(map(_is_image, _files_under(folder)))


def count_images(folder: Path) -> int:
    return sum(map(_is_image, _files_under(folder)))


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in (*SUFFIXES, *_UNREADABLE) and not is_hidden(file.name)


def _files_under(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")

    seen = set()
    for root, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        real = Path(root).resolve()
        folders[:] = [] if real in seen else sorted(name for name in folders if not is_hidden(name))
        if real not in seen:  # a link may lead back up the tree
            seen.add(real)
            yield from (Path(root, name) for name in names)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    Image.init()
    too_large = InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as file,  # given a name, Pillow maps the file and garbles a turned TIFF
            Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN]) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Mend its path, or remove it from the list.") from None
    except (OSError, SyntaxError, ValueError, EOFError):
        raise InputError(f"{path} is damaged, or not an image. Replace it or remove it.") from None


def shape_of(path: Path) -> tuple[int, int, int]:
    """Return an image's channels, height and width, the right way up, from its header alone."""
    with _opened(path) as image:
        exif = Image.Exif()
        exif.load(image.info.get("exif", b""))  # getexif() would decode a whole PNG
        sideways = exif.get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8) and image.format != "TIFF"
        width, height = image.size[::-1] if sideways else image.size
        return 1 if image.mode in _GREY_MODES else 3, height, width


def _eight_bits(image: Image.Image, pixel_range: tuple[float, float] | None, path: Path) -> Image.Image:
    black, white = pixel_range or (0, 1 if image.mode == "F" else 65535)
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if pixel_range is None and not 0 <= values.min() <= values.max() <= white:
        raise InputError(
            f"{path} has values from {values.min():g} to {values.max():g}.",
            say("Say which are black and white, as in {dataset.pixel_range=[-1000,400]}."),
        )
    return Image.fromarray(((values - black) * (255 / (white - black))).clip(0, 255).round().astype(np.uint8))


def decode(
    path: Path, shape: tuple[int, ...], pixel_range: tuple[float, float] | None = None
) -> NDArray[Any]:
    """Return an image's uint8 pixels, stretched to `shape`."""
    channels, height, width = shape
    with _opened(path) as opened:
        # A JPEG decodes far faster at a fraction of its size.
        opened.draft(None, (2 * max(height, width),) * 2)
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I") or image.mode == "F":  # convert() would clip these, not scale them
            image = _eight_bits(image, pixel_range, path)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, _BACKDROP), image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB")
        image = image.resize((width, height), Image.Resampling.BICUBIC)
        return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)


def decode_with_cache(
    files: Sequence[Path],
    digests: NDArray[Any],
    shape: tuple[int, ...],
    config: ImagesConfig,
    progress: Progress,
) -> NDArray[Any]:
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
