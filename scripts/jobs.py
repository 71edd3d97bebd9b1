"""Runs a study's jobs, as a sweep or one after another in this process. A job that is done is skipped."""

import contextlib
import io
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from pbb_cli.cli.main import main as pbb
from pbb_cli.data.locations import data_roots
from pbb_cli.report.numbers import rounded_up
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.sweep_folder import SweepFolder

RUNS = Path(__file__).resolve().parent.parent / "runs"
SIDE_BY_SIDE = "hydra/launcher=joblib"

Job = tuple[str, list[str] | None]  # a name, and its overrides or None if its data is missing


def find_file(folder: str, name: str) -> Path | None:
    return next((path for root in data_roots(None) if (path := root / folder / name).is_file()), None)


def find_table(name: str) -> Path | None:
    return find_file("tables", name)


def run_sweep(folder: Path, overrides: Sequence[str], launcher: Sequence[str]) -> int:
    """Starts the sweep, or resumes the one that is in `folder`. Returns pbb's exit status."""
    if SweepFolder(folder).exists:
        return pbb(["resume", str(folder), *launcher])
    return pbb(["train", "-m", *overrides, f"hydra.sweep.dir={folder}", *launcher])


def run_study(study: str, jobs: Iterable[Job]) -> int:
    """The command line may list prefixes of the names to run."""
    (RUNS / study).mkdir(parents=True, exist_ok=True)
    for name, overrides in jobs:
        if not name.startswith(tuple(sys.argv[1:]) or ""):
            continue
        if overrides is None:
            print(f"{name} is skipped: its files are not under $PBB_DATA.")
            continue
        folder = RunFolder(RUNS / study / name)
        start = ["train", *overrides, f"hydra.run.dir={folder.path}"]
        with contextlib.redirect_stdout(io.StringIO()):
            if status := pbb(["resume", str(folder.path)] if folder.launched else start):
                return status
        result = folder.read_result()
        outcome = rounded_up(result.main_certificate.value) if result.certificate else "no certificate"
        print(f"{name}: {outcome}", flush=True)
    return 0
