"""What a method is given to work with."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from pbb_cli.arrays import AnyArray, Device
from pbb_cli.data.schema import DataSchema
from pbb_cli.runtime.monitor import Monitor
from pbb_cli.settings.schema import Config
from pbb_cli.store.checkpoints import FolderCheckpoints
from pbb_cli.store.folders import locked
from pbb_cli.store.sweep_folder import SweepFolder
from pbb_cli.store.weights_file import Artifact


@dataclass(frozen=True)
class RunContext:
    """It holds no examples. The pipeline hands each step those that it may see."""

    config: Config
    schema: DataSchema
    device: Device  # None where the examples are NumPy arrays
    monitor: Monitor = field(default_factory=Monitor)
    sweep: SweepFolder | None = None  # that the run is a job of
    # A cache of the frozen prefix's outputs, by a hash of its weights and its inputs.
    features: dict[str, AnyArray] = field(default_factory=dict)
    environment: dict[str, str | int] = field(default_factory=dict)  # that it trains in
    # Stored weights, whose prior is taken in place of a new one, and whose posterior training starts from.
    prior_from: Artifact | None = None
    posterior_from: Artifact | None = None
    backbone: Path | None = None  # an export's file, which holds the pretrained tensors that its run does not

    @contextmanager
    def shared(self, key: str) -> Iterator[Monitor]:
        """Yield checkpoints that the jobs of a sweep share, for work that depends on nothing but `key`.

        One job holds them at a time. The next finds the work done, or carries on where the first died.
        """
        if self.sweep is None:
            yield self.monitor
            return
        folder = self.sweep.shared / key[:32]
        folder.mkdir(parents=True, exist_ok=True)
        checkpoints = FolderCheckpoints(folder, key, self.environment)
        with locked(folder):
            yield replace(self.monitor, checkpoints=checkpoints)
        self.monitor.checkpoints.came_from_elsewhere |= checkpoints.came_from_elsewhere
