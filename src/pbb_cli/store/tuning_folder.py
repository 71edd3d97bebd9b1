"""The record of a search. It lies in the folder of the run that the search ends with."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pbb_cli.errors import InputError
from pbb_cli.settings.validate import flatten, without_locations
from pbb_cli.store import migrate
from pbb_cli.store.documents import read_document, write_document
from pbb_cli.store.folders import claim, is_there
from pbb_cli.store.run_folder import RunFolder

RECORD = "tuning.json"


@dataclass(frozen=True, kw_only=True)
class Trial:
    """A score is a limit as a certificate would give it, on the examples that chose it. So it proves nothing."""

    settings: dict[str, str]
    outcome: Literal["finished", "dropped", "failed"]
    short_score: float | None = None
    score: float | None = None
    cause: str = ""  # of a failure
    seconds: float = 0.0

    def __post_init__(self) -> None:
        needed = {"finished": self.score, "dropped": self.short_score, "failed": 0.0}[self.outcome]
        if needed is None:
            raise ValueError("a trial lacks its score")


@dataclass(frozen=True, kw_only=True)
class Tuning:
    arguments: tuple[str, ...]  # as they were typed, without Hydra's own
    directory: str  # in which they were typed
    config_dir: str | None
    # What the search began with. It cannot go on if any of these has changed.
    config: dict[str, Any]  # with each searched key at its first value
    train_sha256: str = ""  # this and the next are empty until the data has been read
    outline_sha256: str = ""  # of what is searched, and of what the trials may see
    trials: tuple[Trial, ...] = ()
    command: str | None = None  # that makes the final run, once there is a winner

    @property
    def winner(self) -> Trial | None:
        """The trial with the lowest score, and the earliest of those if several have it."""
        finished = (trial for trial in self.trials if trial.outcome == "finished")
        return min(finished, key=lambda trial: trial.score or 0.0, default=None)

    def require_own_config(self, config: dict[str, Any]) -> None:
        """Refuse a config that differs from the search's. Keys that a later version has added do not count.

        Nor do those whose defaults it has changed, since a resumed search is given their stored values.
        """
        now = flatten(config) | migrate.retuned_settings(self.config)
        for key, value in without_locations(migrate.settings(self.config)).items():
            if now.get(key) != value:
                raise InputError(
                    f"The config files now give {key} another value than when the search began. Put them back, or "
                    "search again in a new folder."
                )

    def require_own_data(self, train_sha256: str) -> None:
        """Refuse other data. It is shuffled differently, so what the trials saw could land in the bound set (V2)."""
        if train_sha256 != self.train_sha256:
            raise InputError(
                "The training data has changed since the search began. Put it back, or search again in a new folder."
            )


class TuningFolder:
    def __init__(self, path: Path, *, made_by_user: bool = False) -> None:
        self.path = path
        self.run = RunFolder(path, made_by_user=made_by_user)  # which the search ends with
        self.scratch = path / ".trials"

    @classmethod
    def create(cls, record: Tuning, wanted: Path | None) -> "TuningFolder":
        made_by_user = is_there(wanted)
        path = claim(wanted, lambda path: cls(path).write(record), suffix="-tuned")
        return cls(path, made_by_user=made_by_user)

    @property
    def exists(self) -> bool:
        return (self.path / RECORD).exists()

    def read(self) -> Tuning:
        return read_document(self.path / RECORD, Tuning)

    def write(self, record: Tuning) -> None:
        write_document(self.path / RECORD, record)

    @property
    def holds_no_work(self) -> bool:
        """Whether every trial so far has failed, and none is under way."""
        return not self.scratch.exists() and all(trial.outcome == "failed" for trial in self.read().trials)

    def tidy(self) -> None:
        """Remove what only an unfinished search needs."""
        shutil.rmtree(self.scratch, ignore_errors=True)

    def discard(self) -> None:
        """Remove a search that found nothing, so that the folder can be used again."""
        (self.path / RECORD).unlink()
        self.run.discard()
