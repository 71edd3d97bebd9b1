"""Finds the settings of Hydra's own that a user has changed, and that would have no effect.

Hydra composes the settings and launches a sweep's jobs, but `pbb` runs each job itself. So any change to the `hydra`
section is refused unless it is known to be used.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from omegaconf import MISSING, DictConfig, OmegaConf

from pbb_cli.settings.validate import flatten

USE_TUNE = "To search for good settings with Optuna, use `pbb tune`, which takes choice, range and interval."
USE_LOGGER = "To record a run, use logger=tensorboard or logger=mlflow. To act on one, use pbb_cli.api."
_ONLY_SWEEPS = "Only a sweep, `pbb train -m`, uses that."
_LOG = "Progress goes to standard error, and to log.txt in the run folder."
_HELP = "`pbb train --help` has a text of its own."
# What to do instead, by the key or the section. The first that fits is given.
_ADVICE = {
    "hydra.callbacks": USE_LOGGER,
    "hydra.sweeper.params": _ONLY_SWEEPS,
    "hydra.sweeper": f"`pbb train -m` runs every combination. {USE_TUNE}",
    "hydra.job.chdir": "A run stays in the working directory, and writes only into its run folder.",
    "hydra.job.env_set": "Set the variables in the shell. Every job inherits them.",
    "hydra.sweep.subdir": "A job's folder is its number, and sweep.json lists the settings of each.",
    "hydra.output_subdir": "The settings are in the run folder, and `pbb train --cfg all` prints Hydra's.",
    "hydra.verbose": _LOG,
    "hydra.job_logging": _LOG,
    "hydra.hydra_logging": _LOG,
    "hydra.help": _HELP,
    "hydra.hydra_help": _HELP,
    "hydra.job.name": "To name the run folder, set hydra.run.dir.",
    "hydra.job.config": "It shapes ${hydra.job.override_dirname}, which you can put in hydra.run.dir.",
}
_FILLED_IN_BY_HYDRA = (
    "hydra.overrides",
    "hydra.runtime",
    "hydra.job.override_dirname",
    "hydra.job.config_name",
)
_GROUPS = ("sweeper", "launcher", "job_logging", "hydra_logging", "help", "hydra_help")
_BATCH_SIZE = "hydra.launcher.batch_size"
_FOLDERS = ("hydra.run.dir", "hydra.sweep.dir")


def unused_settings(
    composed: DictConfig, defaults: Callable[[], DictConfig], given: Sequence[str], *, sweep: bool
) -> list[str]:
    """Return a message for each. `given` has the command line's keys, and `defaults` composes with no arguments."""
    settings = _settings(composed)
    changed = [
        key for key in settings if _is_within(key, "hydra.sweeper.params", *_FOLDERS) and settings[key]
    ]
    if _may_have_other_changes(composed, given):
        usual = _settings(defaults())
        changed += [
            key
            for key, value in settings.items()
            if key in given or not _is_within(key, *_FILLED_IN_BY_HYDRA)
            if value != usual.get(key) and value != MISSING
        ]
    names: dict[str, list[str]] = defaultdict(list)
    for key in changed:
        if advice := _advice(key, composed, given, sweep=sweep):
            names[advice].append(_name(key, composed, defaults, sweep=sweep))
    faults = [
        f"pbb does not use {', '.join(dict.fromkeys(keys))}. {advice}" for advice, keys in names.items()
    ]
    return faults + [
        f"{key} would be taken as it was typed, with its ${{…}}. To have that filled in, quote the value for Hydra: "
        f"'{key}=\"…\"'."
        for key in _FOLDERS
        if key in given and r"\${" in str(settings.get(key))
    ]


def _settings(composed: DictConfig) -> dict[str, Any]:
    return flatten({"hydra": cast(dict[str, Any], OmegaConf.to_container(composed.hydra))})


def _is_within(key: str, *sections: str) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def _may_have_other_changes(composed: DictConfig, given: Sequence[str]) -> bool:
    """The built-in presets change only `hydra.sweeper.params`, so most commands need not compose the defaults."""
    has_own_files = bool(composed.hydra.searchpath)
    return has_own_files or any(key.startswith("hydra") and key not in _FOLDERS for key in given)


def _advice(key: str, composed: DictConfig, given: Sequence[str], *, sweep: bool) -> str | None:
    """None if the setting has its effect."""
    if key in _FOLDERS:
        return _folder_advice(key, _settings(composed), given, sweep=sweep)
    if _is_within(key, "hydra.launcher"):
        return _launcher_advice(key, composed, sweep=sweep)
    if key == "hydra.mode":
        if asks_for_sweep(composed) == sweep:
            return None
        return "-m makes this a sweep." if sweep else "This is a single run. For a sweep, use `pbb train -m`."
    if _is_honoured(key, composed, given, sweep=sweep):
        return None
    fitting = (advice for section, advice in _ADVICE.items() if _is_within(key, section))
    return next(fitting, "Remove that.")


def asks_for_sweep(composed: DictConfig) -> bool:
    mode = composed.hydra.get("mode")
    return mode is not None and mode.name == "MULTIRUN"


def launcher_of(composed: DictConfig) -> str:
    return composed.hydra.runtime.choices.get("hydra/launcher") or "basic"


def _folder_advice(key: str, settings: dict[str, Any], given: Sequence[str], *, sweep: bool) -> str | None:
    """A file may well name both folders, one for each kind of command. A sweep falls back on the run's."""
    used = "hydra.sweep.dir" if sweep and settings.get("hydra.sweep.dir") else "hydra.run.dir"
    if key == used or (settings.get(used) and key not in given):
        return None
    return f"The folder of a {'sweep' if sweep else 'single run'} is {used}."


def _launcher_advice(key: str, composed: DictConfig, *, sweep: bool) -> str | None:
    launcher = launcher_of(composed)
    if launcher == "basic":
        return "Choose a launcher by its name, as in hydra/launcher=joblib."
    if not sweep:
        return _ONLY_SWEEPS
    if launcher == "joblib" and key == _BATCH_SIZE and composed.hydra.launcher.batch_size not in ("auto", 1):
        return "Jobs are handed out one at a time."
    return None


def _is_honoured(key: str, composed: DictConfig, given: Sequence[str], *, sweep: bool) -> bool:
    if _is_within(key, "hydra.sweeper.params"):
        return sweep or key.removeprefix("hydra.sweeper.params.").lstrip("+") in given
    if key == "hydra.job.chdir":
        return not composed.hydra.job.chdir
    if _is_within(key, "hydra.job.env_set"):  # Hydra adds those of env_copy, which every job inherits
        return key.removeprefix("hydra.job.env_set.") in composed.hydra.job.env_copy
    if key in ("hydra.searchpath", "hydra.job.env_copy"):
        return True
    name = "hydra.job.override_dirname" if _is_within(key, "hydra.job.config") else key
    return name in _interpolated(composed, sweep=sweep)


def _interpolated(composed: DictConfig, *, sweep: bool) -> Iterator[str]:
    """The keys of Hydra's that a setting which is used refers to, as ${hydra.job.name} or ${hydra:job.name}."""
    used = (*_FOLDERS, "hydra.launcher") if sweep else ("hydra.run.dir",)
    for key, value in flatten(cast(dict[str, Any], OmegaConf.to_container(composed))).items():
        if _is_within(key, *used) or not _is_within(key, "hydra"):
            yield from (f"hydra.{name}" for name in re.findall(r"(?<!\\)\$\{hydra[.:]([\w.]+)", str(value)))


def _name(key: str, composed: DictConfig, defaults: Callable[[], DictConfig], *, sweep: bool) -> str:
    """As the user would know it: by the option that brought it, or else without the details of a section."""
    section = key.split(".")[1]
    if (
        section in _GROUPS
        and not _is_within(key, "hydra.sweeper.params")
        and not (sweep and key == _BATCH_SIZE)
    ):
        option = composed.hydra.runtime.choices.get(f"hydra/{section}")
        if option != defaults().hydra.runtime.choices[f"hydra/{section}"]:
            return f"hydra/{section}={option}"
    whole = (
        "hydra.callbacks",
        "hydra.sweeper.params",
        "hydra.job.env_set",
        "hydra.job_logging",
        "hydra.hydra_logging",
    )
    return next((each for each in whole if _is_within(key, each)), key)
