"""A prior centred on a network trained in the ordinary way on the prior set."""

from functools import partial
from typing import cast

import torch
from torch import Tensor

from pbb_cli import components
from pbb_cli.data.examples import Examples, PriorSet
from pbb_cli.losses.cross_entropy import cross_entropy
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.weights import Family
from pbb_cli.networks.training.arithmetic import Arithmetic
from pbb_cli.networks.training.initialise import HE_GAIN, initial_weights
from pbb_cli.networks.training.loop import Trainer, TrainingPlan
from pbb_cli.networks.training.noise import TrainingNoise
from pbb_cli.networks.training.priors import PriorTraining, WeightNoise
from pbb_cli.networks.training.regression import RegressionLoss
from pbb_cli.networks.training.risk_gradient import RiskGradient
from pbb_cli.runtime.history import Epoch
from pbb_cli.runtime.monitor import Monitor
from pbb_cli.runtime.randomness import Stream


class OrdinaryLearner:
    """Minimises the cross-entropy, or a regression's loss, of one network or, with `noise`, of noisy copies."""

    def __init__(
        self,
        network: Network,
        start: Tensor,
        arithmetic: Arithmetic,
        *,
        smoothing: float = 0.0,
        noise: WeightNoise | None = None,
        regression: RegressionLoss | None = None,
    ) -> None:
        self._risk = RiskGradient(
            network, regression or partial(cross_entropy, smoothing=smoothing), arithmetic
        )
        self._noise: TrainingNoise | None = None
        if noise:
            family = cast(Family, components.load("distribution", noise.family))
            self._noise = TrainingNoise(family, network.size, fresh=network.device.type != "cpu")
            self._scale = network.flatten(
                {name: torch.tensor(noise.scale * (name in noise.parameters)) for name in network.shapes}
            )
        self.weights = (start.clone() if noise else self._risk.weights.copy_(start)).detach().requires_grad_()
        self.weights.grad = self._risk.gradient
        self.matrices = network.hidden_matrices()
        self.tensors = {"weights": self.weights}
        self.tensors |= {f"fixed.{name}": buffer for name, buffer in network.module.named_buffers()}

    def begin_epoch(self, stream: Stream, epoch: int) -> None:
        if self._noise:
            self._noise.begin_epoch(stream)

    def set_gradients(self, batch: Examples, stream: Stream) -> Tensor:
        if self._noise:
            torch.addcmul(
                self.weights.detach(), self._scale, self._noise.draw(stream), out=self._risk.weights
            )
        risk, error = self._risk(batch)
        return torch.stack([risk, risk, error, torch.zeros_like(risk)])


def build(
    network: Network, prior_set: PriorSet, training: PriorTraining, monitor: Monitor
) -> tuple[Tensor, list[Epoch]]:
    start = initial_weights(network, training.seed, gain=HE_GAIN)
    learner = OrdinaryLearner(
        network,
        start,
        training.arithmetic,
        smoothing=training.label_smoothing,
        noise=training.noise,
        regression=training.regression,
    )
    plan = TrainingPlan(
        stage="prior",
        epochs=training.epochs,
        batch_size=training.batch_size,
        largest_batch=training.largest_batch,
        schedule=training.schedule,
        optimizer=training.optimizer,
        weight_decay=training.weight_decay,
        augmentation=training.augmentation,
        arithmetic=training.arithmetic,
        remedy=f"Try a lower prior.lr than {training.optimizer.lr:g}.",
    )
    trainer = Trainer(learner, prior_set, plan, Stream(training.seed, "prior", network.device))
    network.module.train()
    try:
        history = trainer.fit(monitor)
    finally:
        network.module.eval()  # BatchNorm's statistics are frozen from here on (V3)
    return learner.weights.detach(), history
