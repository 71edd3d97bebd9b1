"""A sweep: a list of all its jobs, written before any starts, and one numbered run folder for each."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pbb_cli.runtime.atomic import remove_partial_files
from pbb_cli.store.documents import read_document, write_document
from pbb_cli.store.folders import claim
from pbb_cli.store.run_folder import RunFolder

MANIFEST = "sweep.json"


@dataclass(frozen=True)
class SweepJob:
    overrides: tuple[str, ...]  # for display only
    config: dict[str, Any]


@dataclass(frozen=True)
class _Manifest:
    jobs: tuple[SweepJob, ...]


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.shared = path / "priors"
        self.table = path / "table.txt"

    @classmethod
    def create(cls, jobs: Sequence[SweepJob], wanted: Path | None) -> "SweepFolder":
        manifest = _Manifest(tuple(jobs))
        return cls(claim(wanted, lambda path: write_document(path / MANIFEST, manifest), suffix="-sweep"))

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).exists()

    def jobs(self) -> list[tuple[SweepJob, RunFolder]]:
        return self.with_folders(read_document(self.path / MANIFEST, _Manifest).jobs)

    def with_folders(self, jobs: Sequence[SweepJob]) -> list[tuple[SweepJob, RunFolder]]:
        return [(job, RunFolder(self.path / str(number))) for number, job in enumerate(jobs)]

    def tidy(self) -> None:
        """Remove what only an unfinished sweep needs."""
        shutil.rmtree(self.shared, ignore_errors=True)
        remove_partial_files(self.path)
