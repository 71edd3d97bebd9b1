"""Ordinary training of one network, for a prior's mean or as the centre of a posterior."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from pbb_cli import components
from pbb_cli.certify.measure import mean_loss
from pbb_cli.data.examples import Examples
from pbb_cli.losses import ZERO_ONE, cross_entropy
from pbb_cli.networks.kernels import Arithmetic
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.training.gradient import RiskGradient
from pbb_cli.networks.training.loop import Observer, Trainer, TrainingPlan
from pbb_cli.networks.training.losses import RegressionLoss, with_class_weights
from pbb_cli.networks.training.sampler import TrainingNoise
from pbb_cli.runtime.devices import exact_float32
from pbb_cli.runtime.monitor import Epoch
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import OptimizerConfig
from pbb_cli.store.context import RunContext


@dataclass(frozen=True)
class WeightNoise:
    family: str
    scale: float
    parameters: tuple[str, ...]  # the names of those that will be stochastic


class OrdinaryLearner:
    """Minimises the cross-entropy, or a regression's loss, of one network or, with `noise`, of its noisy copies."""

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
            self._noise = TrainingNoise(components.load("distribution", noise.family), network)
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


class Validator(Observer):
    """Measures the error of `weights`, which training changes in place, on examples that it does not see."""

    def __init__(self, network: Network, weights: Tensor, examples: Examples) -> None:
        self._network, self._weights, self._examples = network, weights, examples

    def measure(self, epoch: int) -> dict[str, float]:
        network, was_training = self._network, self._network.module.training
        network.module.eval()
        with exact_float32(network.device):
            logits = network.outputs(self._weights, self._examples.inputs)
        network.module.train(was_training)
        return {"validation_error": mean_loss(ZERO_ONE, logits, self._examples)}


def sgd_plan(epochs: int, lr: float) -> TrainingPlan:
    """Return the plan for training the network that a posterior is then built around."""
    return TrainingPlan(
        stage="posterior_sgd",
        epochs=epochs,
        batch_size=100,
        schedule="constant",
        optimizer=OptimizerConfig(name="sgd", lr=lr, momentum=0.9),
        remedy=f"Try a lower method.sgd_lr than {lr:g}.",
    )


def train_ordinarily(
    context: RunContext,
    network: Network,
    start: Tensor,
    examples: Examples,
    plan: TrainingPlan,
    *,
    smoothing: float = 0.0,
) -> tuple[Tensor, list[Epoch]]:
    """Return the weights and the learning curve. The module stays in eval mode unless the caller has changed that."""
    config = context.config
    plan = replace(plan, arithmetic=Arithmetic.of(config.train))
    learner = OrdinaryLearner(network, start, plan.arithmetic, smoothing=smoothing)
    examples = with_class_weights(examples, config.train.class_weights, len(context.schema.classes))
    history = Trainer(learner, examples, plan, Stream(config.seed, plan.stage, network.device)).fit(
        context.monitor
    )
    return learner.weights.detach(), history
