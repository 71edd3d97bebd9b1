"""A few learnt filters under one dense layer. It is made for data-free priors, and learns its features from pixels.

Every weight that must be learnt costs KL, so it has only a few thousand, and no biases. The layers between the two have
no weights: they treat the filters' responses as `gabor` treats those of its fixed ones.
"""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbb_cli.networks.architectures import check_weights, dense_layers
from pbb_cli.networks.pooling import (
    PATTERNS_LENGTH,
    Beside,
    Hues,
    InCells,
    Ink,
    Opponent,
    Patterns,
    Symmetric,
    check_images,
)
from pbb_cli.settings.networks import LeanConfig

_FLOOR = 1e-3  # the root's slope is infinite at 0
_DETAIL_GAIN = 10.0  # which keeps the responses well above that floor
_COLOUR = 0.4  # the factor on the colour differences, which say less about edges than grey does
_HUES_LENGTH = 0.2  # where all the other features have 1


class Cells(InCells):
    """Each filter's positive and negative responses, averaged in cells and scaled to a mean square of 1."""

    def __init__(self, height: int, width: int, cells: int, power: float) -> None:
        super().__init__(height, width, cells)
        self.power = power

    def forward(self, responses: Tensor) -> Tensor:
        pooled = torch.cat([self.pooled(signed.relu()) for signed in (responses, -responses)], dim=1)
        features = self.contrasts(pooled + _FLOOR, self.power)
        return features * (features.square().mean((1, 2, 3), keepdim=True) + 1e-12).rsqrt()


class Squares(nn.Module):
    def forward(self, responses: Tensor) -> Tensor:
        return responses * responses


class Detail(nn.Module):
    """Takes the mean of its neighbourhood from each pixel. Even a random filter then responds to edges."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, images: Tensor) -> Tensor:
        around = functional.avg_pool2d(images, self.side, 1, self.side // 2, count_include_pad=False)
        return _DETAIL_GAIN * (images - around)


def build(config: LeanConfig, input_shape: tuple[int, ...], classes: int, dropout: float) -> nn.Sequential:
    check_images(config, input_shape)
    channels, height, width = input_shape
    check_weights(config.name, config.filters * channels * config.kernel**2)
    features = config.features(2 * config.filters)
    head, length = dense_layers(config, features, classes, dropout), math.sqrt(features)
    growth = 1 - config.kernel % 2  # of the image, under a filter that has no middle pixel
    cells: nn.Module = Cells(height + growth, width + growth, config.cells, config.power)
    if config.patterns:
        patterns = Patterns(
            config.filters, config.patterns, height + growth, width + growth, config.pattern_cells
        )
        cells = Beside(
            edges=(cells, length), patterns=(nn.Sequential(Squares(), patterns), length * PATTERNS_LENGTH)
        )
    conv = nn.Conv2d(channels, config.filters, config.kernel, padding=config.kernel // 2, bias=False)
    layers: OrderedDict[str, nn.Module] = OrderedDict(conv=conv, cells=cells)
    if config.detail:
        layers = OrderedDict(detail=Detail(2 * config.detail + 1), **layers)
    if config.opponent:
        learnt = nn.Sequential(OrderedDict(opponent=Opponent(_COLOUR), **layers))
        hues = nn.Sequential(Opponent(), Hues(height, width, config.cells))
        layers = OrderedDict(features=Beside(learnt=(learnt, length), hues=(hues, length * _HUES_LENGTH)))
    if config.opponent or config.upright:
        layers = OrderedDict(ink=Ink(upright=config.upright), **layers)
    if config.mirror:
        layers = OrderedDict(body=Symmetric(layers, config.mirror_share))
    return nn.Sequential(layers | {"flatten": nn.Flatten()} | head)
