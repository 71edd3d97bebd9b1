"""The files of one run. Nothing here imports torch."""

import csv
import hashlib
import io
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any

from pbb_cli.errors import InputError
from pbb_cli.runtime.atomic import remove_partial_files, write_atomically
from pbb_cli.runtime.monitor import Epoch
from pbb_cli.settings.schema import Config
from pbb_cli.settings.validate import adapter_for, to_plain, validate
from pbb_cli.store import migrate
from pbb_cli.store.documents import read_document, write_document
from pbb_cli.store.folders import LOCK, claim, is_there
from pbb_cli.store.result import WEIGHTS, Result

CONFIG, RESULT, REFERENCE = "config.json", "result.json", "reference"


@dataclass(frozen=True)
class Source:
    """The run whose weights a `pbb certify` takes, or a `pbb resume` trains on."""

    folder: str
    weights_sha256: str  # of its last checkpoint, if it was stopped before it had weights
    trains_on: bool = False


@dataclass(frozen=True)
class _Launch:
    config: dict[str, Any]
    source: Source | None = None


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _as_csv(history: Sequence[Epoch], *, with_header: bool) -> str:
    text, header = io.StringIO(), [[column.name for column in fields(Epoch)]] if with_header else []
    csv.writer(text, lineterminator="\n").writerows([*header, *map(astuple, history)])
    return text.getvalue()


class RunFolder:
    def __init__(self, path: Path, *, made_by_user: bool = False) -> None:
        self.path = path
        self._made_by_user = made_by_user
        self.weights = path / WEIGHTS
        self.fingerprints = path / "fingerprints.npy"
        self.history = path / "history.csv"
        self.table = path / "table.txt"
        self.log = path / "log.txt"
        self.error = path / "error.txt"
        self.checkpoints = path / "checkpoints"

    @classmethod
    def create(cls, config: Config, wanted: Path | None, source: Source | None = None) -> "RunFolder":
        made_by_user = is_there(wanted)
        path = claim(wanted, lambda path: cls(path).write_config(to_plain(config), source))
        return cls(path, made_by_user=made_by_user)

    @property
    def earlier(self) -> "RunFolder":
        """A copy of the run that this one takes up, which that run's own progress cannot disturb."""
        return RunFolder(self.path / ".earlier")

    @property
    def reference(self) -> "RunFolder":
        """A copy of the certified run that this one's model is compared with."""
        return RunFolder(self.path / REFERENCE)

    def settings_taken_up(self) -> list[dict[str, Any]]:
        """Return the settings of other runs whose code this one needs: a reference, or stopped runs with no weights."""
        if self.reference.launched:
            return [self.reference.read_settings()]
        if not self.earlier.launched or self.earlier.weights.exists():
            return []
        return [self.earlier.read_settings(), *self.earlier.settings_taken_up()]

    @property
    def launched(self) -> bool:
        return (self.path / CONFIG).exists() or self.finished

    @property
    def finished(self) -> bool:
        return (self.path / RESULT).exists()

    @property
    def has_begun(self) -> bool:
        """Whether it holds any work, which ties it to its data and its settings."""
        return self.finished or self.weights.exists() or self.checkpoints.exists()

    def write_config(self, config: dict[str, Any], source: Source | None = None) -> None:
        write_document(self.path / CONFIG, _Launch(config, source))

    def _read_launch(self) -> _Launch:
        return read_document(self.path / CONFIG, _Launch)

    def read_source(self) -> Source | None:
        return self._read_launch().source

    def read_settings(self) -> dict[str, Any]:
        """Return the stored config as plain values. They never pass through OmegaConf, which would interpolate."""
        if not self.launched:
            raise InputError(f"{self.path} is not a run folder: it has no {RESULT} or {CONFIG}.")
        return (self.read_result() if self.finished else self._read_launch()).config

    def read_config(self) -> Config:
        return self._validated(self.read_settings())

    def read_launched_config(self) -> Config:
        """Return the config in `config.json`, even if there is a result."""
        return self._validated(self._read_launch().config)

    def weights_sha256(self) -> str:
        if not self.weights.is_file():
            raise InputError(f"{self.weights} is missing. Use the whole folder that `pbb train` wrote.")
        return sha256_of(self.weights)

    def require_weights(self) -> None:
        result = self.read_result()
        if not result.is_assessment and self.weights_sha256() != result.weights_sha256:
            raise InputError(
                f"{self.weights} is not the file that the run wrote. Restore it, or train again."
            )

    def _validated(self, settings: dict[str, Any]) -> Config:
        try:
            return validate(migrate.settings(settings))
        except InputError as error:
            raise InputError(f"The config stored in {self.path} is damaged. {error}") from None

    def read_result(self) -> Result:
        return read_document(self.path / RESULT, Result, migrate.result)

    def write_history(self, history: Sequence[Epoch]) -> None:
        write_atomically(self.history, _as_csv(history, with_header=True))

    def add_to_history(self, epoch: Epoch) -> None:
        """Add a row. A failed write is ignored, as the log's is, since training ends by writing the whole file."""
        with suppress(OSError), self.history.open("a", encoding="utf-8", newline="") as file:
            file.write(_as_csv([epoch], with_header=file.tell() == 0))

    def read_history(self) -> list[Epoch]:
        """Return the epochs, or none if the folder holds only the result."""
        if not self.history.exists():
            return []
        try:
            lines = self.history.read_text(encoding="utf-8-sig").splitlines()
            rows = [{name: cell for name, cell in row.items() if cell} for row in csv.DictReader(lines)]
            return adapter_for(list[Epoch]).validate_python(rows)
        except (ValueError, csv.Error):
            raise InputError(f"{self.history} is damaged. Restore it from a copy, or delete it.") from None

    def finish(self, result: Result, table: str) -> None:
        """Write the result. `result.json` comes last, so that its presence means "finished"."""
        write_atomically(self.table, table)
        write_document(self.path / RESULT, result)
        self.tidy()

    def tidy(self) -> None:
        """Remove what only an unfinished run needs."""
        for folder in (self.checkpoints, self.earlier.path):
            shutil.rmtree(folder, ignore_errors=True)
        remove_partial_files(self.path)

    def record_failure(self, cause: str) -> None:
        with suppress(OSError):  # the cause may be a full disk
            write_atomically(self.error, cause + "\n")

    def failure(self) -> str | None:
        try:
            return " ".join(self.error.read_text(encoding="utf-8", errors="replace")[:1000].split())
        except OSError:
            return None

    def discard(self) -> None:
        """Remove what a run wrote before its input was refused, so that the folder can be used again."""
        for file in (
            self.path / CONFIG,
            self.path / LOCK,
            self.log,
            self.error,
            self.weights,
            self.history,
            self.fingerprints,
        ):
            file.unlink(missing_ok=True)
        for copy in (self.earlier, self.reference):
            shutil.rmtree(copy.path, ignore_errors=True)
        if not self._made_by_user:  # it may be their working directory
            with suppress(OSError):
                self.path.rmdir()
