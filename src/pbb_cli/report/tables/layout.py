"""Arranges runs as the paper does, in a group for each data set, architecture and prior.

A group has a row for each objective and each value of any other setting. Runs that differ only in seed share a row.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

from pbb_cli.errors import InputError
from pbb_cli.report.summary import data_title, prior_title
from pbb_cli.report.tables.names import Names
from pbb_cli.settings.keys import GROUPS, ignored_by
from pbb_cli.settings.schema import LOCATION_KEYS
from pbb_cli.settings.validate import flatten, validate
from pbb_cli.store.collection import Run
from pbb_cli.user_code import title

GROUPED_BY = ("dataset", "architecture", "prior")
NAMED_BY = (*GROUPED_BY, "objective")
_NEVER_COLUMNS = {"seed", *LOCATION_KEYS, *NAMED_BY}
OWN_BOUND = "certify.target"
_DEFINE_THE_CLAIM = (
    *("method", "dataset.binary", "certify.abstain", "certify.costs"),
    *("certify.predictor", "certify.noise", "certify.perturbation"),
)
_MOST_UNSWEPT_COLUMNS = 3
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

    def settings(self, keys: Sequence[str]) -> dict[str, str]:
        return {key: self.setting(key) for key in keys}


@dataclass(frozen=True)
class Group:
    names: tuple[str, ...]  # one for each of GROUPED_BY
    title: str
    rows: Sequence[Row]

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]


@dataclass(frozen=True)
class Layout:
    groups: Sequence[Group]
    differing_keys: Sequence[str]  # all the settings that differ between runs
    row_keys: Sequence[str]  # those that are columns
    other_keys: Sequence[str]  # those that someone may have set, and that have no column
    names: Names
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

    def label(self, group: Group, row: Row) -> str:
        """Return what tells a row from the others of its group."""
        keys = [
            key
            for key in ("objective", *self.row_keys)
            if len({each.setting(key) for each in group.rows}) > 1
        ]
        return self.names.phrase(row.settings(keys)) or self.names.phrase(row.settings(["objective"]))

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

    @property
    def labels(self) -> list[str]:
        return [self.label(group, row) for group in self.groups for row in group.rows]

    def rows_of(self, runs: Sequence[Run]) -> str:
        """Return the rows that hold some runs in words, with their groups if the table has several."""
        found = []
        for group in self.groups:
            rows = [row for row in group.rows if any(run is each for run in runs for each in row.runs)]
            labels = "; ".join(self.label(group, row) for row in rows)
            if rows and self.groups[1:]:
                found.append(group.title if len(rows) == len(group.rows) else f"{group.title} ({labels})")
            elif rows:
                found.append(labels)
        return "; ".join(found)

    def name_in_words(self, runs: Sequence[Run]) -> str:
        noun = "job" if all(run.job is not None for run in self.runs) else "run"
        return f"{noun}{'s' if len(runs) > 1 else ''} {self.name(runs)}"


def arrange(runs: Sequence[Run], labels: Mapping[str, str] | None = None) -> Layout:
    # A copy of a run, or one that differs only in keys that were ignored, must not pass for a second seed.
    distinct = {(each.run.result.weights_sha256, repr(each.settings)): each for each in map(describe, runs)}
    members = _with_default_arguments(list(distinct.values()))
    keys, values = _differing_keys(members), defaultdict(set)
    for each in members:
        for key, value in each.settings.items():
            values[key].add(value)
    names = Names(labels or {}, dict(values))
    implied = [key for key in keys if _is_implied(key, members)]
    row_keys, other_keys = _columns([key for key in keys if key not in implied], implied, members)
    groups = []
    for group, of_group in partition(members, GROUPED_BY).items():
        rows = [Row(row) for row in partition(of_group, ["objective", *row_keys, *keys]).values()]
        groups.append(Group(group, group_title(rows[0].settings(GROUPED_BY), names), rows))
    levels = zip(*(_path(run).parent.parts for run in runs), strict=False)
    shared = list(takewhile(lambda names: len(set(names)) == 1, levels))
    return Layout(groups, keys, row_keys, other_keys, names, len(shared))


def group_title(settings: Mapping[str, str], names: Names) -> str:
    words = {key: names.value(key, value) for key, value in settings.items()}
    return ", ".join(prior_title(text) if key == "prior" else text for key, text in words.items())


def _is_implied(key: str, members: Sequence[TabledRun]) -> bool:
    """Return whether the names in a table already say what a key's values are."""
    if key == OWN_BOUND:  # the heading of its column names the only one
        return len({each.settings.get(key, "null") for each in members} - {"null"}) == 1
    if key == "method":
        return all(each.settings.get(key) in ("backprop", each.settings["objective"]) for each in members)
    return owner_of(key) != key


def _columns(
    keys: Sequence[str], implied: Sequence[str], members: Sequence[TabledRun]
) -> tuple[list[str], list[str]]:
    """Return the differing keys that get a column, and those that were set by hand but are too many for that."""
    swept = swept_keys(members)
    by_hand = [key for key in keys if key not in swept and not _follows_from_a_sweep(key, members)]
    within_groups = [key for key in by_hand if varies(key, members, given=GROUPED_BY)]
    few = next(each for each in (by_hand, within_groups, []) if len(each) <= _MOST_UNSWEPT_COLUMNS)
    shown = [key for key in keys if key in (*swept, *few, *_DEFINE_THE_CLAIM)]
    for key in (*keys, *implied):  # no two rows may look the same
        if varies(key, members, given=[*NAMED_BY, *shown]):
            shown.append(key)
    return shown, [key for key in by_hand if key not in shown]


def _with_default_arguments(members: Sequence[TabledRun]) -> list[TabledRun]:
    """Give a run the value `default` for each argument that only other runs of the same code were given."""

    def code(each: TabledRun, key: str) -> tuple[str, ...]:
        section = key.partition(".")[0]
        return each.values([f"{section}.target", f"{section}.source", f"{section}.loss"])

    given = dict.fromkeys(
        (key, code(each, key)) for each in members for key in each.settings if ".args." in key
    )
    return [
        replace(
            each, settings={key: "default" for key, its in given if code(each, key) == its} | each.settings
        )
        for each in members
    ]


def owner_of(key: str) -> str:
    """Return `objective` for `objective.target`, and so on for each key that says which option a group has."""
    group, _, name = key.partition(".")
    names_it = name in ("name", "title", "source" if group == "dataset" else "target")
    return group if group in GROUPS and names_it else key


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
    settings = {}
    for key, value in stored.items():
        if short_key(key) in _NEVER_COLUMNS or key not in unread:
            if (group := short_key(key)) != key:
                settings[group] = title(run.result.config[group])
            if group == key or group not in run.result.names:  # two options may have one title
                settings[key] = _as_text(value)
    settings |= run.result.names
    if stored.get("method.target"):  # a user's method trains in its own way, so its name is that of the row
        settings["objective"] = title(run.result.config["method"])
    if not (stored.get("dataset.title") or stored.get("dataset.source")):
        settings["dataset"] = data_title(run.result)
    settings["dataset.sha256"] = run.result.data.sha256[:12]  # two files may share a name
    for name in ("predictor", "noise", "perturbation"):  # a run that lacks one differs from a run that has it
        settings.setdefault(f"certify.{name}", "null")
    if comparison := run.result.comparison:
        settings["certify.reference"] = settings.get("certify.reference", "null")[:12]
        settings["unlabelled.sha256"] = comparison.unlabelled_sha256[:12]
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

    def within(key: str) -> list[str]:
        section, _, name = key.partition(".")
        return [section] if name and (section in GROUPED_BY or name in ("name", "title")) else []

    return [key for key in keys if varies(key, members, given=within(key))]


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
