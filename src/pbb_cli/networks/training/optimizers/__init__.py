"""One module for each `optimizer=`, with `build(parameters, config, matrices) -> Optimizer`.

The first parameter holds a network's flat weights, and `matrices` says where its hidden layers lie.
`build` may also return a `torch.optim.Optimizer`.
"""

from abc import ABC, abstractmethod
from typing import Any, cast

from torch import Tensor


class Optimizer(ABC):
    """The part of `torch.optim.Optimizer` that training uses, with the same names in a checkpoint.

    torch's class imports torch's compiler, which would add 2 s to every run. Its update functions do not.
    """

    def __init__(self, parameters: list[Tensor], lr: float) -> None:
        self.param_groups: list[dict[str, Any]] = [{"lr": lr}]
        self._parameters = parameters
        self._slots: list[dict[str, Tensor]] = [{} for _ in parameters]  # what one step leaves for the next

    @abstractmethod
    def step(self) -> None:
        """Every parameter has a gradient by then."""

    @property
    def _lr(self) -> float | Tensor:
        return self.param_groups[0]["lr"]

    def _gradients(self) -> list[Tensor]:
        return [cast(Tensor, parameter.grad) for parameter in self._parameters]

    def state_dict(self) -> dict[str, Any]:
        return {"state": dict(enumerate(self._slots))}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        for index, slots in stored["state"].items():
            device = self._parameters[index].device
            self._slots[index] = {name: tensor.to(device) for name, tensor in slots.items()}


def can_fuse(parameters: list[Tensor]) -> bool:
    """A fused update reads each tensor once, which matters because the step is bound by memory."""
    return parameters[0].device.type in ("cpu", "cuda")


def add_scaled_(target: Tensor, values: Tensor, factor: float | Tensor) -> None:
    """On a GPU the learning rate is a tensor, and reading it as a number would wait for the device."""
    if isinstance(factor, Tensor):
        target.addcmul_(values, factor)
    else:
        target.add_(values, alpha=factor)
