"""Stochastic gradient descent with momentum."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.sgd import sgd

from pbb_cli.networks.stochastic.network import Matrix
from pbb_cli.networks.training.optimizers import Optimizer, can_fuse
from pbb_cli.settings.schema import OptimizerConfig


class Sgd(Optimizer):
    def __init__(self, parameters: list[Tensor], config: OptimizerConfig, *, fused: bool) -> None:
        super().__init__(parameters, config.lr)
        self._config = config
        self._fused = fused

    @torch.no_grad()
    def step(self) -> None:
        # The first step puts tensors in place of the Nones.
        momenta = [slots.get("momentum_buffer") for slots in self._slots]
        sgd(
            self._parameters,
            self._gradients(),
            momenta,
            lr=self._lr,
            momentum=self._config.momentum,
            dampening=0,
            weight_decay=0,
            nesterov=False,
            maximize=False,
            fused=self._fused,
        )
        self._slots = [{} if momentum is None else {"momentum_buffer": momentum} for momentum in momenta]


def build(parameters: list[Tensor], config: OptimizerConfig, matrices: Sequence[Matrix]) -> Optimizer:
    return Sgd(parameters, config, fused=can_fuse(parameters))
