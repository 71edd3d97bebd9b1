"""Finds, or downloads, a data set made of MNIST's four IDX files."""

import hashlib
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pbb_cli.data import locations
from pbb_cli.data.dataset import DIGIT_CLASSES, Dataset, RawExamples
from pbb_cli.data.download import download
from pbb_cli.data.idx import read_idx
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


@dataclass(frozen=True)
class IdxSource:
    name: str
    torchvision_name: str  # its class in torchvision.datasets, which lists mirrors and checksums
    folders: tuple[str, ...]  # other names that its folder goes by
    more_mirrors: tuple[str, ...]
    published_mean: float


def load_idx_dataset(source: IdxSource, config: DatasetConfig, progress: Progress) -> Dataset:
    if config.mean is not None and abs(config.mean - source.published_mean) < 1e-3:
        raise InputError(
            f"dataset.mean={config.mean} is {source.name}'s own mean, measured on the bound set too, so it "
            "would leak into the prior. Use dataset.mean=null dataset.std=null to measure it on the prior set."
        )
    files = find_files(source, config.root) or _download(source, config.root, progress)
    log.info("Reading %s from %s", source.name, files[0].parent)
    return Dataset(_read(*files[:2]), _read(*files[2:]), DIGIT_CLASSES, unit=255.0)


def _present(folder: Path) -> dict[str, Path]:
    found = {}
    for name in FILES:
        spellings = [name, name.replace("-idx", ".idx")]
        paths = [folder / f"{spelling}{suffix}" for suffix in ("", ".gz") for spelling in spellings]
        if path := next(filter(os.path.isfile, paths), None):
            found[name] = path
    return found


def find_files(source: IdxSource, root: str | None) -> list[Path] | None:
    roots = locations.data_roots(root)
    locations.require_folder(roots[0])
    names = (source.name, source.torchvision_name, *source.folders, "")
    for base in (*roots, locations.SYSTEM_DATA):
        for folder in (base / name / inner for name in names for inner in ("", "raw")):
            found = _present(folder)
            if not found or (FILES[1] in found and _is_another_dataset(found[FILES[1]], source)):
                continue
            if len(found) == len(FILES):
                return list(found.values())
            if folder not in [known / source.name for known in roots]:  # those are unfinished downloads
                missing = next(name for name in FILES if name not in found)
                raise InputError(f"{folder} lacks {missing}(.gz). Add it, or set dataset.root elsewhere.")
    return None


def _is_another_dataset(labels: Path, source: IdxSource) -> bool:
    digest = hashlib.sha256(read_idx(labels, dimensions=1).data).hexdigest()
    return KNOWN_LABELS.get(digest, source.name) != source.name


def mirrors_and_checksums(source: IdxSource) -> tuple[list[str], dict[str, str]]:
    from torchvision import datasets  # slow to import, and needed only for a download

    published = getattr(datasets, source.torchvision_name)
    return [*source.more_mirrors, *published.mirrors], dict(published.resources)


def _download(source: IdxSource, root: str | None, progress: Progress) -> list[Path]:
    folder = locations.data_roots(root)[0] / source.name
    mirrors, checksums = mirrors_and_checksums(source)
    files = [folder / f"{name}.gz" for name in FILES]
    for file in files:
        download(
            [mirror + file.name for mirror in mirrors], file, md5=checksums[file.name], progress=progress
        )
    return files


def _read(image_file: Path, label_file: Path) -> RawExamples:
    images, labels = read_idx(image_file, dimensions=3), read_idx(label_file, dimensions=1)
    if images.shape != (len(labels), 28, 28) or labels.max() > 9:
        raise InputError(
            f"{image_file} and {label_file.name} do not hold one 28×28 image for each label from 0 to 9. "
            "Get fresh copies, or use dataset=arrays for other data."
        )
    return RawExamples(images[:, None], labels.astype(np.int64))
