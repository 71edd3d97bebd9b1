"""Finds a component by name: `objective=quad` is the module `training/objectives/quad.py`."""

import functools
import importlib
from pathlib import Path
from types import ModuleType

_PACKAGES = {
    "architecture": "architectures",
    "dataset": "data.sources",
    "distribution": "stochastic.families",
    "estimator": "certify.estimators",
    "method": "methods",
    "objective": "training.objectives",
    "optimizer": "training.optimizers",
    "prior": "training.priors",
}


@functools.cache
def names(kind: str) -> list[str]:
    """The components of one kind, found without importing them (and so without importing torch)."""
    folder = Path(__file__).parent.joinpath(*_PACKAGES[kind].split("."))
    return sorted(file.stem for file in folder.glob("[!_]*.py"))


def load(kind: str, name: str) -> ModuleType:
    """Imports a component. Only our own modules qualify, so a stored name cannot run foreign code."""
    if name not in names(kind):
        raise LookupError(f"no {kind} is called {name!r}")
    return importlib.import_module(f"pbb_cli.{_PACKAGES[kind]}.{name}")
