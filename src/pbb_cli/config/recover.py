"""Recovers a command line from a stored config: its groups' options, and each value that those would not give."""

import functools
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, cast

from omegaconf import OmegaConf

from pbb_cli.config.compose import compose, hydra_context
from pbb_cli.errors import override
from pbb_cli.settings.keys import GROUPS
from pbb_cli.settings.schema import Config
from pbb_cli.settings.validate import flatten, in_effect, to_plain, validate


def overrides_for(stored: Mapping[str, Any]) -> list[str]:
    """Words for a shell. Keys that had no effect are left out, and so is the device. Raises InputError if damaged."""
    config = validate(stored)
    values = in_effect(config)
    del values["device"]
    options = {group: values.pop(f"{group}.name") for group in GROUPS if f"{group}.name" in values}
    words = [override(group, option) for group, option in options.items()]
    listed = _defaults(tuple(words))
    if _gives_the_same_validation_share(config, listed):
        values.pop("prior.validation", None)
    for key, value in values.items():
        is_inherited = bool(config.prior.path) and key.startswith("train.")  # see `inherit_settings`
        if is_inherited or value != (listed[key] if key in listed else _unlisted_default(config, key)):
            words.append(override(key if key in listed else f"+{key}", value))
    return words


@functools.cache
def _defaults(options: tuple[str, ...]) -> dict[str, Any]:
    """What the YAML files give. A value that they lack, or take from another, is unlike any stored one."""
    with hydra_context():
        return flatten(cast(dict[str, Any], OmegaConf.to_container(compose(options))))


def _unlisted_default(config: Config, key: str) -> Any:
    section, _, name = key.rpartition(".")
    owner = getattr(config, section) if section else config
    default = next(field.default for field in fields(owner) if field.name == name)
    return list(default) if isinstance(default, tuple) else default


def _gives_the_same_validation_share(config: Config, listed: Mapping[str, Any]) -> bool:
    """Its default is null, which `validate` replaces by a share that suits the other settings."""
    values = to_plain(config)
    values["prior"]["validation"] = listed["prior.validation"]
    return validate(values).prior.validation == config.prior.validation
