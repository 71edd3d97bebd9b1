"""One trial: the ordinary pipeline, on the examples that the search may see."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path

import torch

from pbb_cli.data.split import Split
from pbb_cli.pipeline import Recheck, environment_for, run_method
from pbb_cli.runtime.monitor import Monitor, Progress
from pbb_cli.runtime.randomness import seed_sequence
from pbb_cli.settings.keys import ignored_by
from pbb_cli.settings.schema import Config
from pbb_cli.settings.validate import to_plain, without_whereabouts
from pbb_cli.store.checkpoints import checkpoints_of, fingerprint
from pbb_cli.store.context import RunContext
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.sweep_folder import SweepFolder
from pbb_cli.store.tuning_folder import Trial

_SHORTER_BY = 5


@dataclass(frozen=True)
class Bench:
    """Where trials are run. It keeps checkpoints, so a search that is resumed goes on inside a trial."""

    scratch: Path
    device: torch.device
    progress: Progress
    shares_priors: bool  # among trials, as the jobs of a sweep do

    def score(self, config: Config, split: Split) -> float:
        """The limit on the first metric's loss.

        Its draws have a seed of their own. The final run may train the very same weights, and its draws must be
        independent of those that made them the winner (V7).
        """
        settings = to_plain(config)
        folder = RunFolder(self.scratch / fingerprint(without_whereabouts(settings))[:16])
        folder.path.mkdir(parents=True, exist_ok=True)
        folder.write_config(settings)
        environment = environment_for(config, self.device)
        monitor = Monitor(self.progress, checkpoints_of(folder, split.sha256, environment))
        sweep = SweepFolder(self.scratch) if self.shares_priors else None
        context = RunContext(config, split.schema, self.device, monitor, sweep, environment=environment)
        seed = int(seed_sequence(config.seed, "scores of trials").generate_state(1)[0])
        return run_method(context, split, folder, Recheck(seed, threshold=None)).main_certificate.value

    def clear(self) -> None:
        """Of a trial that has been recorded. Shared priors stay."""
        for folder in self.scratch.glob("*"):
            if folder != SweepFolder(self.scratch).shared:
                shutil.rmtree(folder, ignore_errors=True)


def shortened(config: Config) -> Config | None:
    """With a fifth of the epochs and of the draws. None if that would not save half of the epochs."""
    short, before, after = config, 0, 0
    for name in ("prior", "train", "method"):
        section = getattr(config, name)
        for field in fields(section):
            if field.name.endswith("epochs") and not ignored_by(config, f"{name}.{field.name}"):
                epochs = getattr(section, field.name)
                fewer = -(-epochs // _SHORTER_BY)
                short = replace(short, **{name: replace(getattr(short, name), **{field.name: fewer})})
                before, after = before + epochs, after + fewer
    if 2 * after >= before:
        return None
    return replace(short, certify=replace(short.certify, draws=-(-config.certify.draws // _SHORTER_BY)))


def is_poor(short_score: float, earlier: Sequence[Trial]) -> bool:
    """Whether it is outside the best quarter of the short tries so far, itself included."""
    scores = [trial.short_score for trial in earlier if trial.short_score is not None]
    return sum(score < short_score for score in scores) >= math.ceil((len(scores) + 1) / 4)
