"""A prior centred on a network trained in the ordinary way, with dropout, on the prior set."""

import math

import torch
from torch import Tensor

from pbb_cli.data.examples import Examples, PriorSet
from pbb_cli.history import Epoch
from pbb_cli.losses import cross_entropy
from pbb_cli.monitor import Monitor
from pbb_cli.randomness import Stream
from pbb_cli.stochastic.network import Network
from pbb_cli.training.initialise import initial_weights
from pbb_cli.training.loop import Regimen, Trainer
from pbb_cli.training.priors import Recipe
from pbb_cli.training.risk_gradient import RiskGradient

USES_DATA = True


class OrdinaryLearner:
    """Minimises the cross-entropy of one deterministic network."""

    def __init__(self, network: Network, start: Tensor, precision: str) -> None:
        self._risk = RiskGradient(network, cross_entropy, precision)
        self.weights = self._risk.weights.copy_(start).detach().requires_grad_()
        self.weights.grad = self._risk.gradient
        self.tensors = {"weights": self.weights}
        self.tensors |= {f"fixed.{name}": buffer for name, buffer in network.module.named_buffers()}

    def begin_epoch(self, stream: Stream) -> None:
        pass

    def set_gradients(self, batch: Examples, stream: Stream) -> Tensor:
        risk, error = self._risk(batch)
        return torch.stack([risk, risk, error, torch.zeros_like(risk)])


def build(
    network: Network, prior_set: PriorSet, recipe: Recipe, monitor: Monitor
) -> tuple[Tensor, list[Epoch]]:
    # He's gain keeps the signal alive through the 15 ReLU layers of the deepest network.
    learner = OrdinaryLearner(
        network, initial_weights(network, recipe.seed, gain=math.sqrt(2)), recipe.precision
    )
    regimen = Regimen(
        stage="prior",
        epochs=recipe.epochs,
        batch_size=recipe.batch_size,
        schedule=recipe.schedule,
        optimizer=recipe.optimizer,
        remedy=f"Try a lower prior.lr than {recipe.optimizer.lr:g}.",
    )
    network.module.train()
    try:
        history = Trainer(learner, prior_set, regimen, Stream(recipe.seed, "prior", network.device)).fit(
            monitor
        )
    finally:
        network.module.eval()
    return learner.weights.detach(), history
