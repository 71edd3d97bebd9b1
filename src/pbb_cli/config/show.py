"""Shows settings to a user: what `--help`, `--cfg` and `--info` print, and the command that repeats a stored run."""

import functools
import io
import json
import logging
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any, cast

import yaml
from hydra.core.global_hydra import GlobalHydra
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import InterpolationToMissingValueError

from pbb_cli.config.compose import Job, unchecked
from pbb_cli.config.overrides import key_of
from pbb_cli.config.tree import Tree, explaining, hydra_context, is_plain, is_within, resolving
from pbb_cli.errors import InputError, override
from pbb_cli.settings.keys import GROUPS, Key, all_keys, ignored_by
from pbb_cli.settings.validate import flatten, in_effect, put, suggestion, to_plain, unknown_key, validate


def keys_about(topic: str) -> list[Key]:
    """Return the keys that `topic` names: a key, a section or `all`. For `group=option`, they are that option's own."""
    name, option = key_of(topic), topic.partition("=")[2]
    keys = [key for key in all_keys() if name in ("all", key.name, key.section)]
    if not (keys or option or name.startswith(("experiment", "recipe", "hydra"))):
        raise InputError(unknown_key(name))
    if option and name in GROUPS:
        return [key for key in keys if option in key.options or key.field.name == "name"]
    return keys


def default_of(key: Key) -> str:
    """Return a key's value in `pbb train` with no arguments or, for an option's own key, with that option."""
    texts = {}
    for owner in key.owners or ("",):
        defaults = _defaults(*[f"{key.section}={owner}"] if owner else [])
        value = defaults.get(key.name, {})  # empty `args` have no key
        texts[owner] = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    if len(set(texts.values())) == 1:
        return texts.popitem()[1]
    return ", ".join(f"{text} for {owner}" for owner, text in texts.items())


@functools.cache
def _defaults(*options: str) -> dict[str, Any]:
    return flatten(unchecked(options))


def job_settings(job: Job, package: str | None) -> str:
    """Return a YAML document of the settings that apply. A comment names the recipes that are in use."""
    values: dict[str, Any] = {}
    for key, value in in_effect(job.config).items():
        put(values, key, value)
    if not package:
        return f"# recipe: {', '.join(job.recipes)}\n{_as_yaml(values, None)}"
    wanted = [key.name for key in all_keys() if package in (key.name, key.section)]
    if package not in values and wanted and (choice := ignored_by(job.config, wanted[0])):
        raise InputError(
            f"{choice} ignores {package}. Leave out --package to see the settings that it reads."
        )
    return _as_yaml(values, package)


def composition(tree: Tree, package: str | None, *, only_hydra: bool, resolve: bool) -> str:
    """Return the tree as YAML, unchecked. What refers to a value that only a running job has is resolved to ???."""
    if resolve:
        shown = package or ("hydra" if only_hydra else None)
        with resolving(tree) as config:
            for key, value in flatten(tree).items():
                is_as_typed = is_within(key, "hydra.overrides", "hydra.job.override_dirname")
                if "${" in str(value) and not is_as_typed and is_within(key, shown or key):
                    OmegaConf.update(config, key, _value_of(config, key), merge=False)
            tree = cast(Tree, OmegaConf.to_container(config))
    return _as_yaml({"hydra": tree["hydra"]} if only_hydra else tree, package)


def _value_of(config: DictConfig, key: str) -> Any:
    try:
        value = OmegaConf.select(config, key)
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    except InterpolationToMissingValueError:
        return MISSING


def _as_yaml(values: Any, package: str | None) -> str:
    part = values
    for name in package.split(".") if package else ():
        if not (isinstance(part, dict) and name in part):
            raise InputError(
                f"--package {package} is not in this config.{suggestion(str(package), [*values, *flatten(values)])} "
                "Leave it out to see all the keys."
            )
        part = part[name]
    if not isinstance(part, dict | list):
        return f"{part}\n"
    return (f"# @package {package}\n" if package else "") + yaml.safe_dump(part, sort_keys=False)


def info(tree: Tree, topic: str) -> str:
    """Return Hydra's account of the files. It writes through the root logger, which is put back as it was."""
    root, typed = logging.getLogger(), tree["hydra"]["overrides"]
    level, handlers = root.level, list(root.handlers)
    arguments = [  # Hydra knows only the keys that some file sets
        f"++{each.lstrip('+')}" if is_plain(each) and each[0] != "~" else each
        for each in typed["hydra"] + typed["task"]
    ]
    try:
        with explaining(arguments), hydra_context(), resolving(tree), redirect_stdout(io.StringIO()) as text:
            cast(Any, GlobalHydra.instance().hydra).show_info(topic, "config", arguments)
    finally:
        root.setLevel(level)
        root.handlers = handlers
    return text.getvalue()


def overrides_for(stored: Mapping[str, Any]) -> list[str]:
    """Return the shell words that repeat a stored run: its options, and each value that those would not give.

    The device is left out, and so are the keys that had no effect. It raises `InputError` if the config is damaged.
    """
    config = validate(stored)
    values = in_effect(config)
    del values["device"]
    words = [override(group, values.pop(f"{group}.name")) for group in GROUPS if f"{group}.name" in values]
    usual = flatten(unchecked(words))
    # The validation share is null by default, which `validate` replaces by one that suits the other settings.
    plain = to_plain(config)
    plain["prior"]["validation"] = usual["prior.validation"]
    usual["prior.validation"] = validate(plain).prior.validation
    for key, value in values.items():
        may_be_inherited = config.prior.path and key.startswith("train.")
        if value != usual.get(key, MISSING) or may_be_inherited:
            words.append(override(key, value))
    return words
