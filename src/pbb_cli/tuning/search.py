"""Runs the trials of a search, which Optuna proposes, until there is a winner."""

import logging
import math
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import optuna
import torch
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from pbb_cli.config.compose import ignored_by_all, keys_in
from pbb_cli.config.overrides import key_of
from pbb_cli.config.space import Axis, Listed, Point, Space, TuneSettings
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError, RunError, as_pbb_error
from pbb_cli.fitting import environment_for
from pbb_cli.loading import load_split
from pbb_cli.losses import ZERO_ONE
from pbb_cli.pipeline import Recheck, run_method
from pbb_cli.report.numbers import rounded_up
from pbb_cli.runtime import devices
from pbb_cli.runtime.monitor import Monitor, Progress, quietly
from pbb_cli.runtime.randomness import CPU
from pbb_cli.runtime.seeds import seed_sequence
from pbb_cli.settings.keys import ignored_by
from pbb_cli.settings.schema import POSTERIOR_SECTIONS, Config
from pbb_cli.settings.validate import flatten, to_plain, without_locations
from pbb_cli.store.checkpoints import checkpoints_of, fingerprint
from pbb_cli.store.context import RunContext
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.sweep_folder import SweepFolder
from pbb_cli.store.tuning_folder import Trial, TuningFolder
from pbb_cli.tuning.data_budget import DataSize, SetAside, budget_of, outline_of, require_same_task
from pbb_cli.user_code import require_consent

log = logging.getLogger(__name__)

_SHORTER_BY = 5


@dataclass(frozen=True)
class Bench:
    """Where trials are run. It keeps checkpoints, so a search that is resumed goes on inside a trial."""

    scratch: Path
    device: torch.device
    progress: Progress
    shares_priors: bool  # among trials, as the jobs of a sweep do
    by_own_bound: bool  # whether the score is the user's bound, because that bound's arguments are searched

    def score(self, config: Config, split: Split) -> float:
        """Return the limit on the first metric's loss.

        Its draws have a seed of their own. The final run may train the very same weights, and its draws must be
        independent of those that made them the winner (V7).
        """
        settings = to_plain(config)
        folder = RunFolder(self.scratch / fingerprint(without_locations(settings))[:16])
        folder.path.mkdir(parents=True, exist_ok=True)
        folder.write_config(settings)
        environment = environment_for(config, self.device)
        monitor = Monitor(self.progress, checkpoints_of(folder, split.sha256, environment))
        sweep = SweepFolder(self.scratch) if self.shares_priors else None
        context = RunContext(config, split.schema, self.device, monitor, sweep, environment=environment)
        seed = int(seed_sequence(config.seed, "scores of trials").generate_state(1)[0])
        findings = run_method(context, split, folder, Recheck(seed, threshold=None))
        if self.by_own_bound or findings.unverified_term:
            return findings.unverified[ZERO_ONE.name]
        return findings.main_certificate.value

    def clear(self) -> None:
        """Delete the files of a trial that has been recorded. Shared priors stay."""
        for folder in self.scratch.glob("*"):
            if folder != SweepFolder(self.scratch).shared:
                shutil.rmtree(folder, ignore_errors=True)


def shortened(config: Config) -> Config | None:
    """Return the config with a fifth of the epochs and draws, or None if that would not save half of the epochs."""
    short, before, after = config, 0, 0
    for name in ("prior", "train", "method"):
        section = getattr(config, name)
        for field in fields(section):
            epochs = getattr(section, field.name)  # with auto, `most_epochs` holds the number
            is_count = field.name.endswith("epochs") and epochs != "auto"
            if is_count and not ignored_by(config, f"{name}.{field.name}"):
                fewer = -(-epochs // _SHORTER_BY)
                short = replace(short, **{name: replace(getattr(short, name), **{field.name: fewer})})
                before, after = before + epochs, after + fewer
    if 2 * after >= before:
        return None
    return replace(short, certify=replace(short.certify, draws=-(-config.certify.draws // _SHORTER_BY)))


def is_poor(short_score: float, earlier: Sequence[Trial]) -> bool:
    """Return whether a score is outside the best quarter of the short tries so far, itself included."""
    scores = [trial.short_score for trial in earlier if trial.short_score is not None]
    return sum(score < short_score for score in scores) >= math.ceil((len(scores) + 1) / 4)


_RANDOM_TRIALS = 6  # before the scores begin to guide the search
_DIGITS = 3  # of a value from an interval, so that the winner is easy to read and to type
_MOST_DRAWS = 2000  # in search of settings that have not been tried


def next_point(axes: Sequence[Axis], trials: Sequence[Trial], defaults: Point, seed: int) -> Point | None:
    """Return settings that have not been tried, or None if none are found. The first trial has the defaults.

    It follows from its arguments alone, so a search that is resumed goes on as it would have.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    own_seed = int(seed_sequence(seed, f"trial {len(trials)}").generate_state(1)[0])
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=own_seed)
    )
    distributions = {axis.key: _distribution(axis) for axis in axes}
    study.add_trials(_as_optunas(trial, axes, distributions) for trial in trials)
    at_random = optuna.samplers.RandomSampler(own_seed)
    for _ in range(_MOST_DRAWS):
        numbers = study.ask(distributions).params
        point = {axis.key: _text(axis, numbers[axis.key]) for axis in axes}
        if not trials:
            return {**point, **defaults}
        if all(point != trial.settings for trial in trials):
            return point
        study.sampler = at_random
    return None


def _distribution(axis: Axis) -> BaseDistribution:
    """Return the axis as Optuna sees it, with a listed value as its place in the list."""
    if isinstance(axis, Listed):
        places = range(len(axis.values))
        return IntDistribution(0, places[-1]) if axis.is_ordered else CategoricalDistribution(places)
    if axis.is_whole:
        return IntDistribution(int(axis.low), int(axis.high), log=axis.is_log)
    return FloatDistribution(axis.low, axis.high, log=axis.is_log)


def _text(axis: Axis, number: float) -> str:
    if isinstance(axis, Listed):
        return axis.values[int(number)]
    rounded = number if axis.is_whole else float(f"{number:.{_DIGITS}g}")
    return axis.written(rounded if axis.low <= rounded <= axis.high else number)


def _number(axis: Axis, text: str) -> float:
    return axis.values.index(text) if isinstance(axis, Listed) else float(text)


def _as_optunas(
    trial: Trial, axes: Sequence[Axis], distributions: dict[str, BaseDistribution]
) -> FrozenTrial:
    """Return the trial for Optuna, which ranks a dropped one below every finished one, and a failure last."""
    is_finished = trial.outcome == "finished"
    return create_trial(
        state=TrialState.COMPLETE if is_finished else TrialState.PRUNED,
        params={axis.key: _number(axis, trial.settings[axis.key]) for axis in axes},
        distributions=distributions,
        value=trial.score,
        intermediate_values={0: trial.short_score or 0.0} if trial.outcome == "dropped" else {},
    )


_FEWEST_TO_PRUNE = 5  # a smaller search would save little by it
# Trials that differ only in these keys have priors with one mean, which is then trained once.
_LATER_KEYS = (*POSTERIOR_SECTIONS, "certify", "distribution", "prior.sigma")


class Search:
    """A search that records each trial as it ends, and goes on from any record. The caller holds the folder's lock."""

    def __init__(
        self,
        folder: TuningFolder,
        space: Space,
        settings: TuneSettings,
        progress: Progress,
        *,
        allow_code: bool,
    ) -> None:
        self._folder, self._space = folder, space
        self._progress, self._allow_code = progress, allow_code
        self._record, self._first = folder.read(), space.first_config
        self._record.require_own_config(to_plain(self._first))
        self._budget = budget_of(space, settings.share, self._check_data())
        self._check_outline()
        self._total = int(min(settings.trials, space.size))
        self._prunes = settings.prune and self._total >= _FEWEST_TO_PRUNE

        device = devices.resolve_device(self._first.device)
        devices.prepare(device, deterministic=self._first.deterministic)
        shares_priors = all(key_of(axis.key).startswith(_LATER_KEYS) for axis in space.axes)
        by_own_bound = any(key_of(axis.key).startswith("certify.args") for axis in space.axes)
        self._bench = Bench(folder.scratch, device, progress, shares_priors, by_own_bound)

    def _check_data(self) -> DataSize:
        """Return the data's size, and refuse data that has changed. Nothing else is taken from the whole data."""
        split = load_split(self._first, CPU, self._progress)
        if not self._record.train_sha256:
            self._record = replace(self._record, train_sha256=split.train_sha256)
        self._record.require_own_data(split.train_sha256)
        return DataSize(split.train.n, split.train.noun)

    def _check_outline(self) -> None:
        """Refuse a changed search, whose certificate would not cover what the earlier trials saw (V2, V9)."""
        outline = outline_of(self._space, self._budget)
        if not (self._record.outline_sha256 or self._record.trials):
            self._record = replace(self._record, outline_sha256=outline)
        if outline != self._record.outline_sha256:
            raise InputError(
                "The searched values, or their config files, have changed since the search began. Put them back, or "
                "search again in a new folder."
            )
        if not all(self._space.holds(trial.settings) for trial in self._record.trials):
            raise InputError(
                f"The search in {self._folder.path} is damaged: a trial is outside its ranges. Start it again."
            )

    def run(self) -> list[str]:
        """Return the overrides of the final run: the winner's, and those that keep its certificate valid."""
        log.info("%s\nA trial's score is not a certificate. The best so far has a *.", self._budget)
        defaults, total = self._space.defaults(), self._total
        self._folder.write(self._record)
        while len(self._record.trials) < total:
            point = next_point(self._space.axes, self._record.trials, defaults, self._first.seed)
            if point is None:
                log.info("No combination was found that has not been tried.")
                break
            started = time.perf_counter()
            with quietly():
                trial = replace(self._try(point), seconds=round(time.perf_counter() - started, 1))
            self._record = replace(self._record, trials=(*self._record.trials, trial))
            self._folder.write(self._record)
            self._bench.clear()
            log.info("[%*d/%d] %s", len(str(total)), len(self._record.trials), total, self._described(trial))
        self._folder.tidy()
        return self._final_arguments()

    def _try(self, point: Point) -> Trial:
        failed = Trial(settings=dict(point), outcome="failed")
        try:
            config = self._budget.for_trial(self._config_at(point))
        except InputError as error:  # values that are each allowed may not go together
            return replace(failed, cause=str(error))
        require_consent([to_plain(config)], self._folder.path, allowed=self._allow_code)
        try:
            return self._scored(point, config)
        except Exception as error:
            if isinstance(error, OSError) or (known := as_pbb_error(error)) is None:
                raise
            # Data that has gone or changed is no fault of these settings, and stops the search.
            self._check_data()
            return replace(failed, cause=str(known))

    def _config_at(self, point: Point) -> Config:
        config = self._space.config_at(point)
        require_same_task(config, self._first, "This combination")
        return config

    def _scored(self, point: Point, config: Config) -> Trial:
        split = load_split(config, self._bench.device, self._progress, asks=False)
        self._record.require_own_data(split.train_sha256)
        short_score = None
        if self._prunes and (short := shortened(config)):
            short_score = self._bench.score(short, split)
            if is_poor(short_score, self._record.trials):
                return Trial(settings=dict(point), outcome="dropped", short_score=short_score)
        score = self._bench.score(config, split)
        return Trial(settings=dict(point), outcome="finished", short_score=short_score, score=score)

    def _described(self, trial: Trial) -> str:
        settings = " ".join(f"{key}={text}" for key, text in trial.settings.items())
        if trial.score is not None:
            return f"{rounded_up(trial.score)} {'*' if trial is self._record.winner else ' '} {settings}"
        return f"{trial.outcome:8} {settings}{trial.cause and ': '}{trial.cause}"

    def _final_arguments(self) -> list[str]:
        if (winner := self._record.winner) is None:
            raise RunError(
                f"Every trial failed. {self._budget} The first said: {self._record.trials[0].cause}"
            )
        if winner.score == 1:
            log.warning(
                "Warning: every score is 1, so the winner is merely the first. The trials may have too little data."
            )
        config = self._config_at(winner.settings)
        required: dict[str, int | str] = {**self._budget.final_settings(config)}
        # A hash would vouch for examples that were set aside before the search, which stay an assumption (V10).
        was_unchecked = config.dataset.set_aside > 0 and config.dataset.set_aside_hash is None
        if isinstance(self._budget, SetAside) and not was_unchecked:
            dataset = replace(
                config.dataset, set_aside=int(required["dataset.set_aside"]), set_aside_hash=None
            )
            with quietly():
                split = load_split(replace(config, dataset=dataset), CPU, self._progress, asks=False)
            self._record.require_own_data(split.train_sha256)
            required["dataset.set_aside_hash"] = split.set_aside_hash
        given = flatten(to_plain(config))
        required = {key: value for key, value in required.items() if value != given[key]}
        kept = [
            argument
            for argument in self._space.arguments_at(winner.settings)
            if not all(key in required or ignored_by_all([config], key) for key in keys_in([argument]))
        ]
        return [*kept, *(f"{key}={value}" for key, value in required.items())]
