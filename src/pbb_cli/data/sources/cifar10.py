"""CIFAR-10 (Krizhevsky, Nair and Hinton), in its binary or Python version, packed or unpacked."""

import io
import logging
import os
import pickle
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli.data import locations
from pbb_cli.data.dataset import DIGIT_CLASSES, Dataset, RawExamples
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
    path = find_files(config.root) or _download(config.root, progress)
    log.info("Reading cifar10 from %s", path)
    try:
        if path.is_dir():
            batches = {file.stem: _parse(file.read_bytes(), file) for file in _batch_files(path)}
        else:
            batches = _read_archive(path)
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise InputError(f"Cannot read {path}: {error}. It may be truncated; get a fresh copy.") from None
    if missing := [name for name in BATCHES if name not in batches]:
        raise InputError(f"{path} lacks {missing[0]}. Get a complete copy of CIFAR-10.")
    *parts, test = (batches[name] for name in BATCHES)
    if any(len(part) != len(test) for part in parts):
        shortest = min(BATCHES, key=lambda name: len(batches[name]))
        raise InputError(f"{shortest} in {path} is shorter than the other batches. Get a fresh copy.")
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
    locations.download(urls, archive, md5=md5, progress=progress)
    return archive


def _read_archive(path: Path) -> dict[str, RawExamples]:
    """Return the batches in an archive. Nothing is extracted, so the names inside cannot reach the disk."""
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


class _Recorded:
    """Stands in for a NumPy array or dtype. It only remembers its arguments, so NumPy never sees them."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    """Builds byte arrays and nothing else, so that a batch cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return type("Recorded", (_Recorded,), {})  # a new class, which the file cannot use to alter ours
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, encoding: str.encode(text, "latin-1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not an array")


def _byte_array(recorded: _Recorded) -> NDArray[np.uint8]:
    if recorded.state is None:
        buffer, dtype, shape, order = recorded.arguments[:4]
    else:
        _, shape, dtype, fortran, buffer = recorded.state
        order = "F" if fortran else "C"
    if dtype.arguments[0] not in ("u1", b"u1"):
        raise ValueError("it holds an array that is not made of bytes")
    return np.frombuffer(buffer, np.uint8).reshape(shape, order=order)


def load_batch(content: bytes) -> dict[str, Any]:
    """Return the dictionary in a Python batch, with text keys. Raise ValueError for any other pickle."""
    try:
        batch = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        return {
            key.decode() if isinstance(key, bytes) else key: (
                _byte_array(value) if isinstance(value, _Recorded) else value
            )
            for key, value in batch.items()
        }
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise ValueError(str(error) or "it is not a pickled batch") from None
