"""Finds the runs under any mix of run folders, sweeps and folders of them."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pbb_cli.errors import InputError, shell_word
from pbb_cli.store.export_folder import ExportFolder
from pbb_cli.store.result import Result
from pbb_cli.store.run_folder import CONFIG, REFERENCE, RESULT, RunFolder
from pbb_cli.store.sweep_folder import MANIFEST, SweepFolder


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    result: Result
    job: int | None = None  # its number, if it belongs to a sweep
    swept: dict[str, str] = field(default_factory=dict)  # what tells it from the other jobs, as it was typed


@dataclass(frozen=True)
class Skipped:
    path: Path
    reason: str


@dataclass(frozen=True)
class Collection:
    """Every run that was launched is in one of the two lists."""

    runs: list[Run]
    skipped: list[Skipped]
    unreadable_sweeps: list[Skipped]  # how many jobs these launched is unknown


def collect(paths: Sequence[Path]) -> Collection:
    found = Collection([], [], [])
    seen: set[str] = set()
    jobs_of = functools.cache(_jobs_of)
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Name run folders, sweep folders, or folders of them.")
        start = path.parent if path.name in (RESULT, MANIFEST) else path
        for folder in _launched(start, found.unreadable_sweeps, set()):
            if (identity := os.path.realpath(folder.path)) not in seen:
                seen.add(identity)
                place = Path(identity)
                swept = jobs_of(place.parent).get(place.name)
                job = None if swept is None else int(place.name)
                try:
                    found.runs.append(Run(folder, _read(folder), job, swept or {}))
                except InputError as error:
                    found.skipped.append(Skipped(folder.path, str(error)))
    return found


def _jobs_of(path: Path) -> dict[str, dict[str, str]]:
    """Return the swept values of each job, by the name of its folder, if `path` is a readable sweep."""
    sweep, jobs = SweepFolder(path), {}
    with suppress(InputError):
        for job, folder in sweep.jobs() if sweep.exists else ():
            parts = (override.lstrip("+").partition("=") for override in job.overrides)
            jobs[folder.path.name] = {key: value for key, _, value in parts}
    return jobs


def count_launched(collection: Collection) -> int:
    """Count the runs in the collection, and the other jobs of any sweep that one of them belongs to."""
    paths = {run.folder.path.resolve() for run in collection.runs} | {
        it.path.resolve() for it in collection.skipped
    }
    sweeps = (SweepFolder(parent) for parent in {path.parent for path in paths})
    return len(paths | {job.path.resolve() for sweep in sweeps if sweep.exists for _, job in sweep.jobs()})


def is_export(path: Path) -> bool:
    return ExportFolder(path).exists and not RunFolder(path).launched


def launched_run(path: Path) -> RunFolder:
    if SweepFolder(path).exists:
        raise InputError(f"{path} is a sweep. Name one of its jobs, such as {shell_word(path / '0')}.")
    if is_export(path):
        raise InputError(f"{path} is an export. Name the run folder that it was made from.")
    folder = RunFolder(path)
    folder.read_config()  # which fails if it is no run at all
    return folder


def finished_run(path: Path) -> RunFolder:
    if not (folder := launched_run(path)).finished:
        raise InputError(f"{path} is unfinished. Finish it first, with `pbb resume {shell_word(path)}`.")
    return folder


def _read(folder: RunFolder) -> Result:
    if folder.finished:
        return folder.read_result()
    raise InputError(f"It failed. {cause}" if (cause := folder.failure()) else "It is unfinished.")


def _launched(path: Path, unreadable: list[Skipped], visited: set[str]) -> Iterator[RunFolder]:
    if (identity := os.path.realpath(path)) in visited:  # a link that leads back up
        return
    visited.add(identity)
    entries: list[os.DirEntry[Any]] = []
    with suppress(NotADirectoryError), os.scandir(path) as scan:
        entries = sorted(scan, key=lambda entry: (len(entry.name), entry.name))
    names = {entry.name for entry in entries}
    if is_run := bool(names & {RESULT, CONFIG}):
        yield RunFolder(path)
    elif ExportFolder(path).exists:  # its copy of a run is no further candidate
        return
    if MANIFEST in names:
        try:
            yield from (folder for _, folder in SweepFolder(path).jobs())
        except InputError as error:
            unreadable.append(Skipped(path, str(error)))
    for entry in entries:
        if entry.is_dir() and not entry.name.startswith(".") and not (is_run and entry.name == REFERENCE):
            yield from _launched(Path(entry.path), unreadable, visited)
