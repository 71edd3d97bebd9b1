"""Asks Optuna which settings to try next."""

from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from pbb_cli.config.space import Axis, Listed, Point
from pbb_cli.runtime.randomness import seed_sequence
from pbb_cli.store.tuning_folder import Trial

_RANDOM_TRIALS = 6  # before the scores begin to guide the search
_DIGITS = 3  # of a value from an interval, so that the winner is easy to read and to type
_MOST_DRAWS = 2000  # in search of settings that have not been tried


def next_point(axes: Sequence[Axis], trials: Sequence[Trial], defaults: Point, seed: int) -> Point | None:
    """Settings that have not been tried, or None if none are found. The first trial has the defaults.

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
    """Optuna sees a listed value as its place in the list."""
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
    """It ranks a dropped trial below every finished one, and a failure last of all."""
    is_finished = trial.outcome == "finished"
    return create_trial(
        state=TrialState.COMPLETE if is_finished else TrialState.PRUNED,
        params={axis.key: _number(axis, trial.settings[axis.key]) for axis in axes},
        distributions=distributions,
        value=trial.score,
        intermediate_values={0: trial.short_score or 0.0} if trial.outcome == "dropped" else {},
    )
