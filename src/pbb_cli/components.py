"""Finds a component by name: `objective=quad` is the module `networks/training/objectives/quad.py`."""

import functools
import importlib
from pathlib import Path
from types import ModuleType

_PACKAGES = {
    "architecture": "networks.architectures",
    "dataset": "data.sources",
    "distribution": "networks.stochastic.families",
    "estimator": "certify.estimators",
    "method": "methods",
    "objective": "networks.training.objectives",
    "optimizer": "networks.training.optimizers",
    "prior": "networks.training.priors",
}


@functools.cache
def _files(kind: str) -> dict[str, Path]:
    folder = Path(__file__).parent.joinpath(*_PACKAGES[kind].split("."))
    files = {file.stem: file for file in folder.glob("[!_]*.py")}
    files |= {file.parent.name: file for file in folder.glob("*/__init__.py")}
    return {name: files[name] for name in sorted(files) if name not in ("base", "shared")}


def names(kind: str) -> list[str]:
    """The components of one kind, found without importing them (and so without importing torch)."""
    return list(_files(kind))


def load(kind: str, name: str) -> ModuleType:
    """Imports a component. Only our own modules qualify, so a stored name cannot run foreign code."""
    if name not in _files(kind):
        raise LookupError(f"no {kind} is called {name!r}")
    return importlib.import_module(f"pbb_cli.{_PACKAGES[kind]}.{name}")
