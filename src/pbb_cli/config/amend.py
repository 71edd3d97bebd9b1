"""Changes a few settings of a stored config, without handing the stored values to Hydra."""

import copy
import functools
from collections.abc import Sequence
from typing import Any

from pbb_cli.config import overrides
from pbb_cli.errors import InputError
from pbb_cli.settings.validate import flatten, suggestion


def amend(values: dict[str, Any], arguments: Sequence[str], *, allowed: Sequence[str]) -> dict[str, Any]:
    """A copy in which nothing else differs, and which is not validated. `allowed` lists keys and whole sections."""
    values = copy.deepcopy(values)
    keys = [key for name in allowed for key in flatten({name: values.get(name)})]
    for argument in arguments:
        override = overrides.parse(overrides.protect_path(argument))
        key = override.key_or_group
        if key not in keys:
            raise InputError(
                f"{key} cannot be set here.{suggestion(key, keys)} The choices are {', '.join(keys)}."
            )
        if override.is_sweep_override() or override.is_delete():
            raise InputError(f"Give {key} one value.")
        value = overrides.unescaped(override.value())
        if key in overrides.PATH_KEYS and isinstance(value, str):
            value = overrides.absolute(value)
        *sections, name = key.split(".")
        functools.reduce(dict.__getitem__, sections, values)[name] = value
    return values
