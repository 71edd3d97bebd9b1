"""The software and the hardware of a run, as its files record them."""

import functools
import hashlib
import importlib.metadata
import platform
from pathlib import Path

import numpy as np
import torch

from pbb_cli import __version__
from pbb_cli.runtime import devices, processor

Environment = dict[str, str | int]

# A record of training has this key if the run was resumed, and its earlier work was done in another environment.
RESUMED = "resumed_from"


def environment_of(device: torch.device) -> Environment:
    return {
        "pbb": __version__,
        "source": _source_hash(),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "device": devices.describe(device),
        "threads": torch.get_num_threads(),
    }


def training_environment(device: torch.device, *, precision: str, kernels: str) -> Environment:
    """Return all that decides how training rounds. On a CPU, the same settings and data then give the same bits."""
    return environment_of(device) | {
        **{name: _version_of(name) for name in ("scipy", "scikit-learn")},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "processor": processor.name(),
        "rounding": processor.rounding(),
        "precision": precision,
        "kernels": kernels,
        "float32_products": "oneDNN" if device.type == "cpu" and processor.prefers_onednn() else "default",
    }


_version_of = functools.cache(importlib.metadata.version)


@functools.cache
def _source_hash() -> str:
    """Return a hash of pbb's code, since two checkouts of one version may train or word a page differently."""
    package = Path(__file__).parent.parent
    files = sorted([*package.rglob("*.py"), *package.glob("report/templates/*")], key=Path.as_posix)
    source = "".join(file.read_text(encoding="utf-8") for file in files)
    return hashlib.sha256(source.encode()).hexdigest()[:12]
