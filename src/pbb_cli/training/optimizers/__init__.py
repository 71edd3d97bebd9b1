"""One module for each `optimizer=`, with `build(parameters, config) -> torch.optim.Optimizer`."""

from torch import Tensor


def can_fuse(parameters: list[Tensor]) -> bool:
    """A fused update reads each tensor once, which matters because the step is bound by memory."""
    return parameters[0].device.type in ("cpu", "cuda")
