"""MNIST (LeCun, Cortes and Burges), and any other data set that is made of its four IDX files."""

import gzip
import hashlib
import logging
import math
import os
import struct
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pbb_cli.data import locations
from pbb_cli.data.dataset import DIGIT_CLASSES, Dataset, RawExamples
from pbb_cli.errors import InputError
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.schema import DatasetConfig

log = logging.getLogger(__name__)

FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
# The two data sets use the same file names. The SHA-256 of their training labels tells them apart.
KNOWN_LABELS = {
    "1feba77c54802fa5339a11837ea4b2866434b83314ec45192930f1df69120c13": "mnist",
    "657fbd221bfc9f4198cc14b5619cc33ec57c58dd0e47af4d99d6650759e869a7": "fmnist",
}
MAX_BYTES = 8 << 30


@dataclass(frozen=True)
class IdxDataset:
    name: str
    torchvision_name: str  # its class in torchvision.datasets, which lists mirrors and checksums
    folders: tuple[str, ...]  # other names that its folder goes by
    more_mirrors: tuple[str, ...]
    published_mean: float


def load_idx_dataset(known: IdxDataset, config: DatasetConfig, progress: Progress) -> Dataset:
    if config.mean is not None and abs(config.mean - known.published_mean) < 1e-3:
        raise InputError(
            f"dataset.mean={config.mean} is {known.name}'s own mean, measured on the bound set too, so it "
            "would leak into the prior. Use dataset.mean=null dataset.std=null to measure it on the prior set."
        )
    files = find_files(known, config.root) or _download(known, config.root, progress)
    log.info("Reading %s from %s", known.name, files[0].parent)
    return Dataset(_read(*files[:2]), _read(*files[2:]), DIGIT_CLASSES, unit=255.0)


def _present(folder: Path) -> dict[str, Path]:
    found = {}
    for name in FILES:
        spellings = [name, name.replace("-idx", ".idx")]
        paths = [folder / f"{spelling}{suffix}" for suffix in ("", ".gz") for spelling in spellings]
        if path := next(filter(os.path.isfile, paths), None):
            found[name] = path
    return found


def find_files(known: IdxDataset, root: str | None) -> list[Path] | None:
    roots = locations.data_roots(root)
    if os.path.isfile(roots[0]):  # noqa: PTH113 (Path.is_file raises on a folder that cannot be searched)
        raise InputError(
            f"{roots[0]} is a file. Set dataset.root or PBB_DATA to the folder that holds the data."
        )
    names = (known.name, known.torchvision_name, *known.folders, "")
    for base in (*roots, locations.SYSTEM_DATA):
        for folder in (base / name / inner for name in names for inner in ("", "raw")):
            found = _present(folder)
            if not found or (FILES[1] in found and _is_another_dataset(found[FILES[1]], known)):
                continue
            if len(found) == len(FILES):
                return list(found.values())
            if folder not in [each / known.name for each in roots]:  # those are unfinished downloads
                missing = next(name for name in FILES if name not in found)
                raise InputError(f"{folder} lacks {missing}(.gz). Add it, or set dataset.root elsewhere.")
    return None


def _is_another_dataset(labels: Path, known: IdxDataset) -> bool:
    digest = hashlib.sha256(read_idx(labels, dimensions=1).data).hexdigest()
    return KNOWN_LABELS.get(digest, known.name) != known.name


def mirrors_and_checksums(known: IdxDataset) -> tuple[list[str], dict[str, str]]:
    from torchvision import datasets  # slow to import, and needed only for a download

    published = getattr(datasets, known.torchvision_name)
    return [*known.more_mirrors, *published.mirrors], dict(published.resources)


def _download(known: IdxDataset, root: str | None, progress: Progress) -> list[Path]:
    folder = locations.data_roots(root)[0] / known.name
    mirrors, checksums = mirrors_and_checksums(known)
    files = [folder / f"{name}.gz" for name in FILES]
    for file in files:
        urls = [mirror + file.name for mirror in mirrors]
        locations.download(urls, file, md5=checksums[file.name], progress=progress)
    return files


def _read(image_file: Path, label_file: Path) -> RawExamples:
    images, labels = read_idx(image_file, dimensions=3), read_idx(label_file, dimensions=1)
    if images.shape != (len(labels), 28, 28) or labels.max() > 9:
        raise InputError(
            f"{image_file} and {label_file.name} do not hold one 28×28 image for each label from 0 to 9. "
            "Get fresh copies, or use dataset=arrays for other data."
        )
    return RawExamples(images[:, None], labels.astype(np.int64))


def read_idx(path: Path, *, dimensions: int) -> NDArray[np.uint8]:
    """Return the bytes in an IDX file. Compression is told from the content, since browsers unpack without renaming."""

    def damaged(reason: object) -> InputError:
        return InputError(f"Cannot read {path}: {reason}. Delete it and get a fresh copy.")

    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            header = file.read(4 + 4 * dimensions)
            if len(header) < 4 + 4 * dimensions or header[:4] != bytes([0, 0, 8, dimensions]):
                raise damaged(f"it is not a {dimensions}-dimensional IDX file of bytes")
            shape = struct.unpack(f">{dimensions}I", header[4:])
            size = math.prod(shape)
            if not 0 < size <= MAX_BYTES:
                raise damaged(f"its header declares {size:,} bytes, and the limit is 1 to {MAX_BYTES:,}")
            body = file.read(size + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise damaged("it is truncated or corrupt") from None
    except OSError as error:
        raise damaged(error.strerror) from None
    if len(body) != size:
        raise damaged("it is truncated" if len(body) < size else "it is longer than its header says")
    return np.frombuffer(body, np.uint8).reshape(shape)


SOURCE = IdxDataset(
    name="mnist",
    torchvision_name="MNIST",
    folders=(),
    more_mirrors=("https://storage.googleapis.com/cvdf-datasets/mnist/",),
    published_mean=0.1307,
)
load = partial(load_idx_dataset, SOURCE)
