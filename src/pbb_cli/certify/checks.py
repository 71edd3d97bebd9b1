"""Checks that a predictor is of the kind that a bound speaks of."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pbb_cli.arrays import AnyArray, as_numpy, library_of
from pbb_cli.certify.measure import plain_arithmetic
from pbb_cli.data.examples import Examples
from pbb_cli.errors import RunError

if TYPE_CHECKING:
    from torch import Tensor, nn

_PROBES, _LARGE_BATCH = 8, 64
_ROWS_TO_RECALL = 256

NOT_REPEATABLE = (
    "Cannot certify: the model's outputs are random in eval mode, or depend on its earlier calls. Give "
    "functional.dropout the argument training=self.training, and make its forward draw no noise and keep no state."
)


def copy_buffers(module: nn.Module) -> dict[str, Tensor]:
    return {name: buffer.detach().clone() for name, buffer in module.named_buffers()}


class FixedNumbers(ABC):
    """A view of the numbers that the KL does not cover, and that the bound set must therefore leave alone."""

    @abstractmethod
    def tensors(self) -> dict[str, AnyArray]:
        """Return a copy of those numbers."""

    @abstractmethod
    def outputs(self, inputs: AnyArray) -> AnyArray:
        """Return the outputs for raw inputs, under weights that never change."""

    @contextmanager
    def checked(self, bound_set: Examples, *, is_foreign: bool) -> Iterator[None]:
        """Check, around the work of certifying, that the numbers stay (V3) and each prediction is made alone (V5)."""
        with staying_frozen(self, bound_set, is_foreign=is_foreign):
            check_predictions_are_separate(self, bound_set)
            yield


@dataclass(frozen=True)
class Frozen(FixedNumbers):
    """The fixed numbers of a network."""

    module: nn.Module  # the predictor's layers, whose buffers hold those numbers
    probe: Callable[[Tensor], Tensor]  # gives `outputs`

    def tensors(self) -> dict[str, Tensor]:
        return copy_buffers(self.module)

    def outputs(self, inputs: Tensor) -> Tensor:
        self.module.eval()
        with plain_arithmetic(inputs.device):
            return self.probe(inputs)


def are_same_outputs(first: Tensor, second: Tensor) -> bool:
    """Return whether the outputs agree to within what another processor's rounding could do."""
    first, second = first.nan_to_num(0, 0, 0), second.nan_to_num(0, 0, 0)
    return first.shape == second.shape and bool(
        (first - second).abs().max() <= 2e-3 * first.abs().max() + 1e-5
    )


def is_repeatable(frozen: FixedNumbers, inputs: Tensor) -> bool:
    return are_same_outputs(frozen.outputs(inputs), frozen.outputs(inputs))


@contextmanager
def staying_frozen(
    frozen: FixedNumbers, examples: Examples, *, is_foreign: bool
) -> Iterator[dict[str, AnyArray]]:
    """Yield the fixed numbers, and fail if the work on `examples` changes them (V3).

    A user's code may also keep state that we cannot see, so it must still give the same outputs.
    """
    fixed = frozen.tensors()
    if is_foreign:
        probes = examples.take(slice(None, None, -(-len(examples) // _ROWS_TO_RECALL))).inputs
        before = frozen.outputs(probes)
    yield fixed
    current = frozen.tensors()
    for name in sorted(current.keys() | fixed.keys()):
        if name not in current or name not in fixed or not _are_equal(current[name], fixed[name]):
            raise RunError(
                f"Cannot certify: {name} changed after the prior was fixed, and the KL does not cover it. "
                "Make it a parameter, or keep it constant in eval mode."
            )
    if is_foreign and not are_same_outputs(before, frozen.outputs(probes)):
        if not is_repeatable(frozen, probes):
            raise RunError(NOT_REPEATABLE)
        raise RunError(
            "Cannot certify: the model remembers something of the bound set outside its parameters and buffers, "
            "and the KL does not cover that. Make its forward keep no state in eval mode."
        )


def _are_equal(first: AnyArray, second: AnyArray) -> bool:
    return first.shape == second.shape and bool((first == second).all())


def check_predictions_are_separate(frozen: FixedNumbers, examples: Examples) -> None:
    """Fail unless, given the weights, a prediction depends on its own example and on nothing else (V5)."""
    count = min(_PROBES, len(examples) // 2)
    inputs = examples.take(slice(_LARGE_BATCH)).inputs
    together = frozen.outputs(inputs)[:count]
    if together.dtype != library_of(together).float32:
        raise RunError(f"Cannot certify: the network computes in {together.dtype}. Make it use float32.")
    together = as_numpy(together)
    alone = np.stack([as_numpy(frozen.outputs(inputs[[row, row]])[0]) for row in range(count)])
    size = np.abs(np.where(np.isfinite(together), together, 0)).max(axis=1, keepdims=True)
    comparable = np.isfinite(together) & np.isfinite(alone)
    if (comparable & ~np.isclose(together, alone, rtol=0, atol=1e-3 * size + 1e-5)).any():
        raise RunError(
            "Cannot certify: a prediction changes with the rest of its batch, or from call to call. "
            "Remove batch statistics and dropout from the network's eval mode."
        )
