"""One module for each `prior=`, with `build(network, prior_set, training, monitor)`.

`build` returns the prior's mean and its learning curve. The prior set is the only data that it gets (V2).
An inherited prior has no `build`.
"""

from dataclasses import dataclass

from pbb_cli.networks.training.arithmetic import Arithmetic
from pbb_cli.networks.training.augment import Augmentation
from pbb_cli.networks.training.regression import RegressionLoss
from pbb_cli.settings.schema import BatchSize, OptimizerConfig, Schedule


@dataclass(frozen=True)
class WeightNoise:
    family: str
    scale: float
    parameters: tuple[str, ...]  # the ones that will be stochastic


@dataclass(frozen=True, kw_only=True)
class PriorTraining:
    """Every setting that `build` can see, and so every setting in the key of the prior cache."""

    name: str
    seed: int
    epochs: int
    batch_size: BatchSize
    largest_batch: int
    schedule: Schedule
    optimizer: OptimizerConfig
    arithmetic: Arithmetic
    weight_decay: float
    label_smoothing: float
    augmentation: Augmentation
    noise: WeightNoise | None
    regression: RegressionLoss | None = None  # in place of the cross-entropy
