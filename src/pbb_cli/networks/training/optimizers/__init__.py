"""The choices of `optimizer=`. A new one is a module here, with `build(parameters, config, matrices) -> Optimizer`.

The first parameter holds a network's flat weights, and `matrices` says where its hidden layers lie. `build` may also
return a `torch.optim.Optimizer`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from pbb_cli.networks.stochastic.network import Matrix
from pbb_cli.settings.schema import OptimizerConfig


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
        """Update the parameters, each of which has a gradient by then."""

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

    def __init__(self, parameters: list[Tensor], config: OptimizerConfig, matrices: Sequence[Matrix]) -> None:
        super().__init__(parameters, config.lr)
        self._config = config
        self._fused = can_fuse(parameters)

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
        for slots, momentum in zip(self._slots, momenta, strict=True):
            slots |= {} if momentum is None else {"momentum_buffer": momentum}


class Adam(Optimizer):
    """Adam, with `momentum` as β₁, `memory` as β₂ and `damping` as ε."""

    def __init__(
        self,
        parameters: list[Tensor],
        config: OptimizerConfig,
        matrices: Sequence[Matrix],
        *,
        damping: float = 1e-8,
        memory: float = 0.999,
    ) -> None:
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


class Langevin(Sgd):
    """Stochastic gradient Langevin dynamics (Welling and Teh, 2011), at inverse temperature β.

    w ← (w − h∇L + √(2h/β)·ξ) / (1 + h·stiffness). With momentum m, h is the effective step lr/(1 − m). A finite chain
    is no Gibbs posterior, so it is used only to optimise.
    """

    def __init__(
        self,
        parameters: list[Tensor],
        config: OptimizerConfig,
        matrices: Sequence[Matrix],
        stiffness: Tensor | None = None,
    ) -> None:
        super().__init__(parameters, config, matrices)
        self._fused = not parameters[0].is_cpu  # only the fused update reads its learning rate on the GPU
        self._stiffness = stiffness

    @torch.no_grad()
    def step(self) -> None:
        super().step()
        step = self._lr / (1 - self._config.momentum)
        for parameter in self._parameters:  # the loop seeds torch's generator from the stage's stream
            add_scaled_(parameter, torch.randn_like(parameter), (2 * step / self._config.beta) ** 0.5)
        if self._stiffness is not None:
            self._parameters[0].div_(1 + step * self._stiffness)


def _suzuki(parameters: list[Tensor], config: OptimizerConfig, matrices: Sequence[Matrix]) -> Optimizer:
    """Return Suzuki's (2020) semi-implicit Langevin step, which is stable however large the penalty λw²/(2μ) is.

    The kernel's eigenvalue μ is k^(−decay) for a hidden layer's k-th unit, and 1 for every other weight.
    """
    stiffness = torch.full_like(parameters[0].detach(), config.ridge)
    for matrix in matrices:
        matrix.within(stiffness).mul_(
            torch.arange(1.0, matrix.rows + 1, device=stiffness.device)[:, None] ** config.decay
        )
    return Langevin(parameters, config, matrices, stiffness)


def _damped(parameters: list[Tensor], config: OptimizerConfig, matrices: Sequence[Matrix]) -> Optimizer:
    """Return Adam for a posterior that has everything to learn. It needs `train.relative`, for a gradient in nats.

    Adam takes a step of full length however weak the gradient. Most directions in a network hardly matter to the
    risk, so they would wander, and a million such weights add thousands of nats to the KL. Here a gradient below
    `damping` takes a step in proportion to its size, as under SGD, and the KL pulls those weights back to the prior.
    """
    # Its memory is short, since the gradients' sizes change quickly as the scales shrink.
    return Adam(parameters, config, matrices, damping=config.damping, memory=0.99)


BUILDERS = {"sgd": Sgd, "adam": Adam, "damped": _damped, "sgld": Langevin, "suzuki": _suzuki}
