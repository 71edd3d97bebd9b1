"""The choices of `architecture=`, and the layers and checks that they share.

A new one is a module here, with `build(config, input_shape, classes, dropout) -> nn.Sequential`. It is an ordinary
network that returns logits, and knows nothing of PAC-Bayes. A module whose settings are a `SuppliedConfig` also has
`supply(layers, config)`, which loads the starting weights. The user's own module is first run by `examine`.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from torch import nn

from pbb_cli.errors import InputError
from pbb_cli.settings.schema import ArchitectureConfig

MAX_WEIGHTS = 500_000_000


def check_weights(name: str, count: int) -> None:
    if count > MAX_WEIGHTS:
        raise InputError(
            f"architecture={name} would exceed the limit of {MAX_WEIGHTS:,} weights. "
            "Use smaller architecture.widths or smaller inputs."
        )


def require_images(
    name: str,
    input_shape: tuple[int, ...],
    *,
    smallest: int,
    remedy: str = "Use a shallower architecture, such as fcn.",
) -> None:
    if len(input_shape) != 3:
        raise InputError(f"architecture={name} needs images, and this data is a table. Use architecture=fcn.")
    _, height, width = input_shape
    if min(height, width) < smallest:
        raise InputError(
            f"architecture={name} needs images of at least {smallest}×{smallest}, and these are "
            f"{height}×{width}. {remedy}"
        )


def dense_layers(
    config: ArchitectureConfig,
    features: int,
    classes: int,
    dropout: float,
    *,
    first: int = 1,
    output_bias: bool = False,
) -> dict[str, nn.Module]:
    """Return the hidden layers of `config.widths`, whose names are numbered from `first`, and the output layer."""
    sizes = [features, *config.widths, classes]
    check_weights(config.name, sum(a * b for a, b in pairwise(sizes)))
    layers: dict[str, nn.Module] = {}
    for number, shape in enumerate(pairwise(sizes[:-1]), start=first):
        layers[f"dense{number}"] = nn.Linear(*shape)
        layers[f"relu{number}"] = nn.ReLU(inplace=True)
        layers[f"dropout{number}"] = nn.Dropout(dropout)
    return layers | {"output": nn.Linear(sizes[-2], classes, bias=output_bias)}


def _stack(
    config: ArchitectureConfig,
    input_shape: tuple[int, ...],
    classes: int,
    dropout: float,
    *,
    stages: Sequence[Sequence[int]] = (),
    padding: int = 1,
) -> nn.Sequential:
    """Return 3×3 convolutions and then dense layers. Each stage lists its channels, and ends in 2×2 max-pooling."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    shape = _pooled_shape(config.name, input_shape, stages, padding)
    channels, depth = input_shape[0], 0
    for stage in stages:
        for position, width in enumerate(stage, start=1):
            depth += 1
            layers[f"conv{depth}"] = nn.Conv2d(channels, width, 3, padding=padding)
            if position == len(stage):  # pooling commutes with ReLU, and leaves it a quarter of the work
                layers[f"pool{depth}"] = nn.MaxPool2d(2)
            layers[f"relu{depth}"] = nn.ReLU(inplace=True)
            channels = width
        layers[f"dropout{depth}"] = nn.Dropout(dropout)
    layers["flatten"] = nn.Flatten()
    head = dense_layers(config, math.prod(shape), classes, dropout, first=depth + 1, output_bias=True)
    return nn.Sequential(layers | head)


def _pooled_shape(
    name: str, input_shape: tuple[int, ...], stages: Sequence[Sequence[int]], padding: int
) -> tuple[int, ...]:
    if not stages:
        return input_shape
    lost = [2 * (1 - padding) * len(stage) for stage in stages]
    smallest = 1
    for border in reversed(lost):
        smallest = 2 * smallest + border
    require_images(name, input_shape, smallest=smallest)
    _, height, width = input_shape
    for border in lost:
        height, width = (height - border) // 2, (width - border) // 2
    return stages[-1][-1], height, width


def _linear(
    config: ArchitectureConfig, input_shape: tuple[int, ...], classes: int, dropout: float
) -> nn.Sequential:
    """Return dense layers with no biases and no activations. A hidden layer is a subspace of the inputs."""
    shapes = list(pairwise([math.prod(input_shape), *config.widths, classes]))
    check_weights(config.name, sum(map(math.prod, shapes)))
    names = [*(f"dense{index + 1}" for index in range(len(config.widths))), "output"]
    layers = {name: nn.Linear(*shape, bias=False) for name, shape in zip(names, shapes, strict=True)}
    return nn.Sequential(OrderedDict({"flatten": nn.Flatten(), **layers}))


BUILDERS = {
    "linear": _linear,
    "fcn": _stack,
    # The number in each of these names counts the convolutions and, at the default widths, the dense layers.
    "cnn4": partial(_stack, stages=[(32, 64)], padding=0),
    "cnn9": partial(_stack, stages=[(32, 64), (128, 128), (256, 256)]),
    "cnn13": partial(_stack, stages=[(32, 64), (128, 128), (256,) * 3, (512,) * 3]),
    "cnn15": partial(_stack, stages=[(32, 64), (128, 128), (256,) * 4, (512,) * 4]),
}
