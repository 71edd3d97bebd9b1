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
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from pbb_cli.config import overrides
from pbb_cli.config.inherit import inherit_settings
from pbb_cli.config.quick import HYDRA_ERRORS, QuickComposer
from pbb_cli.errors import InputError, hydra_quoted
from pbb_cli.runtime.monitor import Progress, counting
from pbb_cli.settings.keys import all_keys, ignored_by
from pbb_cli.settings.own import GROUPS
from pbb_cli.settings.schema import Config
from pbb_cli.settings.validate import flatten, unknown_key, validate

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ inside the package; a checkout has it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent.parent / "conf"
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
    hydra_config: DictConfig
    given: tuple[str, ...]  # the keys on the command line

    @property
    def warnings(self) -> list[str]:
        """Of the given keys that a job's method, or else every job, has no use for."""
        unread: dict[str, list[str]] = defaultdict(list)
        for key in dict.fromkeys(self.given):
            whole = f"{key}.name" if key in GROUPS else key
            configs = (job.config for job in self.jobs if whole not in job.config.method.REFUSES)
            choices = dict.fromkeys(ignored_by(config, whole) for config in configs)
            for choice in filter(None, choices):
                if choice.startswith("method=") or None not in choices:
                    unread[choice].append(key)
        return [
            f"{choice} ignores {', '.join(keys)}. `pbb train --cfg job …` shows the settings that it reads."
            for choice, keys in unread.items()
        ]


def groups() -> dict[str, list[str]]:
    """The built-in options of each config group."""
    folders = sorted(folder for folder in CONF.glob("[!_]*") if folder.is_dir())
    return {folder.name: sorted(file.stem for file in folder.glob("[!_]*.yaml")) for folder in folders}


@contextmanager
def hydra_context() -> Iterator[None]:
    with hydra.initialize_config_dir(config_dir=str(CONF), job_name="pbb", version_base="1.3"):
        yield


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


def _values_of_job(quick: QuickComposer, arguments: Sequence[str]) -> dict[str, Any]:
    """The same as `_values(compose(arguments))`, and far sooner."""
    found = quick.compose(arguments)
    if found and (plain := _plain_optimizer(found.choices, flatten(found.values).get, arguments)):
        found = quick.compose([*arguments, f"optimizer={plain}"])
    return found.values if found else _values(compose(arguments))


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
    sweep: bool = False,
    config_dir: Path | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Every job that a command line asks for. All are validated before any of them starts."""
    arguments = [_without_needless_refusal(overrides.protect_path(each, sweep=sweep)) for each in arguments]
    given = tuple(overrides.key_of(argument) for argument in arguments)
    swept = [argument for argument in arguments if overrides.parse(argument).is_sweep_override()]
    if swept and not sweep:
        raise InputError(f"{swept[0]} has several values. Add -m to run a sweep.")
    if config_dir is not None:
        arguments.append(_search_path(config_dir))
    with hydra_context():
        base = compose([argument for argument in arguments if argument not in swept])
        if not sweep:
            return Plan((Job(_to_config(_values(base), arguments)),), _folder(base, "run"), base, given)
        preset = base.hydra.sweeper.get("params") or {}
        axes = [f"{key}={values}" for key, values in preset.items() if key not in given]
        arguments = [*map(_without_needless_refusal, axes), *arguments]
        jobs = _jobs(arguments, QuickComposer(base), progress or Progress())
        return Plan(jobs, _folder(base, "sweep") or _folder(base, "run"), base, given)


def _jobs(arguments: Sequence[str], quick: QuickComposer, progress: Progress) -> tuple[Job, ...]:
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


def _search_path(config_dir: Path) -> str:
    if not config_dir.is_dir():
        raise InputError(f"--config-dir {config_dir} is not a folder.")
    for file in sorted(config_dir.rglob("*.yaml")):
        if (CONF / file.relative_to(config_dir)).exists() and config_dir.resolve() != CONF:
            raise InputError(f"{file} has the name of a built-in config, which would hide it. Rename it.")
    return f"hydra.searchpath=[{hydra_quoted(f'file://{config_dir.resolve()}')}]"


def _folder(composed: DictConfig, kind: str) -> Path | None:
    try:
        folder = composed.hydra[kind].dir
    except OmegaConfBaseException as error:
        raise InputError(f"Cannot resolve hydra.{kind}.dir: {str(error).splitlines()[0]}") from None
    return Path(overrides.absolute(str(folder))) if folder else None


def _values(composed: DictConfig) -> dict[str, Any]:
    job = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    try:
        return cast(dict[str, Any], OmegaConf.to_container(job, resolve=True, throw_on_missing=True))
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} has no value. Add {error.full_key}=… to the command.") from None
    except OmegaConfBaseException as error:
        raise InputError(f"Cannot resolve {error.full_key}: {str(error).splitlines()[0]}") from None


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
        options = [name for name in getattr(error, "options", None) or () if not name.startswith("_")]
        return f"{group}={name} does not exist. Choose from {', '.join(options)}."
    if unknown := re.search(r"Could not override '([^']+)'", text):
        key = unknown[1]
        if owners := [owner for each in all_keys() if each.name == key for owner in each.options]:
            return f"{key} applies only to {key.partition('.')[0]}={' or '.join(owners)}. Add that, or remove {key}."
        return unknown_key(key)
    cause = " ".join(text.split("\n\n")[0].split())
    return f"Cannot compose the config from {' '.join(arguments)}: {cause}"
