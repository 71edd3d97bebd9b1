"""The settings in which runs differ, and which of those merely follow from the keys that were swept."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from pbb_cli.errors import InputError
from pbb_cli.settings.keys import GROUPS, ignored_by
from pbb_cli.settings.schema import WHEREABOUTS
from pbb_cli.settings.validate import flatten, validate
from pbb_cli.store.collection import Run

GROUPED_BY = ("dataset", "architecture", "prior")
NAMED_BY = (*GROUPED_BY, "objective")
_NEVER_COLUMNS = {"seed", *WHEREABOUTS, *NAMED_BY}


@dataclass(frozen=True)
class Described:
    """A run, with its settings as text. A config group's option is under the group's name, as on a command line."""

    run: Run
    settings: dict[str, str]

    def values(self, keys: Iterable[str]) -> tuple[str, ...]:
        return tuple(self.settings.get(key, "") for key in keys)


def short_key(key: str) -> str:
    group = key.removesuffix(".name")
    return group if group in GROUPS else key


def describe(run: Run) -> Described:
    """Without the settings that its method does not read, except the names by which runs are arranged."""
    stored, unread = flatten(run.result.config), set()
    with suppress(InputError):  # a damaged config is shown as it is
        config = validate(run.result.config)
        unread = {key for key in stored if ignored_by(config, key) == f"method={config.method.name}"}
    settings = {
        short_key(key): _show(value)
        for key, value in stored.items()
        if short_key(key) in _NEVER_COLUMNS or key not in unread
    }
    settings |= run.result.names
    path = stored.get("dataset.path")
    settings["dataset"] = PurePath(str(path)).name if path else run.result.data.name
    settings["dataset.sha256"] = run.result.data.sha256[:12]  # two files may share a name
    if "experiment" in run.swept:  # a config holds a preset's values, but not its name
        settings["experiment"] = run.swept["experiment"]
    return Described(run, settings)


def _show(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def varies(key: str, runs: Sequence[Described], *, given: Sequence[str] = ()) -> bool:
    """Whether two runs that agree in the keys `given` differ in this one."""
    first: dict[tuple[str, ...], str] = {}
    return any(
        first.setdefault(each.values(given), each.settings[key]) != each.settings[key]
        for each in runs
        if key in each.settings  # an older run lacks newer keys
    )


def differing(runs: Sequence[Described]) -> list[str]:
    """Widths that differ only between architectures, for one, do not count."""
    keys = dict.fromkeys(key for each in runs for key in each.settings if key not in _NEVER_COLUMNS)
    return [key for key in keys if varies(key, runs, given=_owner(key))]


def _owner(key: str) -> list[str]:
    section = key.partition(".")[0]
    return [section] if section in GROUPED_BY else []


def swept_keys(runs: Sequence[Described]) -> list[str]:
    return list(dict.fromkeys(short_key(key) for each in runs for key in each.run.swept))


def follows_from_a_sweep(key: str, runs: Sequence[Described]) -> bool:
    """Of a key that was not swept itself. If it differs from one command to another, someone may have set it."""
    by_command: dict[Hashable, set[str]] = defaultdict(set)
    for each in (each for each in runs if key in each.settings):
        folder = each.run.folder.path
        by_command[folder.parent if each.run.swept else folder].add(each.settings[key])
    return len({frozenset(values) for values in by_command.values()}) == 1
