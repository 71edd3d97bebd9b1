"""Runs a sweep's unfinished jobs, shows how far it has come, and ends with one table."""

import logging
import shutil
import sys
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta

from pbb_cli.cli.console import restore_cursor, showing_progress
from pbb_cli.cli.job import interrupted
from pbb_cli.cli.launch import Launcher, is_for_launcher, run_in_process_of_its_own
from pbb_cli.cli.requirements import print_json
from pbb_cli.config import compose
from pbb_cli.config.amend import relocate
from pbb_cli.errors import InputError
from pbb_cli.report import claims
from pbb_cli.report.grid import printable
from pbb_cli.report.tables import render
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.runtime.monitor import Progress, counting
from pbb_cli.settings.validate import to_plain
from pbb_cli.store.collection import Skipped, collect
from pbb_cli.store.folders import command_for, locked
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.sweep_folder import SweepFolder, SweepJob
from pbb_cli.trackers.relay import require_extra
from pbb_cli.user_code import require_consent

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


def start_sweep(plan: compose.Plan, *, as_json: bool) -> int:
    launcher = Launcher(plan.tree)
    for logger in {job.config.logger for job in plan.jobs}:
        require_extra(logger)  # once, and not by every job
    jobs = [SweepJob(job.swept, to_plain(job.config)) for job in plan.jobs]
    sweep = SweepFolder.create(jobs, plan.folder)
    return _complete(sweep, jobs, launcher, moved=[], as_json=as_json)


def resume_sweep(sweep: SweepFolder, arguments: Sequence[str], *, allow_code: bool) -> int:
    stored = [job for job, _ in sweep.jobs()]
    require_consent([job.config for job in stored], sweep.path, allowed=allow_code)
    plan = compose.plan(list(filter(is_for_launcher, arguments)), sweep=True)
    plan.require_obeyed()
    launcher = Launcher(plan.tree)
    moved = [argument for argument in arguments if not is_for_launcher(argument)]
    with showing_progress():
        configs = relocate([job.config for job in stored], moved, sweep.path)
    jobs = [SweepJob(job.overrides, config) for job, config in zip(stored, configs, strict=True)]
    return _complete(sweep, jobs, launcher, moved=moved)


def _complete(
    sweep: SweepFolder,
    listed: Sequence[SweepJob],
    launcher: Launcher,
    *,
    moved: Sequence[str],
    as_json: bool = False,
) -> int:
    jobs = sweep.with_folders(listed)
    resume = command_for("resume", sweep.path, (job.config for job in listed), [*moved, *launcher.arguments])
    try:
        with showing_progress() as progress, locked(sweep.path):
            waiting = [(job, folder) for job, folder in jobs if not folder.finished]
            log.info("Sweep of %d jobs, %d to run, in %s", len(jobs), len(waiting), sweep.path)
            _prepare(waiting, progress)
            tracker = _Tracker(waiting, total=len(jobs))
            if launcher.is_serial:
                for job, folder in waiting:
                    log.info("\nStarting %s", _name(job, folder))
                    run_in_process_of_its_own(folder, quiet=False, environment={})
                    tracker.look()
            elif waiting:
                folders = [folder for _, folder in waiting]
                tracker.watch(lambda: launcher.launch(sweep.path, folders, total=len(jobs)), progress)
            return _conclude(sweep, jobs, resume, as_json=as_json)
    except KeyboardInterrupt:
        restore_cursor()
        raise interrupted(resume) from None


def _prepare(waiting: Sequence[tuple[SweepJob, RunFolder]], progress: Progress) -> None:
    """Write each job's settings into its folder."""
    with counting("preparing", len(waiting), progress) as count:
        for job, folder in waiting:
            folder.path.mkdir(exist_ok=True)
            folder.error.unlink(missing_ok=True)
            folder.write_config(job.config)
            count()


def _name(job: SweepJob, folder: RunFolder) -> str:
    return printable(f"job {folder.path.name} ({' '.join(job.overrides) or 'no swept settings'})")


class _Tracker:
    """Learns from the folders which jobs have ended, so it works wherever they run."""

    def __init__(self, waiting: Sequence[tuple[SweepJob, RunFolder]], *, total: int) -> None:
        self._running = list(waiting)
        self._launched, self._total = len(waiting), total
        self._started = time.monotonic()

    def look(self) -> float:
        """Report the jobs that have ended since the last look, and return the share of all jobs that has ended."""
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


def _conclude(
    sweep: SweepFolder, jobs: Sequence[tuple[SweepJob, RunFolder]], resume: str, *, as_json: bool
) -> int:
    unfinished = [(job, folder) for job, folder in jobs if not folder.finished]
    collection = collect([sweep.path])
    runs, damaged = [], [each for each in collection.skipped if RunFolder(each.path).finished]
    for run in collection.runs:
        try:
            run.folder.require_weights()
            runs.append(run)
        except InputError as error:
            damaged.append(Skipped(run.folder.path, str(error)))
    table = render(runs, "text", width=shutil.get_terminal_size().columns) if runs else ""
    statements = [run.result.statement(run.folder.path) for run in runs]
    passed = not (unfinished or damaged) and all(statement.passed for statement in statements)
    if as_json:
        print_json(
            {
                "folder": str(sweep.path),
                "passed": passed,
                "runs": [claims.as_json(each) for each in statements],
            }
        )
    else:
        print(f"\n{table}\n\nSweep folder: {sweep.path}" if table else f"\nSweep folder: {sweep.path}")
    for statement in statements:
        if unmet := claims.unmet(statement):
            print(f"Job {statement.folder.name}: {' '.join(unmet)}", file=sys.stderr)
    for each in damaged:
        print(f"Job {each.path.name} is left out: {printable(each.reason)}", file=sys.stderr)
    if unfinished:
        print(
            f"\n{len(unfinished)} of {len(jobs)} jobs did not finish. To try them again: {resume}",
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
