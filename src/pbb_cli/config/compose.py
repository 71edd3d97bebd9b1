"""Turns a command line into the validated config of each of its jobs."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pbb_cli.config import overrides
from pbb_cli.config.overrides import CONF, key_of
from pbb_cli.config.tree import (
    USE_TUNE,
    Composer,
    Tree,
    folder_key,
    is_within,
    launcher_of,
    recipes_of,
    resolved,
    run_values,
    unused_by_hydra,
)
from pbb_cli.errors import InputError, Sentence, Setting
from pbb_cli.runtime.monitor import Progress, counting
from pbb_cli.settings.keys import FILE_KEYS, GROUPS, SECTIONS, all_keys, ignored_by
from pbb_cli.settings.schema import Config
from pbb_cli.settings.validate import flatten, put, to_plain, validate
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.user_code import require_taken, targets_in

log = logging.getLogger(__name__)

_MANY_JOBS = 50  # fewer are checked in a moment


@dataclass(frozen=True)
class Job:
    config: Config
    swept: tuple[str, ...] = ()  # the overrides that tell this job from the others of its sweep
    recipes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    jobs: tuple[Job, ...]
    folder: Path | None  # where the user wants the run or the sweep
    tree: Tree  # of the arguments that are not swept
    given: tuple[str, ...]  # the keys on the command line, but for those that are set to null
    is_sweep: bool
    unused_by_hydra: tuple[str, ...]  # a message for each of Hydra's own settings that has no effect

    def require_obeyed(self) -> None:
        """Refuse any given setting that no job would obey (V15)."""
        require_read([job.config for job in self.jobs], self.given)
        if self.unused_by_hydra:
            raise InputError(" ".join(self.unused_by_hydra))

    def require_sound_code(self) -> None:
        """Import the code of every job, so that a wrong name or argument does not wait for that job's turn."""
        checked = []
        for job in self.jobs:
            for name in SECTIONS:
                section = getattr(job.config, name)
                codes = [
                    section.code(key)
                    for key in targets_in(name, vars(section))
                    if not ignored_by(job.config, f"{name}.{key}")
                ]
                if codes not in checked:
                    checked.append(codes)
                    require_taken(codes)


def require_read(configs: Sequence[Config], keys: Sequence[str]) -> None:
    """Refuse the keys that none of the configs reads."""
    unread: dict[str, list[str]] = defaultdict(list)
    for key in dict.fromkeys(keys):
        if choice := ignored_by_all(configs, key):
            unread[choice].append(key)
    faults = []
    for choice, (first, *others) in unread.items():
        listed = Sentence(Setting(first), *(Sentence(", ", Setting(key)) for key in others))
        faults.append(Sentence(f"{choice} does not read ", listed, ". "))
        group = first.partition(".")[0]
        options = [option for key in all_keys() if key.name == first for option in key.options]
        if options and choice.startswith(f"{group}="):
            faults.append(Sentence(Setting(first), f" applies only to {group}={' or '.join(options)}. "))
    if faults:
        advice = "Remove what is not read. `pbb train --cfg job` shows the settings that are."
        raise InputError(Sentence(*faults, advice))


def ignored_by_all(configs: Sequence[Config], key: str) -> str | None:
    """Return the first config's reason for ignoring a key or a group, or None unless every config ignores it.

    A key that a method `REFUSES` has a message of its own.
    """
    whole = f"{key}.name" if key in GROUPS else key
    if all(whole not in config.method.REFUSES and ignored_by(config, whole) for config in configs):
        return ignored_by(configs[0], whole)
    return None


def keys_in(arguments: Sequence[str]) -> list[str]:
    """Return the keys that the arguments set. One argument may set several, as prior={epochs:2,lr:0.1} does."""
    keys: list[str] = []
    for argument in arguments:
        key = key_of(argument)
        keys += flatten({key: overrides.parse(argument).value() if key in SECTIONS else None})
    return keys


def asked_for(arguments: Sequence[str]) -> tuple[str, ...]:
    """Return the keys of the arguments that ask for something. A setting of null does not."""
    return tuple(keys_in([argument for argument in arguments if not argument.endswith("=null")]))


def plan(
    arguments: Sequence[str],
    *,
    sweep: bool | None = False,
    config_dir: Path | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Return every job that a command line asks for. All are validated before any of them starts.

    With `sweep=None`, `hydra.mode=MULTIRUN` makes it a sweep, if it has values to sweep or a launcher.
    """
    compose, given = Composer(), keys_in(arguments)
    prepared = _prepared(arguments, config_dir, sweep=bool(sweep))
    swept = _swept(prepared)
    tree = compose([argument for argument in prepared if argument not in swept])
    if sweep is None and tree["hydra"]["mode"] == "MULTIRUN":
        prepared = _prepared(arguments, config_dir, sweep=True)
        sweep = bool(_swept(prepared) or preset_axes(tree, given) or launcher_of(tree) != "basic")
    if sweep:
        jobs = _jobs([*preset_axes(tree, given), *prepared], compose, progress or Progress())
    elif swept:
        raise InputError(f"{swept[0]} has several values. Add -m to run a sweep.")
    else:
        jobs = (_job(compose(prepared), prepared),)
    folder = resolved(tree, folder_key(tree, sweep=bool(sweep)))
    return Plan(
        jobs,
        folder=Path(overrides.absolute(str(folder))) if folder else None,
        tree=tree,
        given=asked_for(arguments),
        is_sweep=bool(sweep),
        unused_by_hydra=tuple(unused_by_hydra(tree, given, sweep=bool(sweep))),
    )


def unchecked(arguments: Sequence[str], config_dir: Path | None = None) -> Tree:
    """Return the tree of one run, which may lack values or have wrong ones."""
    prepared = _prepared(arguments, config_dir, sweep=False)
    if swept := _swept(prepared):
        raise InputError(
            f"{swept[0]} has several values. Give it one, or use `-m --cfg job` to see every job."
        )
    return Composer()(prepared)


def _prepared(arguments: Sequence[str], config_dir: Path | None, *, sweep: bool) -> list[str]:
    """Return the arguments in Hydra's grammar, with `config_dir` at the start of any `hydra.searchpath`."""
    prepared = [overrides.protect_path(argument, sweep=sweep) for argument in arguments]
    if config_dir is None:
        return prepared
    if not config_dir.is_dir():
        raise InputError(f"--config-dir {config_dir} is not a folder.")
    for file in sorted(config_dir.rglob("*.yaml")):
        if (CONF / file.relative_to(config_dir)).exists() and config_dir.resolve() != CONF:
            raise InputError(f"{file} has the name of a built-in config, which would hide it. Rename it.")
    paths, others = [f"file://{config_dir.resolve()}"], []
    for argument in prepared:
        listed = overrides.parse(argument).value()
        if key_of(argument) == "hydra.searchpath" and isinstance(listed, list):
            paths += overrides.unescaped(listed)
        else:
            others.append(argument)
    return [*others, overrides.spell("hydra.searchpath", paths)]


def _swept(arguments: Sequence[str]) -> list[str]:
    """Return the arguments that have several values."""
    for argument in arguments:
        if overrides.parse(argument).is_interval_sweep():
            raise InputError(f"{argument} has no list of values for a sweep to run. {USE_TUNE}")
    return [argument for argument in arguments if overrides.parse(argument).is_sweep_override()]


def preset_axes(tree: Tree, given: Sequence[str]) -> list[str]:
    """Return the values that a preset sweeps in `hydra.sweeper.params`, as arguments. The command line's keys win."""
    axes = resolved(tree, "hydra.sweeper.params") or {}
    if not isinstance(axes, Mapping):
        raise InputError("hydra.sweeper.params must give the values for each key, as in `seed: 0,1,2`.")
    return [f"{key}={values}" for key, values in axes.items() if key_of(key) not in given]


def _jobs(arguments: Sequence[str], compose: Composer, progress: Progress) -> tuple[Job, ...]:
    fixed = set(arguments) - set(_swept(arguments))
    jobs, expanded = [], overrides.expand(arguments)
    if len(expanded) >= _MANY_JOBS:
        log.info("Checking the settings of %s jobs", f"{len(expanded):,}")
    with counting("checking", len(expanded), progress) as count:
        for own in expanded:
            jobs.append(_job(compose(own), own, tuple(each.lstrip("+") for each in own if each not in fixed)))
            count()
    return tuple(jobs)


def _job(tree: Tree, arguments: Sequence[str], swept: tuple[str, ...] = ()) -> Job:
    values = run_values(tree)
    sections = {name: section for name, section in values.items() if isinstance(section, dict)}
    prior = sections.get("prior", {})
    if prior.get("name") == "from_run" and isinstance(prior.get("path"), str):
        _inherit(sections, RunFolder(Path(overrides.absolute(prior["path"]))), keys_in(arguments))
    _settle_sources(sections)
    return Job(validate(values), swept, recipes_of(tree))


def _settle_sources(sections: Mapping[str, dict[str, Any]]) -> None:
    """Make paths absolute. In a sweep over options, one option's file, code or groups are kept from the others."""
    for key in all_keys():
        section, name = sections.get(key.section, {}), key.field.name
        if key.name not in (*FILE_KEYS, "dataset.root", "dataset.group") or section.get(name) is None:
            continue
        if key.options and section.get("name") not in key.options:
            section[name] = None
        elif isinstance(section[name], str):
            section[name] = overrides.located(key.name, section[name])
    for name in overrides.ROOT_ARGUMENTS:
        if isinstance(root := flatten(sections).get(name), str):
            put(sections["dataset"], name.removeprefix("dataset."), overrides.located(name, root))
    for name, section in sections.items():
        if "args" in section and not targets_in(name, section):
            section["args"] = {}


def _inherit(sections: Mapping[str, dict[str, Any]], parent: RunFolder, given: Collection[str]) -> None:
    """Take from the run of `prior=from_run` the settings that must match it, but for those that are given.

    A meta-learnt prior brings its base learner's settings too.
    """
    stored = to_plain(parent.read_config())
    names = ["architecture", "distribution"]
    if stored["method"]["name"] == "meta":
        names += ["objective", "optimizer", "train"]
    for name in (name for name in names if name not in given):
        for key, target in targets_in(name, stored[name]).items():
            if f"{name}.{key}" not in given:
                raise InputError(
                    f"{parent.path} names the Python code {target!r:.200}. If you trust it, give it as {name}.{key}."
                )
        if stored[name].get("name") != "pretrained":  # whose run holds no copy of its starting weights
            stored[name].pop("weights", None)  # the run's own tensors take their place
        for key, value in flatten(stored[name]).items():
            if not is_within(f"{name}.{key}", *given):
                put(sections[name], key, value)
