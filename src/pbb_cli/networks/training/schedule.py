"""The learning rate of each step, and the epoch after which a stage ends.

With `epochs=auto`, a stage sets out on the schedule for its most epochs. Once it has stopped gaining, it runs through
the rest of that schedule in fewer epochs, so the rate still falls to zero. The rule reads only the learning curve,
which every checkpoint holds, so a resumed stage ends where an uninterrupted one does. A prior's curve comes from the
prior set alone (V2).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pbb_cli.runtime.monitor import Epoch
from pbb_cli.settings.schema import Schedule

_WARM_UP_SHARE = 0.05
_LEAST_GAIN = 0.05  # in an epoch, as a share of the objective
_FEWEST_STEPS = 900  # before a gain is judged, since a network may be slow to start
_LEAST_KL = 1.0  # in nats. A posterior with less is hardly distinct from its prior.


@dataclass(frozen=True)
class Timetable:
    """A schedule for `planned` epochs. If the stage has stalled, its remainder is squeezed into fewer."""

    shape: Schedule
    planned: int
    steps_per_epoch: int
    stalled_after: int | None = None  # this many epochs

    @property
    def epochs(self) -> int:
        """The length of the stage. After a stall, a falling rate gets half as many epochs again to reach zero."""
        if self.stalled_after is None:
            return self.planned
        cooling = 0 if self.shape == "constant" else self.stalled_after // 2
        return min(self.planned, self.stalled_after + cooling)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def rate(self, step: int) -> float:
        """Return the factor on the learning rate in a step, counted from 0."""
        if self.shape == "constant":
            return 1.0
        position, whole = float(step), self.planned * self.steps_per_epoch
        if self.stalled_after is not None and step > (stall := self.stalled_after * self.steps_per_epoch):
            position = stall + (step - stall) * (whole - stall) / (self.steps - stall)
        warm_up = min(1.0, (position + 1) / (_WARM_UP_SHARE * whole))
        if self.shape == "linear":
            return warm_up * (1 - position / whole)
        return warm_up * (1 + math.cos(math.pi * position / whole)) / 2

    def in_view_of(self, history: Sequence[Epoch], *, earliest: int) -> "Timetable":
        """Return the timetable with the first stall in this learning curve, after at least `earliest` epochs."""
        counts = range(earliest, len(history) + 1)
        return replace(self, stalled_after=next((n for n in counts if self._has_stalled(history[:n])), None))

    def _has_stalled(self, history: Sequence[Epoch]) -> bool:
        """Return whether the last epoch hardly lowered the objective, or a first one left a posterior at its prior."""
        last = history[-1]
        if len(history) == 1:
            return 0 < last.kl < _LEAST_KL  # ordinary training records a KL of 0
        gain = history[-2].objective - last.objective
        is_under_way = len(history) * self.steps_per_epoch >= _FEWEST_STEPS
        return is_under_way and gain < _LEAST_GAIN * abs(last.objective)
