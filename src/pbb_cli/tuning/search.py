"""Runs a search's trials until there is a winner."""

import logging
import time
from dataclasses import replace

from pbb_cli.config.compose import ignored_by_all
from pbb_cli.config.overrides import key_of
from pbb_cli.config.space import Point, Space
from pbb_cli.errors import InputError, RunError, as_pbb_error
from pbb_cli.loading import load_split
from pbb_cli.report.numbers import rounded_up
from pbb_cli.runtime import devices
from pbb_cli.runtime.monitor import Progress, quietly
from pbb_cli.runtime.randomness import CPU
from pbb_cli.settings.schema import POSTERIOR_SECTIONS, Config
from pbb_cli.settings.tuning import TuneSettings
from pbb_cli.settings.validate import flatten, to_plain
from pbb_cli.store.tuning_folder import Trial, TuningFolder
from pbb_cli.tuning.sampler import next_point
from pbb_cli.tuning.terms import DataSize, SetAside, outline_of, require_same_task, terms_of
from pbb_cli.tuning.trial import Bench, is_poor, shortened
from pbb_cli.user_code import require_consent

log = logging.getLogger(__name__)

_FEWEST_TO_PRUNE = 5  # a smaller search would save little by it
_LEAVE_THE_PRIORS_MEAN = (*POSTERIOR_SECTIONS, "certify", "distribution", "prior.sigma")


class Search:
    """It records each trial as it ends, and goes on from any that are there. The caller holds the folder's lock."""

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
        self._terms = terms_of(space, settings.share, self._check_data())
        self._check_outline()
        self._total = int(min(settings.trials, space.size))
        self._prunes = settings.prune and self._total >= _FEWEST_TO_PRUNE

        device = devices.resolve_device(self._first.device)
        devices.prepare(device, deterministic=self._first.deterministic)
        shares_priors = all(key_of(axis.key).startswith(_LEAVE_THE_PRIORS_MEAN) for axis in space.axes)
        self._bench = Bench(folder.scratch, device, progress, shares_priors)

    def _check_data(self) -> DataSize:
        """Its size, and a hash that shows that it stays the same, are all that is taken from the whole data."""
        split = load_split(self._first, CPU, self._progress)
        if not self._record.train_sha256:
            self._record = replace(self._record, train_sha256=split.train_sha256)
        self._record.require_own_data(split.train_sha256)
        return DataSize(split.train.n, split.train.noun)

    def _check_outline(self) -> None:
        """Earlier trials may have seen examples, or tried priors, that another search would not pay for (V2, V9)."""
        outline = outline_of(self._space, self._terms)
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
        """The overrides of the final run: the winner's, and what it owes for the search."""
        log.info("%s\nA trial's score is not a certificate. The best so far has a *.", self._terms)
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
            config = self._terms.for_trial(self._config_at(point))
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
                f"Every trial failed. {self._terms} The first said: {self._record.trials[0].cause}"
            )
        if winner.score == 1:
            log.warning(
                "Warning: every score is 1, so the winner is merely the first. The trials may have too little data."
            )
        config = self._config_at(winner.settings)
        owed: dict[str, int | str] = {**self._terms.owed_by(config)}
        # A hash would vouch for examples that were set aside before the search, which stay an assumption (V10).
        was_unchecked = config.dataset.set_aside > 0 and config.dataset.set_aside_hash is None
        if isinstance(self._terms, SetAside) and not was_unchecked:
            dataset = replace(config.dataset, set_aside=int(owed["dataset.set_aside"]), set_aside_hash=None)
            with quietly():
                split = load_split(replace(config, dataset=dataset), CPU, self._progress, asks=False)
            self._record.require_own_data(split.train_sha256)
            owed["dataset.set_aside_hash"] = split.set_aside_hash
        given = flatten(to_plain(config))
        owed = {key: value for key, value in owed.items() if value != given[key]}
        arguments = {key_of(each): each for each in self._space.arguments_at(winner.settings)}
        kept = [each for key, each in arguments.items() if not (key in owed or ignored_by_all([config], key))]
        return [*kept, *(f"{key}={value}" for key, value in owed.items())]
