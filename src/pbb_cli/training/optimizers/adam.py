"""Adam, with `momentum` as β₁."""

from collections.abc import Sequence

from torch import Tensor
from torch.optim import Adam, Optimizer

from pbb_cli.config.schema import OptimizerConfig
from pbb_cli.stochastic.network import Matrix
from pbb_cli.training.optimizers import can_fuse


def build(parameters: list[Tensor], config: OptimizerConfig, matrices: Sequence[Matrix]) -> Optimizer:
    return Adam(parameters, lr=config.lr, betas=(config.momentum, 0.999), fused=can_fuse(parameters))
