"""The blend's network: `architecture=fcn` with two hidden layers, trained by the loop that trains a prior."""

import math
from collections import OrderedDict

import torch
from torch import nn

from pbb_cli.data.examples import Examples
from pbb_cli.methods.auto.layers import DenseNetwork
from pbb_cli.methods.auto.sample import Sample
from pbb_cli.networks.architectures._stack import dense_layers
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.training.arithmetic import Arithmetic
from pbb_cli.networks.training.initialise import initial_weights
from pbb_cli.networks.training.loop import Trainer, TrainingPlan
from pbb_cli.networks.training.priors.learnt import OrdinaryLearner
from pbb_cli.networks.training.regression import RegressionLoss
from pbb_cli.runtime.randomness import CPU, Stream
from pbb_cli.settings.schema import ArchitectureConfig, OptimizerConfig

_ARCHITECTURE = ArchitectureConfig(name="fcn", widths=(100, 100))
_DROPOUT = 0.1


def _plan(sample: Sample) -> TrainingPlan:
    """More rows get larger batches and less weight decay."""
    rows = len(sample)
    return TrainingPlan(
        stage="network",
        epochs=20,
        batch_size=min(math.ceil(2 * math.sqrt(rows)), 1024),
        schedule="cosine",
        optimizer=OptimizerConfig(name="adam", lr=0.01, momentum=0.9),
        weight_decay=min(2.0, 2000 / rows),
        remedy="Leave network out of method.learners.",
    )


def fit_network(sample: Sample, seed: int) -> DenseNetwork:
    stream, plan = Stream(seed, "network"), _plan(sample)
    regression = None
    if not sample.goal.has_classes:
        regression = RegressionLoss(centre=0.0, spread=1.0, is_squared=sample.goal.metric == "squared_error")
    examples = Examples(
        torch.from_numpy(sample.vectors),
        torch.from_numpy(sample.targets),
        weights=torch.from_numpy(sample.relative_weights).float(),
    )
    with stream.driving_torch(), torch.enable_grad():
        layers = dense_layers(_ARCHITECTURE, sample.width, sample.outputs, _DROPOUT, output_bias=True)
        network = Network(nn.Sequential(OrderedDict(layers)), (sample.width,), CPU)
        start, arithmetic = initial_weights(network, seed), Arithmetic(fast_kernels=True)
        learner = OrdinaryLearner(network, start, arithmetic, regression=regression)
        trainer = Trainer(learner, examples, plan, stream)
        network.module.train()
        # `Trainer.fit` would log and checkpoint each epoch, and a run trains many of these networks.
        batches = (rows for _ in range(plan.epochs) for rows in trainer.begin_epoch())
        for step, rows in enumerate(batches):
            trainer.step(rows, step)
    parameters = network.unflatten(learner.weights.detach()).values()
    return DenseNetwork(
        {name: tensor.clone() for name, tensor in zip(DenseNetwork.TENSORS, parameters, strict=True)}
    )
