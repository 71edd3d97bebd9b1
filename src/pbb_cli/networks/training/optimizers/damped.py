"""Adam for a posterior that has everything to learn. It needs `train.relative=true`, which puts the gradient in nats.

Adam takes a step of full length however weak the gradient. Most directions in a network hardly matter to the risk, so
they would wander, and a million such weights cost thousands of nats. Here a gradient below `damping` takes a step in
proportion to its size, as under SGD, and the KL pulls those weights back to the prior.
"""

from collections.abc import Sequence

from torch import Tensor

from pbb_cli.networks.stochastic.network import Matrix
from pbb_cli.networks.training.optimizers import Optimizer
from pbb_cli.networks.training.optimizers.adam import Adam
from pbb_cli.settings.schema import OptimizerConfig

_MEMORY = 0.99  # the gradients' sizes change quickly, as the scales shrink


def build(parameters: list[Tensor], config: OptimizerConfig, matrices: Sequence[Matrix]) -> Optimizer:
    return Adam(parameters, config, matrices, damping=config.damping, memory=_MEMORY)
