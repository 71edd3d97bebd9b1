"""Adam, with `momentum` as β₁."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adam import adam

from pbb_cli.networks.stochastic.network import Matrix
from pbb_cli.networks.training.optimizers import Optimizer, can_fuse
from pbb_cli.settings.schema import OptimizerConfig


class Adam(Optimizer):
    def __init__(
        self,
        parameters: list[Tensor],
        config: OptimizerConfig,
        matrices: Sequence[Matrix],
        *,
        damping: float = 1e-8,
        memory: float = 0.999,
    ) -> None:
        """`damping` is ε, and `memory` is β₂."""
        super().__init__(parameters, config.lr)
        self._decay, self._damping, self._memory = config.momentum, damping, memory
        self._slots = [
            {"step": it.new_zeros(()), "exp_avg": torch.zeros_like(it), "exp_avg_sq": torch.zeros_like(it)}
            for it in parameters
        ]

    @torch.no_grad()
    def step(self) -> None:
        adam(
            self._parameters,
            self._gradients(),
            exp_avgs=[slots["exp_avg"] for slots in self._slots],
            exp_avg_sqs=[slots["exp_avg_sq"] for slots in self._slots],
            max_exp_avg_sqs=[],
            state_steps=[slots["step"] for slots in self._slots],
            lr=self._lr,
            beta1=self._decay,
            beta2=self._memory,
            eps=self._damping,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
            fused=can_fuse(self._parameters),
        )


build = Adam
