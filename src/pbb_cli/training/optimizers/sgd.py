"""Stochastic gradient descent with momentum."""

from torch import Tensor
from torch.optim import SGD, Optimizer

from pbb_cli.config.schema import OptimizerConfig
from pbb_cli.training.optimizers import can_fuse


def build(parameters: list[Tensor], config: OptimizerConfig) -> Optimizer:
    return SGD(parameters, lr=config.lr, momentum=config.momentum, fused=can_fuse(parameters))
