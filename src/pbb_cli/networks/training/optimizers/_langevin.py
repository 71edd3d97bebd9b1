"""Gradient descent with Gaussian noise. A finite chain is no Gibbs posterior, so it is used only to optimise."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pbb_cli.networks.training.optimizers import add_scaled_
from pbb_cli.networks.training.optimizers.sgd import Sgd
from pbb_cli.settings.schema import OptimizerConfig


class Langevin(Sgd):
    """w ← (w − h∇L + √(2h/β)·ξ) / (1 + h·stiffness). With momentum m, h is the effective step lr/(1 − m)."""

    def __init__(
        self, parameters: list[Tensor], config: OptimizerConfig, stiffness: Sequence[Tensor | float] = ()
    ) -> None:
        # Only the fused update reads its learning rate on the GPU.
        super().__init__(parameters, config, fused=not parameters[0].is_cpu)
        self._stiffness = stiffness

    @torch.no_grad()
    def step(self) -> None:
        super().step()
        step = self._lr / (1 - self._config.momentum)
        for parameter in self._parameters:  # the loop seeds torch's generator from the stage's stream
            add_scaled_(parameter, torch.randn_like(parameter), (2 * step / self._config.beta) ** 0.5)
        for parameter, stiffness in zip(self._parameters, self._stiffness, strict=False):
            parameter.div_(1 + step * stiffness)
