"""What a loss is, and the rules that every loss keeps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from pbb_cli.data.schema import UNLISTED

if TYPE_CHECKING:
    from torch import Tensor


class Loss(Protocol):
    @property
    def name(self) -> str:
        """Its key in a result."""

    @property
    def title(self) -> str:
        """What a person calls it."""

    @property
    def is_binary(self) -> bool:
        """Whether it is always exactly 0 or 1."""

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """A value in [0, 1] for each example, in float64. The last dimension of `outputs` is one example's."""


@dataclass(frozen=True, kw_only=True)
class ExampleLoss:
    """Makes a `Loss` of a formula, which is asked only about sound examples."""

    name: str
    title: str
    formula: Callable[[Tensor, Tensor], Tensor]
    scale: float = 1.0  # the formula's value that counts as a loss of 1; a larger one counts as no more
    is_binary: bool = False

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """A label that is not listed (V2), or an output that is not finite (V5), scores the worst loss."""
        targets = targets.expand(outputs.shape[:-1])
        is_sound = outputs.isfinite().all(-1)
        if not targets.is_floating_point():  # a numeric target may well be −1
            is_sound, targets = is_sound & (targets != UNLISTED), targets.clamp_min(0)
        values = self.formula(outputs, targets).double() / self.scale
        return values.clamp(0, 1).where(is_sound, 1.0)
