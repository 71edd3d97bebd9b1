"""The settings among which `pbb tune` searches, as a command line gives them in Hydra's grammar."""

import math
from collections.abc import Mapping, Sequence
from contextlib import chdir, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.types import IntervalSweep, Override

from pbb_cli.config import compose, overrides
from pbb_cli.config.amend import amend
from pbb_cli.errors import InputError
from pbb_cli.settings.schema import Config
from pbb_cli.settings.section import Section, setting
from pbb_cli.settings.validate import flatten, parse, to_plain

Point = Mapping[str, str]  # a value for each searched key, as it would be typed

_EXAMPLE = "'prior.lr=tag(log,interval(1e-4,1e-2))' or 'prior.dropout=choice(0,0.1,0.2)'"


@dataclass(frozen=True)
class Listed:
    """A key that is searched over `choice(…)`, `a,b,c` or `range(…)`."""

    key: str
    values: tuple[str, ...]
    is_ordered: bool  # so neighbours are likely to score alike

    @property
    def landmarks(self) -> Sequence[str]:
        return (self.values[0], self.values[-1]) if self.is_ordered else self.values

    def holds(self, text: str) -> bool:
        return text in self.values

    def text_of(self, value: object) -> str | None:
        """Return a value as it was typed, or None if it is not listed."""
        return next((text for text in self.values if overrides.parse(f"key={text}").value() == value), None)


@dataclass(frozen=True)
class Interval:
    key: str
    low: float
    high: float
    is_log: bool
    is_whole: bool

    @property
    def values(self) -> tuple[str, ...] | None:
        """The whole numbers in the interval, or None if it has too many values to list."""
        if not self.is_whole or self.high - self.low >= overrides.MAX_JOBS:
            return None
        return tuple(map(str, range(int(self.low), int(self.high) + 1)))

    @property
    def landmarks(self) -> Sequence[str]:
        return [self.written(self.low), self.written(self.high)]

    def holds(self, text: str) -> bool:
        with suppress(ValueError):
            return self.text_of(float(text)) == text
        return False

    def written(self, value: float) -> str:
        return str(int(value)) if self.is_whole else repr(float(value))

    def text_of(self, value: object) -> str | None:
        return (
            self.written(value) if isinstance(value, int | float) and self.low <= value <= self.high else None
        )


Axis = Listed | Interval


@dataclass(frozen=True)
class Space:
    fixed: tuple[str, ...]  # the overrides that every trial has
    axes: tuple[Axis, ...]
    directory: Path  # that relative paths start from
    config_dir: Path | None

    @property
    def first(self) -> Point:
        return {axis.key: axis.landmarks[0] for axis in self.axes}

    @property
    def size(self) -> float:
        """The number of combinations, which may be infinite."""
        return math.prod(len(axis.values) if axis.values else math.inf for axis in self.axes)

    def holds(self, point: Point) -> bool:
        return point.keys() == self.first.keys() and all(axis.holds(point[axis.key]) for axis in self.axes)

    def arguments_at(self, point: Point) -> list[str]:
        return [*self.fixed, *(f"{key}={text}" for key, text in point.items())]

    def plan(self, arguments: Sequence[str], *, sweep: bool = False) -> compose.Plan:
        with chdir(self.directory if self.directory.is_dir() else Path.cwd()):
            return compose.plan(arguments, sweep=sweep, config_dir=self.config_dir)

    def config_at(self, point: Point) -> Config:
        return self.plan(self.arguments_at(point)).jobs[0].config

    @cached_property
    def first_config(self) -> Config:
        return self.config_at(self.first)

    def configs_over(self, values: Mapping[str, Sequence[str]]) -> list[Config]:
        """Return the config of every combination of these values, with the other searched keys at their first."""
        swept = {key: ",".join(texts) for key, texts in values.items()}
        return [job.config for job in self.plan(self.arguments_at({**self.first, **swept}), sweep=True).jobs]

    @cached_property
    def landmarks(self) -> dict[str, list[Config]]:
        """For each key, the configs at each of its choices, or at both ends of its range."""
        return {axis.key: self.configs_over({axis.key: axis.landmarks}) for axis in self.axes}

    @property
    def all_landmarks(self) -> list[Config]:
        return [config for configs in self.landmarks.values() for config in configs]

    def defaults(self) -> Point:
        """Return the values that a plain `pbb train` would use, for the keys where those lie inside the space."""
        with suppress(InputError):  # a searched key may have no default
            plain = self.plan(self.fixed)
            values = flatten(to_plain(plain.jobs[0].config)) | plain.tree["hydra"]["runtime"]["choices"]
            texts = {axis.key: axis.text_of(values.get(overrides.key_of(axis.key))) for axis in self.axes}
            return {key: text for key, text in texts.items() if text is not None}
        return {}


def read_space(arguments: Sequence[str], directory: Path, config_dir: Path | None) -> Space:
    """Return the space of a command line. As in a sweep, a preset's `hydra.sweeper.params` add to it."""
    own = [argument for argument in arguments if not overrides.key_of(argument).startswith("tune.")]
    space = _with_arguments(Space((), (), directory, config_dir), own)
    plan = space.plan(space.arguments_at(space.first))
    space = _with_arguments(space, compose.preset_axes(plan.tree, plan.given))
    if not space.axes:
        raise InputError(f"There is nothing to search. Give a setting several values, as in {_EXAMPLE}.")
    keys = compose.keys_in(space.arguments_at(space.first))
    for axis in space.axes:
        if keys.count(overrides.key_of(axis.key)) > 1:
            raise InputError(f"{axis.key} is given twice. Give it one value, or one list or range.")
    values = flatten(to_plain(space.first_config))
    return replace(space, axes=tuple(_in_whole_numbers(axis, values) for axis in space.axes))


def _with_arguments(space: Space, arguments: Sequence[str]) -> Space:
    """Return the space with these arguments added. Hydra's own are refused, since stored ones could import code."""
    for argument in arguments:
        override = overrides.parse(overrides.protect_path(argument, sweep=True))
        if any((name or "").startswith("hydra") for name in (override.key_or_group, override.package)):
            raise InputError(
                f"`pbb tune` takes no setting of Hydra's own but hydra.run.dir. Remove {argument}."
            )
        if override.is_sweep_override():
            space = replace(space, axes=(*space.axes, _axis(override, argument)))
        else:
            space = replace(space, fixed=(*space.fixed, argument))
    return space


def _axis(override: Override, argument: str) -> Axis:
    key, sweep = override.get_key_element(), override.value()
    tags: set[str] = getattr(sweep, "tags", set())
    if tags - ({"log"} if isinstance(sweep, IntervalSweep) else set()):
        raise InputError(f"Cannot search {argument}. The only tag is log, on an interval, as in {_EXAMPLE}.")
    if isinstance(sweep, IntervalSweep):
        low, high = cast(float, sweep.start), cast(float, sweep.end)
        if not (0 if tags else -1e30) < low < high <= 1e30:
            raise InputError(
                f"Cannot search {argument}. An interval runs from a lower number to a higher one, and above 0 if it "
                "is tagged log."
            )
        return Interval(key, low, high, is_log=bool(tags), is_whole=isinstance(low, int))
    listed = overrides.listed_values(override)
    if not 1 <= len(listed) <= overrides.MAX_JOBS:
        raise InputError(
            f"{argument} must have between 1 and {overrides.MAX_JOBS:,} values. Use interval(…)."
        )
    return Listed(key, tuple(dict.fromkeys(listed)), is_ordered=override.is_range_sweep())


def _in_whole_numbers(axis: Axis, values: Mapping[str, Any]) -> Axis:
    """Return the axis in whole numbers if its key is a count. Hydra reads `interval(5,30)` as floats."""
    if isinstance(axis, Interval) and type(values.get(overrides.key_of(axis.key))) is int:
        if axis.high != int(axis.high):
            raise InputError(f"{axis.key} is a whole number. End its interval with one.")
        return replace(axis, is_whole=True)
    return axis


class TuneSettings(Section):
    """The keys under `tune.`. They steer a search, and are no part of the run that it ends with."""

    trials: int = setting("The number of settings to try.", default=20, ge=1, le=1000)
    share: float | None = setting(
        "The share of the training data that the trials see, which is then left out of n. By default they see the "
        "prior set. With a data-free prior they see all the data if a union bound can cover that, and otherwise "
        "a fifth.",
        default=None,
        gt=0,
        lt=1,
    )
    prune: bool = setting(
        "Give each trial a short try first, and drop it unless that is in the best quarter.", default=True
    )


@dataclass(frozen=True)
class _Keys:
    tune: TuneSettings


def read_tune_settings(arguments: Sequence[str]) -> TuneSettings:
    own = [argument for argument in arguments if overrides.key_of(argument).startswith("tune.")]
    return parse(_Keys, amend({"tune": TuneSettings.defaults()}, own, allowed=["tune"])).tune
