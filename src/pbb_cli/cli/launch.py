"""Starts a sweep's jobs: one after another, or through one of Hydra's launchers.

Each job is a process of its own, so one that crashes or is killed for its memory takes no other with it.
"""

import copy
import itertools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hydra
from filelock import FileLock, Timeout
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, open_dict

from pbb_cli.cli.main import SECONDS_TO_STOP
from pbb_cli.config.overrides import key_of, spell
from pbb_cli.config.tree import Tree, hydra_context, launcher_of, resolved
from pbb_cli.errors import InputError
from pbb_cli.runtime.environment import THREAD_VARIABLES, usable_cores
from pbb_cli.store.run_folder import RunFolder

_KILL_SECONDS = 5
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
_THREADS_PER_JOB = 4  # a small network gains little from more

# These replace the defaults of Hydra's plugins, by which a job would be killed after an hour and never requeued.
_SUBMITIT = {"timeout_min": 24 * 60}
_SLURM = _SUBMITIT | {"cpus_per_task": _THREADS_PER_JOB, "max_num_timeout": 20}
_PLUGINS_DEFAULTS = {"timeout_min": 60, "cpus_per_task": None, "max_num_timeout": 0}


def _leave_signals_to_submitit() -> None:
    """Ignore the signals by which Slurm warns of pre-emption. A job that died of them would seem to have ended."""
    for warning in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(warning, signal.SIG_IGN)


@contextmanager
def _holding_ctrl_c() -> Iterator[int]:
    """Yield the flags for starting a process that never hears Ctrl-C, and that the caller must therefore end.

    While Python starts or torch loads, it would answer with a traceback.
    """
    if sys.platform == "win32":
        yield subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            yield 0
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


@contextmanager
def _sparing_joblibs_workers() -> Iterator[None]:
    """Keep Ctrl-C from joblib's workers. It reaches the sweep through the watching thread, and joblib ends them."""
    if sys.platform != "win32":
        from multiprocessing import resource_tracker

        from joblib.externals.loky.backend import resource_tracker as lokys_tracker

        resource_tracker.ensure_running()  # now, since starting either would let Ctrl-C through again
        lokys_tracker.ensure_running()
    with _holding_ctrl_c():
        yield


def _end(process: "subprocess.Popen[bytes]") -> None:
    """End a job, after giving it time to write a checkpoint."""
    process.terminate()
    try:
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_STOP)
    finally:
        process.kill()
        process.wait()


def run_in_process_of_its_own(
    folder: RunFolder, *, quiet: bool, environment: dict[str, str], preemptible: bool = False
) -> None:
    command = [sys.executable, "-P", "-m", "pbb_cli.cli.job", str(folder.path), str(os.getpid())]
    output = subprocess.DEVNULL if quiet else None  # the job's log has the same lines
    with ExitStack() as afterwards:
        with _holding_ctrl_c() as flags:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ | environment,
                preexec_fn=_leave_signals_to_submitit if preemptible else None,
                creationflags=flags,
            )
            afterwards.callback(_end, process)  # if we are interrupted first
        status = process.wait()
    if preemptible and status < 0:
        time.sleep(_KILL_SECONDS)  # if Slurm killed the job, it kills us next, before we record a failure
    if not folder.finished and folder.failure() is None:
        if status < 0:
            folder.record_failure(f"Killed by {signal.Signals(-status).name}, perhaps for lack of memory.")
        else:
            folder.record_failure(f"Stopped with exit status {status}.")


@dataclass(frozen=True)
class _Task:
    """What a launcher calls for each job, perhaps on another machine."""

    sweep: Path
    threads: int | None  # None where the scheduler hands out cores and GPUs
    environment: dict[str, str] = field(default_factory=dict)

    def __call__(self, config: DictConfig) -> None:
        folder = RunFolder(self.sweep / str(config.job_number))
        if self.threads is None:
            run_in_process_of_its_own(folder, quiet=False, environment={}, preemptible=True)
            return
        with self._slot() as slot:
            threads = dict.fromkeys(THREAD_VARIABLES, str(self.threads))
            environment = self.environment | threads | {"PBB_SLOT": str(slot)}
            run_in_process_of_its_own(folder, quiet=True, environment=environment)

    @contextmanager
    def _slot(self) -> Iterator[int]:
        """Yield the lowest number that no running job holds, which picks the job's GPU."""
        for slot in itertools.count():
            lock = FileLock(self.sweep / ".launcher" / f"slot{slot}.lock")
            with suppress(Timeout), lock.acquire(timeout=0):
                yield slot
                return


def is_for_launcher(argument: str) -> bool:
    return key_of(argument).startswith(("hydra/", "hydra.launcher"))


class Launcher:
    """Hydra's launcher as a command line chose it. It is never read from a sweep folder."""

    def __init__(self, tree: Tree) -> None:
        self.name = launcher_of(tree)
        self._tree = tree
        self._settings = tree["hydra"].get("launcher", {})
        # As the command line had them, for when the sweep is resumed.
        typed = tree["hydra"]["overrides"]["hydra"]
        self.arguments = [
            each for each in typed if key_of(each).startswith(("hydra/launcher", "hydra.launcher"))
        ]
        self._given = set(map(key_of, self.arguments))
        if not self.is_serial and "hydra/launcher" not in self._given:  # a preset chose it
            self.arguments.insert(0, f"hydra/launcher={self.name}")
        if self.name == "joblib" and self._settings["n_jobs"] == 0:
            raise InputError("hydra.launcher.n_jobs=0 would run nothing. Use 1 or more.")

    @property
    def is_serial(self) -> bool:
        return self.name == "basic"

    def launch(self, sweep: Path, folders: Sequence[RunFolder], *, total: int) -> None:
        """Start the jobs, and return when the launcher does. What became of each job is read from its folder.

        Threads are shared out by the sweep's `total` of jobs, so a resumed job rounds as it did before.
        """
        from hydra._internal.callbacks import Callbacks

        scratch = sweep / ".launcher"
        with hydra_context():
            config = hydra.compose("config", return_hydra_config=True)
            with open_dict(config):
                config.hydra.launcher = self._resolved_settings(scratch)
            wants_gpus = any(folder.read_settings()["device"] != "cpu" for folder in folders)
            threads = self._share_out(config.hydra.launcher, total, wants_gpus=wants_gpus)
            task = _Task(sweep, threads, self._environment() if wants_gpus else {})
            config.hydra.sweep.dir = str(scratch)
            context = HydraContext(GlobalHydra.instance().config_loader(), Callbacks())
            launcher = Plugins.instance().instantiate_launcher(context, task, config)
            in_scratch = spell("hydra.sweep.dir", scratch)
            jobs = [[f"+job_number={folder.path.name}", in_scratch] for folder in folders]
            has_workers = self.name == "joblib" and config.hydra.launcher.n_jobs > 1
            with _sparing_joblibs_workers() if has_workers else nullcontext():
                launcher.launch(jobs, initial_job_idx=0)

    def _resolved_settings(self, scratch: Path) -> dict[str, Any]:
        """Return the launcher's settings. They may refer to others, as Submitit's `name` does to `hydra.job.name`."""
        tree = copy.deepcopy(self._tree)
        tree["hydra"]["sweep"]["dir"] = str(scratch)
        return resolved(tree, "hydra.launcher")

    def _environment(self) -> dict[str, str]:
        """Return the variable that shows a job every GPU, all of which Submitit's local mode would hide."""
        if self.name != "submitit_local" or self._settings["gpus_per_node"] is not None:
            return {}
        if (visible := os.environ.get(_VISIBLE_GPUS)) is None:
            visible = ",".join(map(str, _gpus()))
        return {_VISIBLE_GPUS: visible}

    def _share_out(self, settings: DictConfig, jobs: int, *, wants_gpus: bool) -> int | None:
        """Replace the launcher's defaults that do not suit pbb, and return the threads for each job."""
        defaults = {"submitit_slurm": _SLURM, "submitit_local": _SUBMITIT}.get(self.name, {})
        for key, value in defaults.items():
            if f"hydra.launcher.{key}" not in self._given and settings[key] == _PLUGINS_DEFAULTS[key]:
                settings[key] = value
        cores = usable_cores()
        if self.name == "joblib":
            if "hydra.launcher.n_jobs" not in self._given and settings.n_jobs < 0:
                gpus = len(_gpus()) if wants_gpus else 0
                settings.n_jobs = gpus or min(cores, max(2, cores // _THREADS_PER_JOB))
            elif settings.n_jobs < 0:  # joblib's own meaning: all cores, all but one, and so on
                settings.n_jobs = max(1, cores + 1 + settings.n_jobs)
            settings.batch_size = 1
            return max(1, cores // min(settings.n_jobs, jobs))
        return max(1, cores // jobs) if self.name == "submitit_local" else None


def _gpus() -> list[int]:
    from pbb_cli.runtime.devices import usable_gpus  # torch takes seconds to import

    return usable_gpus()
