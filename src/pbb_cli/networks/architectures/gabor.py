"""Fixed Gabor features, which use no data, under a few dense weights. It is made for data-free priors."""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbb_cli.networks.architectures import dense_layers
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
from pbb_cli.settings.networks import GaborConfig

_POWER = 1 / 3
_FLOOR = 1e-4  # a response below this is rounding error, which the root would blow up
_LENGTH = 8.0  # it sets the temperature of the logits, and has no bearing on the 0-1 loss
_HUES_LENGTH = 0.4  # where the features of the filters have 1


def _filters(config: GaborConfig) -> Tensor:
    """Return a filter for bars at each orientation, and then one for edges."""
    deviation = config.wavelength / 4
    radius = math.ceil(2.5 * deviation)
    x = torch.arange(-radius, radius + 1.0)
    angles = (torch.arange(config.orientations) * math.pi / config.orientations)[:, None, None]
    phase = 2 * math.pi / config.wavelength * (angles.cos() * x + angles.sin() * x[:, None])
    envelope = (-(x.square() + x[:, None].square()) / (2 * deviation**2)).exp()
    envelope /= envelope.sum()
    filters = envelope * torch.cat([phase.cos(), phase.sin()])
    return (filters - envelope * filters.sum((1, 2), keepdim=True))[:, None]


class GaborFeatures(InCells):
    """The positive and negative responses to bars and to edges, at each orientation, averaged in cells."""

    filters: Tensor

    def __init__(self, config: GaborConfig, planes: int, height: int, width: int) -> None:
        super().__init__(height, width, config.cells)
        self.planes = planes  # how many of an image's planes it looks at
        self.register_buffer("filters", _filters(config))

    def forward(self, images: Tensor) -> Tensor:
        planes = images[:, : self.planes].flatten(0, 1)[:, None]
        responses = functional.conv2d(planes, self.filters, padding=self.filters.shape[-1] // 2)
        pooled = [self.down @ signed.relu() @ self.across.T for signed in (responses, -responses)]
        # Each plane's bars, and its edges, form a group: groups × signs and orientations × cells × cells.
        groups = torch.cat([each.unflatten(1, (2, -1)) for each in pooled], dim=2).flatten(0, 1)
        groups = self.contrasts(groups + _FLOOR, _POWER)
        return _LENGTH * functional.normalize(groups.reshape(images.shape[0], -1))


class Energies(nn.Module):
    """The squared responses at each orientation, summed over bars and edges and over the image's planes."""

    filters: Tensor

    def __init__(self, config: GaborConfig) -> None:
        super().__init__()
        self.register_buffer("filters", _filters(config))

    def forward(self, images: Tensor) -> Tensor:
        border = [self.filters.shape[-1] // 2] * 4  # zeros there would be the image's strongest edges
        planes = functional.pad(images, border, mode="replicate").flatten(0, 1)[:, None]
        squares = functional.conv2d(planes, self.filters).square()
        return squares.reshape(images.shape[0], -1, len(self.filters) // 2, *images.shape[2:]).sum(1)


def build(config: GaborConfig, input_shape: tuple[int, ...], classes: int, dropout: float) -> nn.Sequential:
    check_images(config, input_shape)
    channels, height, width = input_shape
    planes = 1 if config.opponent else channels
    head = dense_layers(config, config.features(planes * 4 * config.orientations), classes, dropout)
    edges, further = GaborFeatures(config, planes, height, width), dict[str, tuple[nn.Module, float]]()
    if config.patterns:
        patterns = Patterns(config.orientations, config.patterns, height, width, config.pattern_cells)
        further["patterns"] = nn.Sequential(Energies(config), patterns), _LENGTH * PATTERNS_LENGTH
    if config.opponent:
        further["hues"] = Hues(height, width, config.cells), _LENGTH * _HUES_LENGTH
    layers: OrderedDict[str, nn.Module] = OrderedDict(ink=Ink(upright=config.upright))
    if config.opponent:
        layers["opponent"] = Opponent()
    layers["gabor"] = Beside(edges=(edges, _LENGTH), **further) if further else edges
    if config.mirror:
        layers = OrderedDict(body=Symmetric(layers, config.mirror_share))
    return nn.Sequential(layers | {"flatten": nn.Flatten()} | head)
