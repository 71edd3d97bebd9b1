"""Stochastic gradient descent with momentum."""

from collections.abc import Sequence

from torch import Tensor
from torch.optim import SGD, Optimizer

from pbb_cli.config.schema import OptimizerConfig
from pbb_cli.stochastic.network import Matrix
from pbb_cli.training.optimizers import can_fuse


def build(parameters: list[Tensor], config: OptimizerConfig, matrices: Sequence[Matrix]) -> Optimizer:
    return SGD(parameters, lr=config.lr, momentum=config.momentum, fused=can_fuse(parameters))
