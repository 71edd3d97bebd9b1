"""Arranges runs as the paper does, in a group for each data set, architecture and prior.

A group has a row for each objective and each value of any other setting. Runs that differ only in seed share a row.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

from pbb_cli.errors import InputError
from pbb_cli.report.summary import data_title, prior_title
from pbb_cli.settings.keys import GROUPS, ignored_by
from pbb_cli.settings.schema import LOCATION_KEYS
from pbb_cli.settings.validate import flatten, validate
from pbb_cli.store.collection import Run

GROUPED_BY = ("dataset", "architecture", "prior")
NAMED_BY = (*GROUPED_BY, "objective")
_NEVER_COLUMNS = {"seed", *LOCATION_KEYS, *NAMED_BY}
_PAPER_NETWORKS = ("fcn", "cnn4", "cnn9", "cnn13", "cnn15")
_PAPER_ORDER = (*_PAPER_NETWORKS, "random", "learnt", "quad", "lambda", "classic", "bbb")


@dataclass(frozen=True)
class TabledRun:
    """A run, with its settings as text. A config group's option is under the group's name, as on a command line."""

    run: Run
    settings: dict[str, str]

    def values(self, keys: Iterable[str]) -> tuple[str, ...]:
        return tuple(self.settings.get(key, "") for key in keys)


@dataclass(frozen=True)
class Row:
    members: Sequence[TabledRun]

    @property
    def runs(self) -> list[Run]:
        return [member.run for member in self.members]

    def setting(self, key: str) -> str:
        """Return the value that the runs have for a key, or a list of them if they differ, as their seeds do."""
        return ",".join(dict.fromkeys(member.settings.get(key, "") for member in self.members))

    def assignments(self, keys: Sequence[str]) -> list[str]:
        return [f"{key}={value}" for key in keys if (value := self.setting(key))]


@dataclass(frozen=True)
class Group:
    names: tuple[str, ...]  # one for each of GROUPED_BY
    rows: Sequence[Row]

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    @property
    def title(self) -> str:
        dataset, architecture, prior = self.names
        return f"{dataset}, {architecture}, {prior_title(prior)}"


@dataclass(frozen=True)
class Layout:
    groups: Sequence[Group]
    differing_keys: Sequence[str]  # all the settings that differ between runs
    row_keys: Sequence[str]  # the differing settings that were swept, or that tell a group's rows apart
    group_keys: Sequence[str]  # the differing settings that were set by hand, and are constant in each group
    shared_folders: int  # the number of leading parts that the runs' paths have in common

    @property
    def rows(self) -> list[Row]:
        return [row for group in self.groups for row in group.rows]

    @property
    def members(self) -> list[TabledRun]:
        return [member for row in self.rows for member in row.members]

    @property
    def runs(self) -> list[Run]:
        return [member.run for member in self.members]

    @property
    def has_means(self) -> bool:
        return any(len(row.members) > 1 for row in self.rows)

    @property
    def has_only_jobs(self) -> bool:
        return all(run.job is not None for run in self.runs)

    def name(self, runs: Sequence[Run]) -> str:
        """Return a short name for some runs: `0-2,5` for the jobs of one sweep, or `a/0-2 b/0-2 baseline`."""
        jobs, others = defaultdict(list), []
        for run in runs:
            path = Path(*_path(run).parts[self.shared_folders :])
            if run.job is None:
                others.append(path)
            else:
                jobs[path.parent].append(run.job)
        paths = [*(sweep / _ranges(numbers) for sweep, numbers in jobs.items()), *others]
        return " ".join(path.as_posix() for path in paths)

    def name_in_words(self, runs: Sequence[Run]) -> str:
        return f"{'job' if self.has_only_jobs else 'run'}{'s' if len(runs) > 1 else ''} {self.name(runs)}"


def arrange(runs: Sequence[Run]) -> Layout:
    # A copy of a run, or one that differs only in keys that were ignored, must not pass for a second seed.
    distinct = {(each.run.result.weights_sha256, repr(each.settings)): each for each in map(describe, runs)}
    members = list(distinct.values())
    keys, swept = _differing_keys(members), swept_keys(members)
    set_by_hand = [key for key in keys if key not in swept and not _follows_from_a_sweep(key, members)]
    group_keys = [key for key in set_by_hand if not varies(key, members, given=GROUPED_BY)]
    row_keys = [key for key in keys if key in (*swept, *set_by_hand) and key not in group_keys]
    for key in keys:  # no two rows may look the same
        if varies(key, members, given=[*NAMED_BY, *row_keys]):
            row_keys.append(key)
    groups = [
        Group(names, [Row(row) for row in partition(of_group, ["objective", *row_keys, *keys]).values()])
        for names, of_group in partition(members, GROUPED_BY).items()
    ]
    levels = zip(*(_path(run).parent.parts for run in runs), strict=False)
    shared = list(takewhile(lambda names: len(set(names)) == 1, levels))
    return Layout(groups, keys, row_keys, group_keys, len(shared))


def short_key(key: str) -> str:
    """Return `objective` for `objective.name`, and any key that names no config group as it is."""
    group = key.removesuffix(".name")
    return group if group in GROUPS else key


def describe(run: Run) -> TabledRun:
    """Return a run with the settings that had an effect on it, and the names by which runs are arranged."""
    stored, unread = flatten(run.result.config), set()
    with suppress(InputError):  # a damaged config is shown as it is
        config = validate(run.result.config)
        unread = {key for key in stored if ignored_by(config, key)}
    settings = {
        short_key(key): _as_text(value)
        for key, value in stored.items()
        if short_key(key) in _NEVER_COLUMNS or key not in unread
    }
    settings |= run.result.names
    settings["dataset"] = data_title(run.result)
    settings["dataset.sha256"] = run.result.data.sha256[:12]  # two files may share a name
    if "experiment" in run.swept:  # a config holds a preset's values, but not its name
        settings["experiment"] = run.swept["experiment"]
    return TabledRun(run, settings)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def varies(key: str, members: Sequence[TabledRun], *, given: Sequence[str] = ()) -> bool:
    """Return whether two runs that agree in the keys `given` differ in this key."""
    first: dict[tuple[str, ...], str] = {}
    return any(
        first.setdefault(each.values(given), each.settings[key]) != each.settings[key]
        for each in members
        if key in each.settings  # an older run lacks newer keys
    )


def _differing_keys(members: Sequence[TabledRun]) -> list[str]:
    """Return the keys that differ between runs. An architecture's widths count only within that architecture."""
    keys = dict.fromkeys(key for each in members for key in each.settings if key not in _NEVER_COLUMNS)
    sections = {key: [name for name in GROUPED_BY if key.startswith(f"{name}.")] for key in keys}
    return [key for key in keys if varies(key, members, given=sections[key])]


def swept_keys(members: Sequence[TabledRun]) -> list[str]:
    return list(dict.fromkeys(short_key(key) for each in members for key in each.run.swept))


def _follows_from_a_sweep(key: str, members: Sequence[TabledRun]) -> bool:
    """Return whether a key takes the same values in every command. If it does not, someone may have set it."""
    by_command = defaultdict(set)
    for each in (each for each in members if key in each.settings):
        folder = each.run.folder.path
        by_command[folder.parent if each.run.swept else folder].add(each.settings[key])
    return len({frozenset(values) for values in by_command.values()}) == 1


def partition(members: Sequence[TabledRun], keys: Sequence[str]) -> dict[tuple[str, ...], list[TabledRun]]:
    """Return the runs by their values for `keys`: names in the paper's order, then numbers, then other text."""
    parts = defaultdict(list)
    for each in members:
        parts[each.values(keys)].append(each)
    return {values: parts[values] for values in sorted(parts, key=lambda values: list(map(_rank, values)))}


def _rank(text: str) -> tuple[int, float, str]:
    if text in _PAPER_ORDER:
        return 0, _PAPER_ORDER.index(text), text
    try:
        return 1, float(text), text
    except ValueError:
        return 2, 0, text


def _path(run: Run) -> Path:
    return Path(os.path.normpath(run.folder.path.absolute()))


def _ranges(numbers: Sequence[int]) -> str:
    """Return text such as `0-2,5`. Consecutive numbers are equally far from their places in the sorted list."""
    stretches = (
        [number for _, number in stretch]
        for _, stretch in groupby(enumerate(sorted(numbers)), key=lambda pair: pair[1] - pair[0])
    )
    return ",".join(f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in stretches)
