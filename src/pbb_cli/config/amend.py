"""Changes a few settings of a stored config. The stored values are never handed to Hydra, or interpolated."""

import copy
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pbb_cli.config import overrides
from pbb_cli.config.compose import asked_for, unchecked
from pbb_cli.config.tree import is_within
from pbb_cli.errors import InputError, Sentence, Setting
from pbb_cli.settings.schema import DATA_CODE_KEYS, INDEPENDENT_KEY, LOCATION_KEYS, POSTERIOR_SECTIONS
from pbb_cli.settings.validate import flatten, put, suggestion, validate
from pbb_cli.store import migrate
from pbb_cli.store.moved_data import DATA_FILES, new_places
from pbb_cli.user_code import targets_in

log = logging.getLogger(__name__)

_CHOOSE_RECIPES = ("method", "architecture", "prior", "objective", "optimizer")


def amend(values: dict[str, Any], arguments: Sequence[str], *, allowed: Sequence[str]) -> dict[str, Any]:
    """Return a copy with the arguments applied, which is not validated. `allowed` lists keys and whole sections."""
    values = copy.deepcopy(values)
    if "dataset.path" in allowed and (values["dataset"].get("source") or values["dataset"].get("encoder")):
        allowed = (*allowed, *(key for key in flatten(values) if is_within(key, *DATA_CODE_KEYS)))
    keys = [key for name in allowed for key in flatten({name: values.get(name)})]
    for argument in arguments:
        override = overrides.parse(overrides.protect_path(argument))
        key = override.key_or_group
        if key not in keys and not (key.partition(".args.")[0] in allowed and ".args." in key):
            raise InputError(
                f"{key} cannot be set here.{suggestion(key, keys)} The choices are {', '.join(keys)}."
            )
        if override.is_sweep_override() or override.is_delete():
            raise InputError(Sentence("Give ", Setting(key), " one value."))
        value = overrides.unescaped(override.value())
        if isinstance(value, str):
            value = overrides.located(key, value)
        put(values, key, value)
    return values


def with_options(
    values: dict[str, Any], arguments: Sequence[str], *, unchanged: Sequence[str]
) -> tuple[dict[str, Any], list[str]]:
    """Return a copy with any `objective=` or `optimizer=` among the arguments applied, and the other arguments.

    A new option changes those settings of the posterior whose defaults it changes in `pbb train`.
    """
    values = copy.deepcopy(values)
    chosen = {
        key: each for each in arguments if (key := overrides.key_of(each)) in ("objective", "optimizer")
    }
    others = [each for each in arguments if each not in chosen.values()]
    if "objective.target" in asked_for(others):
        chosen.setdefault("objective", "objective=custom")
    if not chosen:
        return values, others
    stored = {group: f"{group}={values[group]['name']}" for group in _CHOOSE_RECIPES}
    old, new = (unchecked(list(options.values())) for options in (stored, stored | chosen))
    for section in POSTERIOR_SECTIONS:
        for name, value in new[section].items():
            if value != old[section].get(name) and f"{section}.{name}" not in unchanged:
                values[section][name] = value
    if "objective" in chosen:  # the earlier one may have been the user's code
        objective = values["objective"] | {"target": None, "title": None}
        values["objective"] = objective if targets_in("objective", objective) else objective | {"args": {}}
    return values, others


def relocate(
    stored: Sequence[dict[str, Any]], arguments: Sequence[str], folder: Path
) -> list[dict[str, Any]]:
    """Return the settings with which an unfinished run, or each job of a sweep, goes on.

    Data that has gone, and that `arguments` do not name, is looked for near `folder`.
    """
    configs = [amend(values, arguments, allowed=(*LOCATION_KEYS, INDEPENDENT_KEY)) for values in stored]
    for values in configs:
        validate(migrate.settings(values))
    given = set(map(overrides.key_of, arguments))
    keys = [key for key in DATA_FILES if f"dataset.{key}" not in given]
    places = new_places(({key: values["dataset"].get(key) for key in keys} for values in configs), folder)
    for old, new in places.items():
        log.info("%s is gone, so %s is read in its place", old, new)
    for dataset in (values["dataset"] for values in configs):
        dataset |= {key: places[dataset[key]] for key in keys if dataset.get(key) in places}
    return configs
