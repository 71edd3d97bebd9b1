"""Runs a sweep's unfinished jobs, shows how far it has come, and ends with one table."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta

from pbb_cli.cli.console import showing_progress
from pbb_cli.cli.job import interrupted
from pbb_cli.cli.launch import Launcher, run_in_process_of_its_own
from pbb_cli.cli.requirements import print_json
from pbb_cli.config import compose, overrides
from pbb_cli.config.amend import amend
from pbb_cli.report.grid import printable
from pbb_cli.report.outcome import Outcome
from pbb_cli.report.tables import render
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.schema import WHEREABOUTS
from pbb_cli.settings.validate import to_plain, validate
from pbb_cli.store.collection import collect
from pbb_cli.store.folders import locked
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.sweep_folder import SweepFolder, SweepJob

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


def start_sweep(plan: compose.Plan, *, as_json: bool) -> int:
    launcher = Launcher(plan.hydra_config)
    sweep = SweepFolder.create([SweepJob(job.swept, to_plain(job.config)) for job in plan.jobs], plan.folder)
    return _complete(sweep, launcher, moved=[], as_json=as_json)


def resume_sweep(sweep: SweepFolder, arguments: Sequence[str]) -> int:
    for_hydra = [
        item for item in arguments if overrides.key_of(item).startswith(("hydra/", "hydra.launcher"))
    ]
    launcher = Launcher(compose.plan(for_hydra).hydra_config)
    return _complete(sweep, launcher, moved=[item for item in arguments if item not in for_hydra])


def _complete(sweep: SweepFolder, launcher: Launcher, *, moved: Sequence[str], as_json: bool = False) -> int:
    jobs = sweep.jobs()
    try:
        with showing_progress() as progress, locked(sweep.path):
            waiting = [(job, folder) for job, folder in jobs if not folder.finished]
            log.info("Sweep of %d jobs, %d to run, in %s", len(jobs), len(waiting), sweep.path)
            for job, folder in waiting:
                _prepare(job, folder, moved)
            tracker = _Tracker(waiting, total=len(jobs))
            if launcher.is_serial:
                for job, folder in waiting:
                    log.info("\nStarting %s", _name(job, folder))
                    run_in_process_of_its_own(folder, quiet=False, environment={})
                    tracker.look()
            elif waiting:
                folders = [folder for _, folder in waiting]
                tracker.watch(lambda: launcher.launch(sweep.path, folders, total=len(jobs)), progress)
            return _conclude(sweep, jobs, as_json=as_json)
    except KeyboardInterrupt:
        raise interrupted(sweep.path) from None


def _prepare(job: SweepJob, folder: RunFolder, moved: Sequence[str]) -> None:
    folder.path.mkdir(exist_ok=True)
    folder.error.unlink(missing_ok=True)
    validate(values := amend(job.config, moved, allowed=WHEREABOUTS))
    folder.write_config(values)


def _name(job: SweepJob, folder: RunFolder) -> str:
    return printable(f"job {folder.path.name} ({' '.join(job.overrides) or 'no swept settings'})")


class _Tracker:
    """Learns from the folders which jobs have ended, so it works wherever they run."""

    def __init__(self, waiting: Sequence[tuple[SweepJob, RunFolder]], *, total: int) -> None:
        self._running = list(waiting)
        self._launched, self._total = len(waiting), total
        self._started = time.monotonic()

    def look(self) -> float:
        """Reports the jobs that have ended since the last look, and returns the share that has."""
        for job, folder in list(self._running):
            if folder.finished or folder.failure():
                self._running.remove((job, folder))
                left = len(self._running)
                seconds = (time.monotonic() - self._started) * left / (self._launched - left)
                log.info(
                    "[%d/%d] %s %s%s",
                    *(self._total - left, self._total, _name(job, folder)),
                    "finished" if folder.finished else "failed",
                    f"; about {timedelta(seconds=round(seconds))} left" if left else "",
                )
        return 1 - len(self._running) / self._total

    def watch(self, launch: Callable[[], None], progress: Progress) -> None:
        over = threading.Event()

        def poll(show: Callable[[float], None]) -> None:
            while not over.wait(_POLL_SECONDS):
                show(self.look())

        with progress.task("sweep") as show:
            poller = threading.Thread(target=poll, args=(show,), daemon=True)
            poller.start()
            try:
                launch()
            except Exception as error:  # launchers raise their own types; the folders say what was done
                cause = " ".join(str(error).split())[:300]
                log.error("The launcher stopped: %s: %s", type(error).__name__, cause)
            finally:
                over.set()
                poller.join()
        self.look()


def _conclude(sweep: SweepFolder, jobs: Sequence[tuple[SweepJob, RunFolder]], *, as_json: bool) -> int:
    unfinished = [(job, folder) for job, folder in jobs if not folder.finished]
    table = render(runs, "text") if (runs := collect([sweep.path]).runs) else ""
    outcomes = [Outcome.of_run(run.folder.path, run.result) for run in runs]
    passed = not unfinished and all(outcome.passed for outcome in outcomes)
    if as_json:
        print_json(
            {"folder": str(sweep.path), "passed": passed, "runs": [each.as_json() for each in outcomes]}
        )
    else:
        print(f"\n{table}\n\nSweep folder: {sweep.path}" if table else f"\nSweep folder: {sweep.path}")
    for outcome in outcomes:
        if unmet := outcome.unmet():
            print(f"Job {outcome.folder.name}: {' '.join(unmet)}", file=sys.stderr)
    if unfinished:
        print(
            f"\n{len(unfinished)} of {len(jobs)} jobs did not finish. `pbb resume` tries them again.",
            file=sys.stderr,
        )
    for job, folder in unfinished:
        cause = folder.failure() or "It left no cause. It may still be queued, or the disk may be full."
        print(f"  {_name(job, folder)}: {printable(cause)}", file=sys.stderr)
    if table:
        write_atomically(sweep.table, table + "\n")
    if not unfinished:
        sweep.tidy()
    return 0 if passed else 1
