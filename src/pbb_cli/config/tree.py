"""The tree of values that a command line stands for, before it is validated.

It has three layers: the defaults in `settings/`, the YAML files that Hydra composes, and the `key=value` arguments.
Hydra is asked once for each choice of groups, since it takes far longer than the rest.
"""

import copy
import functools
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from pbb_cli.config import overrides
from pbb_cli.config.overrides import CONF, FOLDER_KEYS, key_of
from pbb_cli.config.own_options import holds_only_keys, implied_options, option_behind, own_files
from pbb_cli.errors import InputError
from pbb_cli.settings.keys import GROUPS, SECTIONS, settings_class
from pbb_cli.settings.schema import Config
from pbb_cli.settings.validate import flatten, put, unknown_key

Tree = dict[str, Any]  # nested values, with Hydra's own under "hydra"

USE_TUNE = "To search for good settings with Optuna, use `pbb tune`, which takes choice, range and interval."
_USE_LOGGER = "To record a run, use logger=tensorboard or logger=mlflow. To act on one, use pbb_cli.api."
_ONLY_SWEEPS = "Only a sweep, `pbb train -m`, uses that."
_LOG = "Progress goes to standard error, and to log.txt in the run folder."
_HELP = "`pbb train --help` has a text of its own."
# What to do in place of a setting of Hydra's that has no effect, by its key or section. The first fit is given.
_INSTEAD = {
    "hydra.callbacks": _USE_LOGGER,
    "hydra.mode": "-m makes a sweep, and without it or values to sweep there is a single run.",
    "hydra.run.dir": "The folder of a sweep is hydra.sweep.dir.",
    "hydra.sweep.dir": "The folder of a single run is hydra.run.dir.",
    "hydra.launcher": f"{_ONLY_SWEEPS} Choose a launcher by its name, as in hydra/launcher=joblib.",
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
_FILLED_IN = ("hydra.overrides", "hydra.runtime", "hydra.job.override_dirname")


class Composer:
    """Composes the jobs of one command. A user's own files may change, so they are read afresh for each command."""

    def __init__(self) -> None:
        self._compose_own_files = functools.cache(_compose_files)

    def __call__(self, arguments: Sequence[str]) -> Tree:
        choices = tuple(argument for argument in arguments if not is_plain(argument))
        tree = _with_values(self._files(choices), arguments)
        files = own_files(tree)
        options = implied_options(tree, named=[*map(key_of, choices), *files])
        if files or options:
            # The built-in options bring their recipes, and the user's own files override those.
            written, own = self._files((*_without(choices, ["recipe"]), "recipe=none")), {}
            for group, file in files.items():
                title = {"title": file.stem} if "title" in tree[group] else {}
                own[group] = (
                    title | written.get(group, {}) | {"name": option_behind(group, written.get(group, {}))}
                )
                if holds_only_keys(file):
                    options[group] = own[group]["name"]
            implied = (f"{group}={option}" for group, option in options.items())
            tree = _with_values(_merge(self._files((*_without(choices, options), *implied)), own), arguments)
            tree["hydra"]["runtime"]["choices"] |= {group: file.stem for group, file in files.items()}
        _note_command_line(arguments, tree["hydra"])
        return tree

    def _files(self, choices: tuple[str, ...]) -> Tree:
        is_built_in = not any(key_of(choice).startswith("hydra") for choice in choices)
        return copy.deepcopy((_compose_built_in_files if is_built_in else self._compose_own_files)(choices))


def _without(choices: Sequence[str], groups: Collection[str]) -> list[str]:
    return [choice for choice in choices if choice.partition("=")[0] not in groups]


def is_plain(argument: str) -> bool:
    """Return whether an argument only sets a value of pbb's, and so has no bearing on which files are composed."""
    override = overrides.parse(argument)
    key = override.key_or_group
    if override.package is not None:
        return False
    if key == "architecture.adapter":  # which is a group too
        return override.value() is None
    if key in SECTIONS:
        return isinstance(override.value(), dict)
    return key.partition(".")[0] in SECTIONS or key in ("seed", "device", "deterministic", *FOLDER_KEYS)


def hydra_context() -> AbstractContextManager[Any]:
    return hydra.initialize_config_dir(config_dir=str(CONF), job_name="pbb", version_base="1.3")


def _compose_files(choices: tuple[str, ...]) -> Tree:
    with explaining(choices), hydra_context():
        composed = hydra.compose("config", list(choices), return_hydra_config=True)
    return cast(Tree, OmegaConf.to_container(composed, enum_to_str=True))


def _with_values(files: Tree, arguments: Sequence[str]) -> Tree:
    """Return the composed files, laid over the defaults of the options that they name, and under the arguments."""
    tree = Config.defaults()
    for section in SECTIONS:
        option = files[section].get("name") if isinstance(files.get(section), dict) else None
        tree[section] = settings_class(section, str(option)).defaults()
    tree = _merge(json.loads(json.dumps(tree)), files)  # JSON turns tuples into lists, as YAML has them
    for argument in filter(is_plain, arguments):
        _apply(argument, tree)
    return tree


_compose_built_in_files = functools.cache(_compose_files)


def _merge(tree: Tree, later: Tree) -> Tree:
    for key, value in later.items():
        are_sections = isinstance(value, dict) and isinstance(tree.get(key), dict)
        if value != MISSING or tree.get(key) is None:  # as in Hydra, ??? does not replace a value
            tree[key] = _merge(tree[key], value) if are_sections else value
    return tree


def _apply(argument: str, tree: Tree) -> None:
    """Set one value, with or without a +, or with ~ restore its default. Validation refuses an unknown key."""
    override = overrides.parse(argument)
    key = override.key_or_group
    value: Any = copy.deepcopy(override.value())  # the parsed argument is used again
    *path, name = key.split(".")
    for group in GROUPS:
        if option := flatten({key: value}).get(f"{group}.name"):
            raise InputError(f"{group}.name cannot be set. Choose an option, as in {group}={option}.")
    if path[1:2] in (["args"], ["test_args"]) and path[0] in SECTIONS and not override.is_delete():
        return put(tree, key, value)
    try:
        parent: Any = tree
        for part in path:
            parent = parent[int(part) if isinstance(parent, list) else part]
        if isinstance(parent, list):
            parent[int(name)] = value
        elif override.is_delete():
            del parent[name]
        else:
            parent[name] = _merge(parent[name], value) if key in SECTIONS else value
    except (LookupError, TypeError, ValueError):
        raise InputError(unknown_key(key)) from None


def _note_command_line(arguments: Sequence[str], own: Tree) -> None:
    """Fill in what Hydra's own section says of the command, of which Hydra has seen only a part."""
    task = [argument for argument in arguments if not key_of(argument).startswith(("hydra.", "hydra/"))]
    own["overrides"] = {"hydra": [argument for argument in arguments if argument not in task], "task": task}
    own["runtime"]["cwd"] = str(Path.cwd())
    form = own["job"]["config"]["override_dirname"]
    named = sorted(argument for argument in task if key_of(argument) not in form["exclude_keys"])
    own["job"]["override_dirname"] = form["item_sep"].join(named).replace("=", form["kv_sep"])


@contextmanager
def explaining(arguments: Sequence[str]) -> Iterator[None]:
    """Turn Hydra's refusal of these arguments into a message that fits pbb."""
    try:
        yield
    except (HydraException, MissingConfigException, OmegaConfBaseException, YAMLError, ValueError) as error:
        raise InputError(_explain(error, arguments)) from None
    except (AssertionError, AttributeError):  # OmegaConf cannot add to these while they are null
        if not any(key_of(argument).startswith("hydra.sweeper.params") for argument in arguments):
            raise
        raise InputError(
            "Only a YAML file can start hydra.sweeper.params. On the command line, write `-m seed=0,1,2`."
        ) from None
    except KeyError as error:  # Hydra wraps every other in an error of its own
        raise InputError(
            f"hydra.job.env_copy names {error}, which is not in the environment. Set it, or remove it there."
        ) from None


def _explain(error: Exception, arguments: Sequence[str]) -> str:
    text = str(error)
    if missing := re.search(r"Could not find '([^']+)/([^/']+)'", text):
        group, name = missing.groups()
        if group == "hydra/launcher":
            return (
                f"The launcher {name} is not installed. In the pbb checkout, run `pip install '.[joblib]'` "
                "for joblib or `pip install '.[slurm]'` for submitit_slurm and submitit_local."
            )
        if group in ("hydra/sweeper", "hydra/callbacks"):
            return f"{group}={name} does not exist, and pbb would not use it. {_INSTEAD[group.replace('/', '.')]}"
        own = [name for name in getattr(error, "options", None) or () if not name.startswith("_")]
        options = sorted({*own, *overrides.groups().get(group, ())})
        return f"{group}={name} does not exist. Choose from {', '.join(options)}."
    if unknown := re.search(r"Could not override '([^']+)'", text):
        key = unknown[1]  # Hydra would advise a +, which hides a misspelling
        if key.startswith(("hydra.sweeper", "hydra/sweeper", "tune.")):
            return f"{key} is not a setting of `pbb train`. {USE_TUNE}"
        if key.startswith(("hydra.callbacks", "hydra/callbacks")):
            return f"There is no setting {key}, and pbb runs no callbacks. {_USE_LOGGER}"
        if key.startswith("hydra.launcher."):
            return (
                f"This launcher has no {key}. Choose one with hydra/launcher=NAME, and add "
                "`--cfg hydra -p hydra.launcher` to list its settings."
            )
        return unknown_key(key)
    cause = " ".join(text.split("\n\n")[0].split())
    return f"Cannot compose the config from {' '.join(arguments)}: {cause}"


@contextmanager
def resolving(tree: Tree) -> Iterator[DictConfig]:
    """Yield the tree as OmegaConf's, from which an interpolation such as ${hydra:runtime.cwd} reads too."""
    current: Any = HydraConfig.instance()  # its `set_config` takes only what Hydra has composed itself
    earlier = current.cfg
    try:
        current.cfg = OmegaConf.create(tree)
        yield current.cfg
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} has no value. Add {error.full_key}=… to the command.") from None
    except OmegaConfBaseException as error:
        raise InputError(f"Cannot resolve {error.full_key}: {str(error).splitlines()[0]}") from None
    finally:
        current.cfg = earlier


def _is_resolved(value: object) -> bool:
    text = repr(value)
    return "${" not in text and MISSING not in text


def resolved(tree: Tree, key: str) -> Any:
    """Return the value or the section at a dotted key, with its interpolations filled in, or None if there is none."""
    value: Any = tree
    for name in key.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    if _is_resolved(value):
        return value
    with resolving(tree) as config:
        value = OmegaConf.select(config, key, throw_on_missing=True)
        return (
            OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
            if OmegaConf.is_config(value)
            else value
        )


def run_values(tree: Tree) -> dict[str, Any]:
    """Return the settings of the run itself, with their interpolations filled in."""
    values = {key: value for key, value in tree.items() if key != "hydra"}
    needed = tree if "hydra" in repr(values) else values  # OmegaConf is slow to read Hydra's large section
    return {key: resolved(needed, key) for key in values}


def launcher_of(tree: Tree) -> str:
    return tree["hydra"]["runtime"]["choices"].get("hydra/launcher") or "basic"


def recipes_of(tree: Tree) -> tuple[str, ...]:
    """Return the chosen recipe, and those that `recipe=auto` has found for the other options."""
    choices = tree["hydra"]["runtime"]["choices"]
    groups = [
        group for start in ("recipe@", "recipe/") for group in sorted(choices) if group.startswith(start)
    ]
    tried = [choices[group].removeprefix("../") for group in groups]
    return choices["recipe"], *(name for name in tried if (CONF / "recipe" / f"{name}.yaml").exists())


def is_within(key: str, *sections: str) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)


def unused_by_hydra(tree: Tree, given: Sequence[str], *, sweep: bool) -> list[str]:
    """Return a message for each change to Hydra's own settings that would have no effect (V15).

    Hydra composes the settings and launches a sweep's jobs, but pbb runs each job itself.
    """
    own = tree["hydra"]
    has_preset = any(choice for group, choice in own["runtime"]["choices"].items() if "experiment" in group)
    if not (has_preset or own["overrides"]["hydra"] or any(key.startswith("hydra") for key in given)):
        return []  # no other built-in file changes them, which saves composing the usual ones
    settings, usual = (flatten({"hydra": each["hydra"]}) for each in (tree, _compose_built_in_files(())))
    used = _used_settings(tree, given, sweep=sweep)
    names: dict[str, dict[str, None]] = defaultdict(dict)  # under their advice
    for key, value in settings.items():
        is_changed = key in given if is_within(key, *_FILLED_IN) else value not in (usual.get(key), MISSING)
        if is_changed and not is_within(key, *used):
            name = next((section for section in _INSTEAD if is_within(key, section)), key)
            names[_INSTEAD.get(name, "Remove that.")][name] = None
    faults = [f"pbb does not use {', '.join(keys)}. {advice}" for advice, keys in names.items()]
    if sweep and launcher_of(tree) == "joblib" and settings["hydra.launcher.batch_size"] not in ("auto", 1):
        faults.append("pbb does not use hydra.launcher.batch_size. Jobs are handed out one at a time.")
    return faults + [
        f"{key} would be taken as it was typed, with its ${{…}}. To have that filled in, quote the value for Hydra: "
        f"'{key}=\"…\"'."
        for key in FOLDER_KEYS
        if key in given and r"\${" in str(settings.get(key))
    ]


def folder_key(tree: Tree, *, sweep: bool) -> str:
    """Return the key that names the command's folder. A sweep falls back on the run's."""
    return "hydra.sweep.dir" if sweep and tree["hydra"]["sweep"].get("dir") else "hydra.run.dir"


def _used_settings(tree: Tree, given: Sequence[str], *, sweep: bool) -> list[str]:
    """Return the keys and the sections of Hydra's that have their effect on this command."""
    own, values, folder = tree["hydra"], flatten(tree), folder_key(tree, sweep=sweep)
    used = [folder, "hydra.searchpath", "hydra.job.env_copy"]
    used += [f"hydra.job.env_set.{name}" for name in own["job"]["env_copy"]]  # which every job inherits
    # The command line takes precedence over a preset's axis.
    used += [f"hydra.sweeper.params.{plus}{key}" for key in given for plus in ("", "+", "++")]
    if values.get(folder):  # a file may well name both folders, one for each kind of command
        used += [key for key in FOLDER_KEYS if key not in given]
    if sweep:
        used += ["hydra.sweeper.params", *(["hydra.launcher"] if launcher_of(tree) != "basic" else [])]
    if (own["mode"] == "MULTIRUN") == sweep:
        used.append("hydra.mode")
    if not own["job"]["chdir"]:
        used.append("hydra.job.chdir")
    text = " ".join(
        str(value) for key, value in values.items() if is_within(key, *used) or not is_within(key, "hydra")
    )
    used += [f"hydra.{name}" for name in re.findall(r"(?<!\\)\$\{hydra[.:]([\w.]+)", text)]
    return [*used, "hydra.job.config"] if "hydra.job.override_dirname" in used else used
