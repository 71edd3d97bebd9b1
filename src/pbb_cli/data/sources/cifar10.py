"""CIFAR-10 (Krizhevsky, Nair and Hinton), in its binary or Python version, packed or unpacked."""

import logging
import os
import tarfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np

from pbb_cli.data import locations
from pbb_cli.data.array_pickle import load_batch
from pbb_cli.data.dataset import DIGIT_CLASSES, Dataset, RawExamples
from pbb_cli.data.download import download
from pbb_cli.errors import InputError
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.schema import DatasetConfig

log = logging.getLogger(__name__)

BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_FOLDERS = ("cifar-10-batches-bin", "cifar-10-batches-py", "")
_ARCHIVES = [f"cifar-10-{kind}{end}" for kind in ("binary", "python") for end in (".tar.gz", ".tgz", ".tar")]
_PIXELS = 3 * 32 * 32
_MAX_BATCH_BYTES = 256 << 20


def load(config: DatasetConfig, progress: Progress) -> Dataset:
    source = find_files(config.root) or _download(config.root, progress)
    log.info("Reading cifar10 from %s", source)
    try:
        batches = _read_folder(source) if source.is_dir() else _read_archive(source)
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise InputError(f"Cannot read {source}: {error}. It may be truncated; get a fresh copy.") from None
    if missing := [name for name in BATCHES if name not in batches]:
        raise InputError(f"{source} lacks {missing[0]}. Get a complete copy of CIFAR-10.")
    *parts, test = (batches[name] for name in BATCHES)
    if any(len(part) != len(test) for part in parts):
        shortest = min(BATCHES, key=lambda name: len(batches[name]))
        raise InputError(f"{shortest} in {source} is shorter than the other batches. Get a fresh copy.")
    inputs, labels = [part.inputs for part in parts], [part.labels for part in parts]
    return Dataset(RawExamples(np.concatenate(inputs), np.concatenate(labels)), test, DIGIT_CLASSES, 255.0)


def _batch_files(folder: Path) -> list[Path]:
    paths = (folder / f"{name}{suffix}" for name in BATCHES for suffix in ("", ".bin"))
    return list(filter(os.path.isfile, paths))


def find_files(root: str | None) -> Path | None:
    for base in locations.data_roots(root):
        homes = [base / name for name in ("", "cifar10", "cifar-10", "CIFAR10")]
        folders = (home / name for home in homes for name in _FOLDERS)
        archives = [base, *(home / name for home in homes for name in _ARCHIVES)]
        if found := next(filter(_batch_files, folders), None) or next(filter(os.path.isfile, archives), None):
            return found
    return None


def mirrors_and_checksum() -> tuple[list[str], str]:
    from torchvision.datasets import CIFAR10  # slow to import, and needed only for a download

    return [CIFAR10.url], CIFAR10.tgz_md5


def _download(root: str | None, progress: Progress) -> Path:
    archive = locations.data_roots(root)[0] / "cifar10" / "cifar-10-python.tar.gz"
    urls, md5 = mirrors_and_checksum()
    download(urls, archive, md5=md5, progress=progress)
    return archive


def _read_folder(folder: Path) -> dict[str, RawExamples]:
    return {file.stem: _parse(file.read_bytes(), file) for file in _batch_files(folder)}


def _read_archive(path: Path) -> dict[str, RawExamples]:
    """Reads the batches in place. Nothing is extracted, so the names inside cannot reach the disk."""
    batches = {}
    with tarfile.open(path) as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            wanted = name.removesuffix(".bin") in BATCHES and member.size <= _MAX_BATCH_BYTES
            if wanted and member.isfile() and (file := archive.extractfile(member)):
                batches[name.removesuffix(".bin")] = _parse(file.read(), path / name)
    return batches


def _parse(content: bytes, path: Path) -> RawExamples:
    try:
        if path.suffix == ".bin":
            if not content or len(content) % (1 + _PIXELS):
                raise ValueError("it is truncated")
            records = np.frombuffer(content, np.uint8).reshape(-1, 1 + _PIXELS)
            pixels, labels = records[:, 1:], records[:, 0]
        else:
            batch = load_batch(content)
            pixels, labels = batch.get("data", ()), np.array(batch.get("labels", ()))
        if (
            not isinstance(pixels, np.ndarray)
            or pixels.shape != (*labels.shape, _PIXELS)
            or not np.isin(labels, range(10)).all()
        ):
            raise ValueError("it does not hold one 32×32 colour image for each label from 0 to 9")
    except ValueError as error:
        raise InputError(f"Cannot read {path}: {error}. Get a fresh copy of CIFAR-10.") from None
    return RawExamples(pixels.reshape(-1, 3, 32, 32), labels.astype(np.int64))
