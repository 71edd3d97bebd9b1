"""Imports the functions that a user names, and reports their faults. Nothing else in pbb runs outside code."""

import importlib
import importlib.util
import numbers
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pbb_cli.errors import InputError, ModelError, as_pbb_error

GIVEN = "given"  # the target of a module that a Python caller handed over
_given: ContextVar[Callable[..., Any] | None] = ContextVar("given", default=None)
_LIBRARIES = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(__file__).parent), "<")
_WRONG_DEVICE = re.compile(r"same device|torch\.cuda\.\w+Tensor|CUDA enabled|NVIDIA driver|No CUDA GPUs")


def cause_of(error: BaseException) -> str:
    """Return the error as one line, which ends with the last place in the user's own files that it passed through."""
    text = " ".join(str(error).split())[:300].rstrip(".")
    cause = f"{type(error).__name__}: {text}" if text else type(error).__name__
    frames = traceback.extract_tb(error.__traceback__)
    if own := [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]:
        return f"{cause}, at line {own[-1].lineno} of {Path(own[-1].filename).name}"
    return cause


def remedy_for(error: BaseException, otherwise: str) -> str:
    """Return the remedy for a model's error, which is `otherwise` unless its `forward` chose a device of its own."""
    if _WRONG_DEVICE.search(str(error)):
        return "Make its forward use the device of its input, as in `.to(x.device)`."
    return otherwise


@contextmanager
def blaming_model(doing: str, remedy: str) -> Iterator[None]:
    """Turn what a supplied model raises into a short message. Running out of memory is handled elsewhere."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if as_pbb_error(error) and not isinstance(error, OSError):
            raise
        raise ModelError(
            f"The model fails {doing} ({cause_of(error)}). {remedy_for(error, remedy)}"
        ) from error


@contextmanager
def giving(make: Callable[..., Any] | None) -> Iterator[None]:
    """Make the target `given` stand for `make`, which builds the module that a Python caller handed over."""
    token = _given.set(make)
    try:
        yield
    finally:
        _given.reset(token)


def import_target(target: str, key: str) -> Callable[..., Any]:
    """Return the function that `module:function` or `FILE.py:function` names. The working directory is searched too."""
    if target == GIVEN:
        if make := _given.get():
            return make
        raise InputError(
            "This run's module was made in Python. Open it with pbb_cli.api.load(folder, module=…)."
        )
    source, _, name = target.rpartition(":")
    if not source or not name:
        raise InputError(f"{key}={target} must be module:function, or FILE.py:function.")
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(
            f"Cannot import {target}: there is no such file. Check {key}. An export needs the file beside it."
        )
    folder = str(Path(source).parent if source.endswith(".py") else Path.cwd())
    sys.path.insert(0, folder)
    try:
        found = getattr(
            _import_file(Path(source)) if source.endswith(".py") else importlib.import_module(source), name
        )
    except Exception as error:
        raise InputError(f"Cannot import {target} ({cause_of(error)}). Check {key}.") from None
    except SystemExit as error:  # as a training script does, when it parses our command line
        raise InputError(
            f"Importing {target} ends the program ({cause_of(error)}). "
            'Move that code under `if __name__ == "__main__":`.'
        ) from None
    finally:
        sys.path.remove(folder)
    if not callable(found):
        raise InputError(f"{target} is not a function or a class. Check {key}.")
    return found


def call(function: Callable[..., Any], target: str, *arguments: Any) -> Any:
    """Return the value of the user's objective or bound, and turn what it raises into a short message."""
    try:
        return function(*arguments)
    except Exception as error:
        raise InputError(f"{target} failed ({cause_of(error)}). It is given risk, kl, n and delta.") from None


def own_bound(target: str, key: str) -> Callable[[float, float, int, float], float]:
    """Return the user's bound: a function of the empirical risk, the KL, n and δ, whose proof pbb cannot check."""
    function = import_target(target, key)

    def bound(risk: float, kl: float, n: int, delta: float) -> float:
        value = call(function, target, risk, kl, n, delta)
        if not (isinstance(value, numbers.Real) and value >= 0):  # type: ignore[operator]
            raise InputError(f"{target} returned {value!r:.40}. A bound must return a number from 0 up.")
        return min(1.0, float(value))

    return bound


def _import_file(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"pbb_user_{path.stem}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def named_code(config: Mapping[str, Any]) -> list[str]:
    """Return the targets that a config would import."""
    sections = (
        section for key, section in config.items() if key != "dataset" and isinstance(section, Mapping)
    )
    return [str(section["target"]) for section in sections if section.get("target") not in (None, GIVEN)]


def require_consent(configs: Iterable[Mapping[str, Any]], folder: Path, *, allowed: bool) -> None:
    """Refuse a stored run that names code, unless the user has allowed it. Such a run may come from anyone."""
    for config in () if allowed else configs:
        for target in named_code(config):
            raise InputError(
                f"{folder} names the Python code {target!r:.200}. If you trust it, add --allow-code."
            )
