"""Entropy-SGD (Chaudhari et al., 2017), which seeks wide minima. Dziugaite and Roy (2018) learn a prior with it.

The *local entropy* at a centre c is ln ∫ exp(−β·(L(w) + γ‖w − c‖²/2)) dw. Its gradient points from c to the mean of w
under that density. A few Langevin steps estimate the mean, and then the centre moves to it.

Their paper learns the prior from the bound set, and assumes that this is differentially private. That is unproved, so
here a prior learns from the prior set alone, as any other does.
"""

import torch
from torch import Tensor

from pbb_cli.networks.training.optimizers import Langevin

_NEWEST = 0.25  # the share of the latest weights in their running mean


class EntropySgd(Langevin):
    """Each batch makes one of the inner steps, so an epoch costs what it does under SGD."""

    def _first_slots(self, weights: Tensor) -> dict[str, Tensor]:
        return {"step": weights.new_zeros(()), "centre": weights.clone(), "mean": weights.clone()}

    @torch.no_grad()
    def step(self) -> None:
        for weights, gradient, slots in zip(self._parameters, self._gradients(), self.slots, strict=True):
            gradient.add_(weights - slots["centre"], alpha=self._config.scope)
        super().step()
        for weights, slots in zip(self._parameters, self.slots, strict=True):
            slots["mean"].lerp_(weights, _NEWEST)
            # It is 1 after the last of the inner steps, and otherwise 0. A branch would make a GPU wait.
            is_last = (slots["step"].add_(1).remainder_(self._config.inner_steps) == 0).to(weights.dtype)
            slots["centre"].lerp_(slots["mean"], is_last)
            weights.lerp_(slots["mean"], is_last)


build = EntropySgd
