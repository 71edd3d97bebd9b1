"""Says what a key means, for `pbb train --help` and the manual."""

import functools
import json
from typing import Any

from omegaconf import DictConfig, OmegaConf

from pbb_cli.config import overrides
from pbb_cli.config.compose import compose, hydra_context
from pbb_cli.errors import InputError
from pbb_cli.settings.keys import GROUPS, Key, all_keys
from pbb_cli.settings.schema import Config
from pbb_cli.settings.validate import in_effect, unknown_key


def applying(config: Config) -> dict[str, Any]:
    """The config as JSON holds it, without the keys that have no effect on this run."""
    values: dict[str, Any] = {}
    for key, value in in_effect(config).items():
        section, _, name = key.rpartition(".")
        (values.setdefault(section, {}) if section else values)[name] = value
    return values


def keys_about(topic: str) -> list[Key]:
    """`topic` is a key, a section or `all`. For `group=option`, they are that option's own keys."""
    name, option = overrides.key_of(topic), topic.partition("=")[2]
    keys = [key for key in all_keys() if name in ("all", key.name, key.name.partition(".")[0])]
    if not (keys or option or name.startswith(("experiment", "hydra"))):
        raise InputError(unknown_key(name))
    if option and name in GROUPS:
        return [key for key in keys if option in key.options or key.field.name == "name"]
    return keys


def default_of(key: Key) -> str:
    """In `pbb train` with no arguments or, for an option's own key, with that option."""
    if len(key.owners) < 2:
        return _default(key, _composed())
    group = key.name.partition(".")[0]
    values = {owner: _default(key, _composed(f"{group}={owner}")) for owner in key.owners}
    if len(set(values.values())) == 1:
        return values[key.owners[0]]
    return ", ".join(f"{value} for {owner}" for owner, value in values.items())


@functools.cache
def _composed(*arguments: str) -> DictConfig:
    with hydra_context():
        return compose(arguments)


def _default(key: Key, composed: DictConfig) -> str:
    value = OmegaConf.select(composed, key.name, default=key.field.default)
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=list)
