"""What a tracker is given, and what it must do with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

Settings = Mapping[str, bool | int | float | str]  # by their dotted keys
Step = tuple[str, int]  # the name of a curve, and an epoch
Ending = Literal["finished", "failed", "interrupted"]


@dataclass(frozen=True)
class Point:
    curve: str  # such as "posterior/kl"
    epoch: int
    value: float

    @property
    def step(self) -> Step:
        return self.curve, self.epoch


@dataclass(frozen=True, kw_only=True)
class Conclusion:
    """Of a finished run. A tracker that shows the figures must show the claim and its conditions too (V12)."""

    claim: str
    assumptions: Sequence[str]
    warnings: Sequence[str]
    summary: str  # all that the run printed at its end, which starts with those three
    # A tracker that keeps fewer digits must round these up and down (V8).
    upper_limits: Mapping[str, float]
    lower_limits: Mapping[str, float]  # confidences are among them
    measurements: Mapping[str, float]


class Tracker(Protocol):
    """Making one leaves no trace of the run, since that may yet be refused."""

    def begin(self, name: str, settings: Settings) -> set[Step]:
        """Starts the tracker's run, or goes on with the folder's earlier one. Returns the steps that it holds."""

    def add(self, points: Sequence[Point]) -> None: ...

    def conclude(self, conclusion: Conclusion) -> None: ...

    def end(self, ending: Ending) -> None: ...
