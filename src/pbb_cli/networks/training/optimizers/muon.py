"""Muon (Jordan et al., 2024): a hidden layer steps along its momentum with all singular values set near 1.

It needs about half of SGD's epochs on a convolutional network. Everything else takes smaller Adam steps.
"""

import torch
from torch import Tensor

from pbb_cli.networks.training.optimizers import Optimizer, add_scaled_

_ADAM_SHARE = 0.03  # of the learning rate
_ADAM_DECAY = 0.999
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 4


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return the matrix with its singular values near 1, by a Newton–Schulz iteration.

    torch's own always runs in bfloat16, which many CPUs only emulate.
    """
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix


class Muon(Optimizer):
    def _first_slots(self, weights: Tensor) -> dict[str, Tensor]:
        moments = {name: torch.zeros_like(weights) for name in ("mean", "square")}
        return {"step": weights.new_zeros(()), **moments}

    @torch.no_grad()
    def step(self) -> None:
        decay = self._config.momentum
        for index, gradient in enumerate(self._gradients()):
            parameter, state = self._parameters[index], self.slots[index]
            state["step"].add_(1)
            steps = float(state["step"]) if parameter.is_cpu else state["step"].double()
            mean = state["mean"].lerp_(gradient, 1 - decay)
            square = state["square"].lerp_(gradient.square(), 1 - _ADAM_DECAY)
            unbiased = (1 - _ADAM_DECAY**steps) ** 0.5 / (1 - decay**steps)
            update = (mean / square.sqrt().add_(1e-10)).mul_(_ADAM_SHARE * unbiased)
            for matrix in self._matrices if index == 0 else ():
                ahead = matrix.within(gradient).lerp(matrix.within(mean), decay)  # Nesterov's
                matrix.within(update).copy_(orthogonalise(ahead))
            add_scaled_(parameter, update, -self.lr)


build = Muon
