"""The software under every run: its versions, as the run's files record them, its cores, and its memory allocator."""

import ctypes
import functools
import hashlib
import importlib.metadata
import platform
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from pbb_cli import __version__

Environment = dict[str, str | int]

# A record of training has this key if the run was resumed, and its earlier work was done in another environment.
RESUMED = "resumed_from"
# By these, a user or a sweep chooses torch's threads.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
_LINUX_DESCRIPTION = Path("/proc/cpuinfo")


def software() -> Environment:
    """Return what every run depends on. `devices.py` adds torch and the hardware, for a run that has a network."""
    return {
        "pbb": __version__,
        "source": _source_hash(),
        "python": platform.python_version(),
        "numpy": np.__version__,
    }


def libraries_that_train() -> Environment:
    return {name: _version_of(name) for name in ("scipy", "scikit-learn")}


_version_of = functools.cache(importlib.metadata.version)


def environment_without_torch() -> Environment:
    """Return all that decides how NumPy and scikit-learn round on one thread, whatever the number of cores."""
    values = (np.arange(1 << 15) * 40_503 % 65_521 / 65_521).reshape(128, 256)
    digest = hashlib.sha256()
    with threadpool_limits(1):  # the processor's name may be hidden, so its kernels are told by their results
        for matrix in (values, values.astype(np.float32)):
            for result in (matrix @ matrix[::2].T, matrix.sum(1), np.exp(matrix), np.arcsinh(matrix)):
                digest.update(result.tobytes())
    return software() | {
        **libraries_that_train(),
        "device": "cpu",
        "processor": processor_field("model name"),
        "rounding": digest.hexdigest()[:12],
        "precision": "float32",
    }


@functools.cache
def processor_field(field: str) -> str:
    """Return a field of /proc/cpuinfo or, on another system, a line such as "AMD64 Family 25, AuthenticAMD"."""
    lines = _LINUX_DESCRIPTION.read_text().splitlines() if _LINUX_DESCRIPTION.exists() else []
    values = (line.partition(":")[2].strip() for line in lines if line.startswith(field))
    return next(values, None) or platform.processor() or platform.machine()


def usable_cores() -> int:
    """Return how many cores this process can keep busy, given its affinity and any container's CPU quota."""
    import joblib  # slow to import, and most commands never ask

    return joblib.cpu_count()


def keep_freed_memory() -> None:
    """Stop glibc from returning each large array to the kernel, only to fault it in again in the next step."""
    if platform.libc_ver()[0] != "glibc":
        return
    trim_threshold, mmap_threshold, arena_max = -1, -3, -8
    libc = ctypes.CDLL(None)
    libc.mallopt(arena_max, 1)  # or each thread would keep freed memory of its own
    # glibc 2.34 and older refuse more than 32 MiB. Setting the trim threshold alone would do harm, because it
    # stops glibc from raising the other by itself.
    if any(libc.mallopt(mmap_threshold, megabytes << 20) for megabytes in (64, 32)):
        libc.mallopt(trim_threshold, 512 << 20)


@functools.cache
def _source_hash() -> str:
    """Return a hash of pbb's code, since two checkouts of one version may train or word a page differently."""
    package = Path(__file__).parent.parent
    files = sorted([*package.rglob("*.py"), *package.glob("report/templates/*")], key=Path.as_posix)
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    return hashlib.sha256(source.encode()).hexdigest()[:12]
