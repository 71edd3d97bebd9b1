"""Suzuki's (2020) semi-implicit Langevin step, which is stable however large the quadratic penalty λw²/(2μ) is.

The kernel's eigenvalue μ is k^(−decay) for a hidden layer's k-th unit, and 1 for every other weight.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pbb_cli.networks.stochastic.network import Matrix
from pbb_cli.networks.training.optimizers import Optimizer
from pbb_cli.networks.training.optimizers._langevin import Langevin
from pbb_cli.settings.schema import OptimizerConfig


def build(parameters: list[Tensor], config: OptimizerConfig, matrices: Sequence[Matrix]) -> Optimizer:
    stiffness = torch.full_like(parameters[0].detach(), config.ridge)
    for matrix in matrices:
        matrix.within(stiffness).mul_(
            torch.arange(1.0, matrix.rows + 1, device=stiffness.device)[:, None] ** config.decay
        )
    return Langevin(parameters, config, [stiffness])
