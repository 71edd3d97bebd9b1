"""Stochastic gradient Langevin dynamics (Welling and Teh, 2011), at inverse temperature β."""

from collections.abc import Sequence

from torch import Tensor

from pbb_cli.networks.stochastic.network import Matrix
from pbb_cli.networks.training.optimizers import Optimizer
from pbb_cli.networks.training.optimizers._langevin import Langevin
from pbb_cli.settings.schema import OptimizerConfig


def build(parameters: list[Tensor], config: OptimizerConfig, matrices: Sequence[Matrix]) -> Optimizer:
    return Langevin(parameters, config)
