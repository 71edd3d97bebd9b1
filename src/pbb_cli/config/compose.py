"""Composes `conf/` and a command line into validated configs, through Hydra."""

import functools
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from pbb_cli import components
from pbb_cli.config import overrides
from pbb_cli.config.files import CONF, options_in
from pbb_cli.config.inherit import inherit_settings
from pbb_cli.config.quick import HYDRA_ERRORS, Composition, QuickComposer, sources_of, standard_sources
from pbb_cli.config.unused import USE_LOGGER, USE_TUNE, asks_for_sweep, launcher_of, unused_settings
from pbb_cli.errors import InputError
from pbb_cli.runtime.monitor import Progress, counting
from pbb_cli.settings.keys import GROUPS, all_keys, ignored_by
from pbb_cli.settings.schema import Config
from pbb_cli.settings.validate import flatten, unknown_key, validate

log = logging.getLogger(__name__)

_MANY_JOBS = 50  # fewer are checked in a moment
_RENAMED = ("optimizer", "distribution")  # groups that may be chosen by their `name` key alone


@dataclass(frozen=True)
class Job:
    config: Config
    swept: tuple[str, ...] = ()  # the overrides that tell this job from the others of its sweep


@dataclass(frozen=True)
class Plan:
    jobs: tuple[Job, ...]
    folder: Path | None  # where the user wants the run or the sweep
    ask_hydra: Callable[[], DictConfig]  # for `hydra_config`, which most runs never need
    given: tuple[str, ...]  # the keys on the command line, but for those that are set to null
    is_sweep: bool = False
    unused_by_hydra: tuple[str, ...] = ()  # a message for each of Hydra's own settings that has no effect

    @functools.cached_property
    def hydra_config(self) -> DictConfig:
        """Hydra's composition of the arguments that are not swept, its own `hydra` node included."""
        return self.ask_hydra()

    def require_obeyed(self) -> None:
        """Refuses any given setting that no job would obey (V15)."""
        unread: dict[str, list[str]] = defaultdict(list)
        for key in dict.fromkeys(self.given):
            if choice := ignored_by_all([job.config for job in self.jobs], key):
                unread[choice].append(key)
        faults = [
            f"{choice} does not read {', '.join(keys)}. Remove {'them' if keys[1:] else 'it'}, or add `--cfg job` to "
            "`pbb train` to see the settings that it reads."
            for choice, keys in unread.items()
        ]
        if faults or self.unused_by_hydra:
            raise InputError(" ".join([*faults, *self.unused_by_hydra]))


def ignored_by_all(configs: Sequence[Config], key: str) -> str | None:
    """Return the choice that leaves a key or a group without effect in the first config, if it has none in any.

    A key that a method `REFUSES` has a message of its own.
    """
    whole = f"{key}.name" if key in GROUPS else key
    choices = [None if whole in config.method.REFUSES else ignored_by(config, whole) for config in configs]
    return choices[0] if all(choices) else None


def asked_for(arguments: Sequence[str]) -> tuple[str, ...]:
    """Return the keys of the arguments that ask for something. A setting of null does not."""
    return tuple(overrides.key_of(argument) for argument in arguments if not argument.endswith("=null"))


def groups() -> dict[str, list[str]]:
    """The built-in options of each config group."""
    return options_in([CONF])


@contextmanager
def hydra_context() -> Iterator[None]:
    with hydra.initialize_config_dir(config_dir=str(CONF), job_name="pbb", version_base="1.3"):
        yield


@contextmanager
def resolving(composed: DictConfig) -> Iterator[None]:
    """Lets an interpolation such as ${hydra:runtime.cwd} read from `composed`."""
    current: Any = HydraConfig.instance()  # its `set_config` would make `composed` read-only
    earlier, current.cfg = current.cfg, composed
    try:
        yield
    finally:
        current.cfg = earlier


def unresolved(key: str, error: Exception) -> InputError:
    return InputError(f"Cannot resolve {key}: {str(error).splitlines()[0]}")


def compose(arguments: Sequence[str]) -> DictConfig:
    """Hydra's composition, its own `hydra` node included. Call it inside `hydra_context`."""
    try:
        composed = hydra.compose("config", list(arguments), return_hydra_config=True)
        select = functools.partial(OmegaConf.select, composed)
        if plain := _plain_optimizer(composed.hydra.runtime.choices, select, arguments):
            return hydra.compose("config", [*arguments, f"optimizer={plain}"], return_hydra_config=True)
        return composed
    except HYDRA_ERRORS as error:
        raise InputError(_explain(error, arguments)) from None
    except (AssertionError, AttributeError):  # OmegaConf cannot add to these while they are null
        if not any(overrides.key_of(each).startswith("hydra.sweeper.params") for each in arguments):
            raise
        raise InputError(
            "Only a YAML file can start hydra.sweeper.params. On the command line, write `-m seed=0,1,2`."
        ) from None
    except KeyError as error:  # Hydra wraps every other in an error of its own
        raise InputError(
            f"hydra.job.env_copy names {error}, which is not in the environment. Set it, or remove it there."
        ) from None


def _values_of_job(quick: QuickComposer, arguments: Sequence[str]) -> dict[str, Any]:
    """The same as `_values(compose(arguments))`, and far sooner."""
    found = _compose_quickly(quick, arguments)
    return found.values if found else _values(compose(arguments))


def _compose_quickly(quick: QuickComposer, arguments: Sequence[str]) -> Composition | None:
    found = quick.compose(arguments)
    if found and (plain := _plain_optimizer(found.choices, flatten(found.values).get, arguments)):
        return quick.compose([*arguments, f"optimizer={plain}"])
    return found


def _plain_optimizer(
    choices: Mapping[str, str | None], select: Callable[[str], Any], arguments: Sequence[str]
) -> str | None:
    """A data-free prior brings `optimizer=damped`. That default gives way to settings that it cannot work with."""
    if choices.get("optimizer") != "damped" or "optimizer" in map(overrides.key_of, arguments):
        return None
    is_renamed = any(select(f"{group}.name") != choices.get(group) for group in _RENAMED)
    if not is_renamed and select("train.relative"):
        return None
    return "adam" if choices.get("dataset") == "table" else "sgd"


def plan(
    arguments: Sequence[str],
    *,
    sweep: bool | None = False,
    config_dir: Path | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Every job that a command line asks for. All are validated before any of them starts.

    With `sweep=None`, `hydra.mode=MULTIRUN` makes it a sweep, if it has values to sweep or a launcher.
    """
    prepared = _prepared(arguments, config_dir, sweep=bool(sweep))
    given = tuple(map(overrides.key_of, arguments))
    swept = _swept(prepared)
    may_be_sweep = _may_set_mode(given, config_dir) if sweep is None else sweep
    if swept and not may_be_sweep:
        raise _needs_sweep(swept[0])
    with hydra_context():
        if not (sweep or swept) and (ordinary := _ordinary_run(prepared)):
            return ordinary
        base = compose([argument for argument in prepared if argument not in swept])
        if sweep is None and asks_for_sweep(base):
            as_sweep = _prepared(arguments, config_dir, sweep=True)
            if _swept(as_sweep) or preset_axes(base, given) or launcher_of(base) != "basic":
                sweep, prepared = True, as_sweep
        if sweep:
            prepared = [*preset_axes(base, given), *prepared]
            jobs = _jobs(prepared, QuickComposer(sources_of(base)), progress or Progress())
        elif swept:
            raise _needs_sweep(swept[0])
        else:
            jobs = (Job(_to_config(_values(base), prepared)),)
        return Plan(
            jobs,
            folder=(_folder(base, "sweep") if sweep else None) or _folder(base, "run"),
            ask_hydra=lambda: base,
            given=asked_for(arguments),
            is_sweep=bool(sweep),
            unused_by_hydra=tuple(unused_settings(base, _defaults, given, sweep=bool(sweep))),
        )


def _ordinary_run(arguments: Sequence[str]) -> Plan | None:
    """The plan for one run that uses built-in files alone, and asks nothing of Hydra but a folder. Otherwise None."""
    folder = ""
    for argument in arguments:
        if "${" in argument:  # it may refer to Hydra's own settings
            return None
        if argument.startswith("hydra.run.dir="):
            value = overrides.parse(argument).value()
            if not isinstance(value, str) or value == MISSING:
                return None
            folder = value
        elif "hydra" in argument.partition("=")[0]:
            return None
    found = _compose_quickly(_built_in_files(), arguments)
    if not found or found.configures_hydra:
        return None

    def ask_hydra() -> DictConfig:
        with hydra_context():
            return compose(arguments)

    return Plan(
        (Job(_to_config(found.values, arguments)),),
        folder=Path(overrides.absolute(folder)) if folder else None,
        ask_hydra=ask_hydra,
        given=asked_for(arguments),
    )


@functools.cache
def _built_in_files() -> QuickComposer:
    """They are read once in a process. A user's own files may change, so those are read for each plan."""
    return QuickComposer(standard_sources())


def unchecked(arguments: Sequence[str], config_dir: Path | None = None) -> DictConfig:
    """Hydra's composition of one run, which may lack values or have wrong ones."""
    prepared = _prepared(arguments, config_dir, sweep=False)
    if swept := _swept(prepared):
        raise InputError(
            f"{swept[0]} has several values. Give it one, or use `-m --cfg job` to see every job."
        )
    with hydra_context():
        return compose(prepared)


@functools.cache
def _defaults() -> DictConfig:
    return compose([])


def _prepared(arguments: Sequence[str], config_dir: Path | None, *, sweep: bool) -> list[str]:
    """The arguments as Hydra is to read them."""
    prepared = [_without_needless_refusal(overrides.protect_path(each, sweep=sweep)) for each in arguments]
    return prepared if config_dir is None else _with_search_path(prepared, config_dir)


def _swept(arguments: Sequence[str]) -> list[str]:
    """The arguments that have several values."""
    _refuse_intervals(arguments)
    return [argument for argument in arguments if overrides.parse(argument).is_sweep_override()]


def _refuse_intervals(arguments: Sequence[str]) -> None:
    for argument in arguments:
        if overrides.parse(argument).is_interval_sweep():
            raise InputError(f"{argument} has no list of values for a sweep to run. {USE_TUNE}")


def _may_set_mode(given: Sequence[str], config_dir: Path | None) -> bool:
    return config_dir is not None or any(key in ("hydra.mode", "hydra.searchpath") for key in given)


def _needs_sweep(argument: str) -> InputError:
    return InputError(f"{argument} has several values. Add -m to run a sweep.")


def preset_axes(composed: DictConfig, given: Sequence[str]) -> list[str]:
    """`hydra.sweeper.params`: the values that a preset sweeps, as arguments. The command line's keys win."""
    try:
        axes = OmegaConf.select(composed, "hydra.sweeper.params") or {}
        if isinstance(axes, Mapping):
            return [
                _without_needless_refusal(f"{key}={values}")
                for key, values in axes.items()
                if key not in given
            ]
    except OmegaConfBaseException as error:
        raise unresolved("hydra.sweeper.params", error) from None
    raise InputError("hydra.sweeper.params must give the values for each key, as in `seed: 0,1,2`.")


def _jobs(arguments: Sequence[str], quick: QuickComposer, progress: Progress) -> tuple[Job, ...]:
    _refuse_intervals(arguments)  # a preset may have brought one
    jobs, expanded = [], overrides.expand(arguments)
    if len(expanded) >= _MANY_JOBS:
        log.info("Checking the settings of %s jobs", f"{len(expanded):,}")
    with counting("checking", len(expanded), progress) as count:
        for own in expanded:
            swept = tuple(argument.removeprefix("++") for argument in own if argument not in arguments)
            jobs.append(Job(_to_config(_values_of_job(quick, own), own), swept))
            count()
    return tuple(jobs)


def _without_needless_refusal(argument: str) -> str:
    """Hydra would refuse +key for a key that a YAML file lists, and another method's key in a sweep of both."""
    if argument.startswith(("+", "method.")) and overrides.key_of(argument) in {
        key.name for key in all_keys()
    }:
        return f"++{argument.lstrip('+')}"
    return argument


def _with_search_path(arguments: Sequence[str], config_dir: Path) -> list[str]:
    """`config_dir` comes before any `hydra.searchpath` that is given."""
    if not config_dir.is_dir():
        raise InputError(f"--config-dir {config_dir} is not a folder.")
    for file in sorted(config_dir.rglob("*.yaml")):
        if (CONF / file.relative_to(config_dir)).exists() and config_dir.resolve() != CONF:
            raise InputError(f"{file} has the name of a built-in config, which would hide it. Rename it.")
    paths, others = [f"file://{config_dir.resolve()}"], []
    for argument in arguments:
        if overrides.key_of(argument) == "hydra.searchpath" and isinstance(
            listed := overrides.parse(argument).value(), list
        ):
            paths += overrides.unescaped(listed)
        else:
            others.append(argument)
    return [*others, overrides.spell("hydra.searchpath", paths)]


def _folder(composed: DictConfig, kind: str) -> Path | None:
    try:
        with resolving(composed):
            folder = composed.hydra[kind].dir
    except OmegaConfBaseException as error:
        raise unresolved(f"hydra.{kind}.dir", error) from None
    return Path(overrides.absolute(str(folder))) if folder else None


def _values(composed: DictConfig) -> dict[str, Any]:
    job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    try:
        with resolving(composed):
            return cast(dict[str, Any], OmegaConf.to_container(job, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} has no value. Add {error.full_key}=… to the command.") from None
    except OmegaConfBaseException as error:
        raise unresolved(str(error.full_key), error) from None


def _to_config(values: dict[str, Any], arguments: Sequence[str]) -> Config:
    dataset = values.get("dataset")
    for key in ("root", "path", "test_path"):
        if isinstance(dataset, dict) and isinstance(dataset.get(key), str):
            dataset[key] = overrides.absolute(dataset[key])
    for name in ("architecture", "objective", "certify"):
        section = values[name] if isinstance(values.get(name), dict) else {}
        weights, target = section.get("weights"), section.get("target")
        if isinstance(weights, str) and not weights.startswith("hub:"):
            section["weights"] = overrides.absolute(weights)
        if isinstance(target, str) and target.rpartition(":")[0].endswith(".py"):
            section["target"] = overrides.absolute(target)
    inherit_settings(values, arguments)
    built_in = set(components.names("objective")) - {"custom"}
    named = {f"objective{key}={name}" for key in ("", ".name") for name in built_in}
    # A target selects objective=custom, unless another one is named.
    if any(argument.lstrip("+") in named for argument in arguments):
        values["objective"]["target"] = None
    return validate(values)


def _explain(error: Exception, arguments: Sequence[str]) -> str:
    """Hydra's own advice for an unknown key is to prefix it with +, which would hide a misspelling."""
    text = str(error)
    if missing := re.search(r"Could not find '([^']+)/([^/']+)'", text):
        group, name = missing.groups()
        if group == "hydra/launcher":
            return (
                f"The launcher {name} is not installed. In the pbb checkout, run `pip install '.[joblib]'` "
                "for joblib or `pip install '.[slurm]'` for submitit_slurm and submitit_local."
            )
        if group.startswith("hydra/sweeper"):
            return f"The sweeper {name} is not installed, and pbb would not use it. {USE_TUNE}"
        if group == "hydra/callbacks":
            return f"hydra/callbacks={name} does not exist, and pbb runs no callbacks. {USE_LOGGER}"
        options = [name for name in getattr(error, "options", None) or () if not name.startswith("_")]
        return f"{group}={name} does not exist. Choose from {', '.join(options)}."
    if unknown := re.search(r"Could not override '([^']+)'", text):
        key = unknown[1]
        if key.startswith(("hydra.sweeper", "hydra/sweeper", "tune.")):
            return f"{key} is not a setting of `pbb train`. {USE_TUNE}"
        if key.startswith(("hydra.callbacks", "hydra/callbacks")):
            return f"There is no setting {key}, and pbb runs no callbacks. {USE_LOGGER}"
        if key.startswith("hydra.launcher."):
            return (
                f"This launcher has no {key}. Choose one with hydra/launcher=NAME, and add "
                "`--cfg hydra -p hydra.launcher` to list its settings."
            )
        if owners := [owner for each in all_keys() if each.name == key for owner in each.options]:
            return f"{key} applies only to {key.partition('.')[0]}={' or '.join(owners)}. Add that, or remove {key}."
        return unknown_key(key)
    cause = " ".join(text.split("\n\n")[0].split())
    return f"Cannot compose the config from {' '.join(arguments)}: {cause}"
