"""TensorBoard's event files, in the run's own folder.

The library's own writer has a thread that prints a traceback when a write fails, so the records are written here.
"""

import math
import textwrap
import time
import uuid
from collections.abc import Iterable, Mapping

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from pbb_cli.report.summary import summarise
from pbb_cli.store.result import Result
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.trackers import Ending, Settings, Step, figures_of

_PREFIX = "events.out.tfevents"


class TensorBoard:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder.path / "tensorboard"
        # Each resume gets a new file, since the last may end in half a record. They are read in order of name.
        self._file = self._folder / f"{_PREFIX}.{time.time():.6f}.{uuid.uuid4().hex[:8]}"

    def begin(self, name: str, settings: Settings) -> set[Step]:
        self._folder.mkdir(exist_ok=True)
        held = {
            (value.tag, event.step)
            for file in self._folder.glob(f"{_PREFIX}.*")
            for event in LegacyEventFileLoader(str(file)).Load()
            for value in event.summary.value
        }
        self._write([Event(file_version="brain.Event:2")])
        if not held:
            self._write([Event(summary=hparams_pb(settings, trial_id=name))])
        return held

    def add(self, points: Mapping[Step, float]) -> None:
        self._write(
            Event(step=epoch, summary=Summary(value=[Summary.Value(tag=curve, simple_value=value)]))
            for (curve, epoch), value in points.items()
        )

    def conclude(self, result: Result) -> None:
        markdown = textwrap.indent(summarise(result), "    ")
        self._write([Event(summary=text_pb("certificate", markdown))])
        upper, lower, figures = figures_of(result)
        figures |= {name: _float32(value, towards=math.inf) for name, value in upper.items()}
        figures |= {name: _float32(value, towards=-math.inf) for name, value in lower.items()}
        self.add({(name, 0): value for name, value in figures.items()})

    def end(self, ending: Ending) -> None:
        """Do nothing, since no file is left open."""

    def _write(self, events: Iterable[Event]) -> None:
        with self._file.open("ab") as file:
            for event in events:
                event.wall_time = time.time()
                RecordWriter(file).write(event.SerializeToString())


def _float32(value: float, *, towards: float) -> float:
    """Return a limit with the digits that TensorBoard keeps, rounded to its safe side (V8)."""
    nearest = np.float32(value)
    is_safe = float(nearest) >= value if towards > 0 else float(nearest) <= value
    return float(nearest if is_safe else np.nextafter(nearest, np.float32(towards)))


build = TensorBoard
