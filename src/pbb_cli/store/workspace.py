"""All that a method may read and write while it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pbb_cli.monitor import Monitor
from pbb_cli.store.checkpoints import FolderCheckpoints
from pbb_cli.store.folders import locked
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.sweep_folder import SweepFolder


@dataclass(frozen=True)
class Workspace:
    folder: RunFolder
    monitor: Monitor
    draw_seed: int  # of the draws that certify: the run's seed, or a fresh one when it is being verified

    @contextmanager
    def shared(self, key: str) -> Iterator[Monitor]:
        """Checkpoints that the jobs of a sweep share, for work that depends on nothing but `key`.

        One job holds them at a time. The next finds the work done, or carries on where the first died.
        """
        sweep = SweepFolder(self.folder.path.absolute().parent)
        if not sweep.exists:
            yield self.monitor
            return
        folder = sweep.shared / key[:32]
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder):
            yield Monitor(self.monitor.progress, FolderCheckpoints(folder, key))
