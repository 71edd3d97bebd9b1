"""Image files as arrays of one size."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from pbb_cli.errors import InputError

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


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def images_under(folder: Path) -> tuple[list[Path], int]:
    """In an order that no file system affects, and how many other files there are."""
    files = [Path(root, name) for root, _, names in _walk(folder) for name in names]
    if odd := next(
        (file for file in files if file.suffix.lower() in _UNREADABLE and not is_hidden(file.name)), None
    ):
        raise InputError(
            f"{odd} is an image of a kind that pbb cannot read. Convert it to PNG or JPEG, or remove it."
        )
    images = [file for file in files if file.suffix.lower() in SUFFIXES and not is_hidden(file.name)]
    return sorted(images, key=lambda file: file.parts), len(files) - len(images)


def _images_in(folder: Path) -> Iterator[str]:
    """Their names, be they readable or not."""
    for _, _, names in _walk(folder):
        for name in names:
            suffix = Path(name).suffix.lower()
            if (suffix in SUFFIXES or suffix in _UNREADABLE) and not is_hidden(name):
                yield name


def holds_images(folder: Path) -> bool:
    return any(_images_in(folder))


def count_images(folder: Path) -> int:
    return sum(1 for _ in _images_in(folder))


def _walk(folder: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    def fail(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")

    seen = set()
    for root, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        real = Path(root).resolve()
        folders[:] = [] if real in seen else sorted(name for name in folders if not is_hidden(name))
        if real not in seen:  # a link may lead back up the tree
            seen.add(real)
            yield root, folders, names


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
    """Channels, height and width, the right way up. It reads the header alone."""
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
            f"{path} has values from {values.min():g} to {values.max():g}. "
            "Say which are black and white, as in 'dataset.pixel_range=[-1000,400]'."
        )
    return Image.fromarray(((values - black) * (255 / (white - black))).clip(0, 255).round().astype(np.uint8))


def decode(
    path: Path, shape: tuple[int, ...], pixel_range: tuple[float, float] | None = None
) -> NDArray[Any]:
    """uint8 pixels, stretched to `shape`."""
    channels, height, width = shape
    with _opened(path) as opened:
        # A JPEG decodes far faster at a fraction of its size.
        opened.draft(None, (2 * max(height, width),) * 2)
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I") or image.mode == "F":  # convert() would clip these, not scale them
            image = _eight_bits(image, pixel_range, path)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, _BACKDROP), image.convert("RGBA"))
        image = image.convert("L" if channels == 1 else "RGB").resize(
            (width, height), Image.Resampling.BICUBIC
        )
        return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)
