"""One module for each `optimizer=`, with `build(parameters, config, matrices) -> torch.optim.Optimizer`.

The first parameter holds a network's flat weights, and `matrices` says where its hidden layers lie.
"""

from torch import Tensor


def can_fuse(parameters: list[Tensor]) -> bool:
    """A fused update reads each tensor once, which matters because the step is bound by memory."""
    return parameters[0].device.type in ("cpu", "cuda")


def add_scaled_(target: Tensor, values: Tensor, factor: float | Tensor) -> None:
    """On a GPU the learning rate is a tensor, and reading it as a number would wait for the device."""
    if isinstance(factor, Tensor):
        target.addcmul_(values, factor)
    else:
        target.add_(values, alpha=factor)
