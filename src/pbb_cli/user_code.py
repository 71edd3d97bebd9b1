"""Imports and calls the code that a user names, and reports its faults. Nothing else in pbb runs outside code."""

import copy
import functools
import importlib
import importlib.util
import inspect
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pbb_cli.errors import InputError, ModelError, as_pbb_error

CODE_KEYS = (
    *("dataset.source", "architecture.target", "prior.target", "objective.target", "objective.loss"),
    *("method.target", "certify.target", "certify.perturbation"),
)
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
    if not (callable(found) or key == "dataset.source"):  # which may be the data set itself
        raise InputError(f"{target} is not a function or a class. Check {key}.")
    return found


@dataclass(frozen=True)
class Code:
    """A function or a class of the user's, with the arguments that the settings give it.

    It is called with those `args`, and with each argument that pbb offers and it names.
    """

    key: str  # the setting that names it
    target: str
    args: Mapping[str, Any] = field(default_factory=dict)
    built_in: Callable[..., Any] | None = None  # one of pbb's own components, in the target's place

    @functools.cached_property
    def loaded(self) -> Any:
        return self.built_in or import_target(self.target, self.key)

    def __call__(self, *given: Any, **offered: Any) -> Any:
        self.require_arguments(offered)
        return self.run(self.loaded, *given, **offered, args=self.args)

    def function(self, **offered: Any) -> Callable[..., Any]:
        """Return the function with its `args` filled in or, for a class, an object that is made from them."""
        if inspect.isclass(self.loaded):
            return self(**offered)
        self.require_arguments(offered)
        return functools.partial(self.loaded, **copy.deepcopy(self.args)) if self.args else self.loaded

    def run(
        self, function: Callable[..., Any], /, *given: Any, args: Mapping[str, Any] = {}, **offered: Any
    ) -> Any:
        """Call the code, or a part of it, and turn what it raises into a short message."""
        named = {name: offered[name] for name in parameters_of(function)[len(given) :] if name in offered}
        try:
            return function(*given, **named, **copy.deepcopy(dict(args)))
        except (Exception, SystemExit) as error:
            if self.built_in or (as_pbb_error(error) and not isinstance(error, OSError)):
                raise
            offer = f" It may take {', '.join(offered)}." if offered and isinstance(error, TypeError) else ""
            remedy = remedy_for(error, f"Mend it, or check {self.key}.")
            raise InputError(f"{self.target} failed ({cause_of(error)}).{offer} {remedy}") from error

    def takes(self, name: str) -> bool:
        return name in (named := parameters_of(self.loaded)) or "**" in named

    def require_arguments(self, offered: Collection[str] = ()) -> None:
        """Refuse any of `args` that the code would not receive (V15)."""
        for name in self.args:
            key = f"{self.key.partition('.')[0]}.args.{name}"
            if name in offered:
                raise InputError(f"pbb itself gives {name} to {self.target}. Rename {key}, or remove it.")
            if not self.takes(name):
                known = ", ".join(parameters_of(self.loaded)) or "none"
                raise InputError(f"{self.target} has no argument {name}: it has {known}. Check {key}.")


def require_taken(codes: Sequence[Code]) -> None:
    """Import the code of one section, and refuse any of its `args` that none of it takes."""
    functions = [code for code in codes if callable(code.loaded)]
    for code in functions[:1]:
        others = {
            name: value for name, value in code.args.items() if not any(it.takes(name) for it in functions)
        }
        replace(code, args=others, built_in=code.loaded).require_arguments()


def parameters_of(function: Callable[..., Any]) -> list[str]:
    """Return the names of the arguments that a function, a class or a torch module takes, with ** if it takes any."""
    if inspect.isclass(function):
        # These constructors only seem to take any.
        if function.__init__.__qualname__ in ("object.__init__", "Module.__init__"):
            return []
    else:
        function = getattr(function, "forward", function)
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # it is written in C
        return ["**"]
    return ["**" if each.kind is each.VAR_KEYWORD else each.name for each in parameters]


def own_bound(code: Code) -> Callable[..., float]:
    """Return the user's bound: a function of the empirical risk, the KL, n and δ, whose proof pbb cannot check.

    It may name `variance` too. Unless that was measured, it is the most that losses in [0, 1] can have with a mean of
    at most `risk`, which losses of 0 and 1 attain.
    """
    function = code.function()

    def bound(risk: float, kl: float, n: int, delta: float, variance: float | None = None) -> float:
        if variance is None:
            variance = min(risk, 0.5) * (1 - min(risk, 0.5)) * n / max(1, n - 1)
        value = code.run(function, risk, kl, n, delta, variance=variance)
        value = value.item() if getattr(value, "ndim", None) == 0 else value
        if not (isinstance(value, int | float) and value >= 0):
            raise InputError(f"{code.target} returned {value!r:.40}. A bound must return a number from 0 up.")
        return min(1.0, float(value))

    return bound


def _import_file(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"pbb_user_{path.stem}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def targets_in(section: str, values: Mapping[str, Any]) -> dict[str, str]:
    """Return the targets that one section of a config names, by the last part of their keys."""
    names = (key.partition(".")[2] for key in CODE_KEYS if key.startswith(f"{section}."))
    found = {name: str(values[name]) for name in names if values.get(name) is not None}
    return {name: target for name, target in found.items() if name != "loss" or ":" in target}


def named_code(config: Mapping[str, Any]) -> list[str]:
    """Return the targets that a config would import."""
    sections = (targets_in(key, section) for key, section in config.items() if isinstance(section, Mapping))
    return [target for targets in sections for target in targets.values() if target != GIVEN]


def title(section: Mapping[str, Any]) -> str:
    """Return what an option is called: its title, or the name of the user's function, or else its own name."""
    target = section.get("source" if "split_seed" in section else "target")  # a table's target is a column
    name = None if target in (None, GIVEN) else str(target).rpartition(":")[2]
    return str(section.get("title") or name or section["name"])


def require_consent(configs: Iterable[Mapping[str, Any]], folder: Path, *, allowed: bool) -> None:
    """Refuse a stored run that names code, unless the user has allowed it. Such a run may come from anyone."""
    for config in () if allowed else configs:
        for target in named_code(config):
            raise InputError(
                f"{folder} names the Python code {target!r:.200}. If you trust it, add --allow-code."
            )
