"""The choices of `optimizer=`. A new one is a module here, with `build(parameters, config, matrices) -> Optimizer`.

The first parameter holds a network's flat weights, and `matrices` says where its hidden layers lie.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from pbb_cli.networks.stochastic.network import Matrix
from pbb_cli.settings.schema import OptimizerConfig


class Optimizer(ABC):
    """A rule for one step. Training sets `lr` before each, and a checkpoint holds `slots`.

    It is no `torch.optim.Optimizer`, since that class imports torch's compiler, which would add 2 s to every run.
    torch's update functions do not.
    """

    def __init__(self, parameters: list[Tensor], config: OptimizerConfig, matrices: Sequence[Matrix]) -> None:
        self._parameters, self._config, self._matrices = parameters, config, matrices
        self.lr: float | Tensor = config.lr
        self.slots = [self._first_slots(parameter.detach()) for parameter in parameters]

    def _first_slots(self, weights: Tensor) -> dict[str, Tensor]:
        """Return the first values of what one step leaves for the next, for one parameter."""
        return {}

    @abstractmethod
    def step(self) -> None:
        """Update the parameters, each of which has a gradient by then."""

    def _gradients(self) -> list[Tensor]:
        return [cast(Tensor, parameter.grad) for parameter in self._parameters]


def can_fuse(parameters: list[Tensor]) -> bool:
    """Return whether torch has a fused update here. It reads each tensor once, and the step is bound by memory."""
    return parameters[0].device.type in ("cpu", "cuda")


def add_scaled_(target: Tensor, values: Tensor, factor: float | Tensor) -> None:
    """Add factor · values in place. A factor that is a tensor stays on the GPU, since reading it would mean waiting."""
    if isinstance(factor, Tensor):
        target.addcmul_(values, factor)
    else:
        target.add_(values, alpha=factor)


class Sgd(Optimizer):
    """Stochastic gradient descent with momentum."""

    def _is_fused(self) -> bool:
        return can_fuse(self._parameters)

    @torch.no_grad()
    def step(self) -> None:
        # The first step puts tensors in place of the Nones.
        momenta = [slots.get("momentum_buffer") for slots in self.slots]
        sgd(
            self._parameters,
            self._gradients(),
            momenta,
            lr=self.lr,
            momentum=self._config.momentum,
            dampening=0,
            weight_decay=0,
            nesterov=False,
            maximize=False,
            fused=self._is_fused(),
        )
        for slots, momentum in zip(self.slots, momenta, strict=True):
            slots |= {} if momentum is None else {"momentum_buffer": momentum}


class Adam(Optimizer):
    """Adam, with `momentum` as β₁."""

    _BETA_2, _epsilon = 0.999, 1e-8

    def _first_slots(self, weights: Tensor) -> dict[str, Tensor]:
        moments = {name: torch.zeros_like(weights) for name in ("exp_avg", "exp_avg_sq")}
        return {"step": weights.new_zeros(()), **moments}

    @torch.no_grad()
    def step(self) -> None:
        adam(
            self._parameters,
            self._gradients(),
            exp_avgs=[slots["exp_avg"] for slots in self.slots],
            exp_avg_sqs=[slots["exp_avg_sq"] for slots in self.slots],
            max_exp_avg_sqs=[],
            state_steps=[slots["step"] for slots in self.slots],
            lr=self.lr,
            beta1=self._config.momentum,
            beta2=self._BETA_2,
            eps=self._epsilon,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
            fused=can_fuse(self._parameters),
        )


class Damped(Adam):
    """Adam for a posterior that has everything to learn. It needs `train.relative`, for a gradient in nats.

    Adam takes a step of full length however weak the gradient. Most directions in a network hardly matter to the
    risk, so they would wander, and a million such weights add thousands of nats to the KL. Here a gradient below
    `damping` takes a step in proportion to its size, as under SGD, and the KL pulls those weights back to the prior.
    """

    _BETA_2 = 0.99  # a short memory, since the gradients' sizes change quickly as the scales shrink

    def __init__(self, parameters: list[Tensor], config: OptimizerConfig, matrices: Sequence[Matrix]) -> None:
        super().__init__(parameters, config, matrices)
        self._epsilon = config.damping


class Langevin(Sgd):
    """Stochastic gradient Langevin dynamics (Welling and Teh, 2011), at inverse temperature β.

    w ← w − h∇L + √(2h/β)·ξ. A finite chain is no Gibbs posterior, so it is used only to optimise.
    """

    @property
    def _h(self) -> float | Tensor:
        """The effective step, which with momentum m is lr/(1 − m)."""
        return self.lr / (1 - self._config.momentum)

    def _is_fused(self) -> bool:
        return not self._parameters[0].is_cpu  # only the fused update reads its learning rate on the GPU

    @torch.no_grad()
    def step(self) -> None:
        super().step()
        for parameter in self._parameters:  # the loop seeds torch's generator from the stage's stream
            add_scaled_(parameter, torch.randn_like(parameter), (2 * self._h / self._config.beta) ** 0.5)


class Suzuki(Langevin):
    """Suzuki's (2020) semi-implicit Langevin step, which is stable however large the penalty λw²/(2μ) is.

    It divides the outcome of a Langevin step by 1 + hλ/μ. The kernel's eigenvalue μ is k^(−decay) for a hidden layer's
    k-th unit, and 1 for every other weight.
    """

    def __init__(self, parameters: list[Tensor], config: OptimizerConfig, matrices: Sequence[Matrix]) -> None:
        super().__init__(parameters, config, matrices)
        self._stiffness = torch.full_like(parameters[0].detach(), config.ridge)  # λ/μ
        for matrix in matrices:
            units = torch.arange(1.0, matrix.rows + 1, device=self._stiffness.device)
            matrix.within(self._stiffness).mul_(units[:, None] ** config.decay)

    @torch.no_grad()
    def step(self) -> None:
        super().step()
        self._parameters[0].div_(1 + self._h * self._stiffness)


BUILDERS = {"sgd": Sgd, "adam": Adam, "damped": Damped, "sgld": Langevin, "suzuki": Suzuki}
