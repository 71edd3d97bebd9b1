"""Fixed Gabor features, which use no data, under a few dense weights. It is made for data-free priors.

A weight's noise reaches the output through everything that its features have in common, so the filters' responses are
averaged in cells, compressed, and freed of what neighbours share.
"""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbb_cli.networks.architectures import dense_layers, require_images
from pbb_cli.settings.networks import GaborConfig

_LOCAL_CONTRAST = 0.3  # a cell's energy is padded with this share of the image's mean energy
_SHARED = 0.7  # how much of the mean over channels, and then over nearby cells, is removed
_NEARBY = 1.5  # in cells
_POWER = 1 / 3
_FLOOR = 1e-4  # a response below this is rounding error, which the root would blow up
_LENGTH = 8.0  # it sets the temperature of the logits, and has no bearing on the 0-1 loss
_SPREAD = (0.3, 0.43)  # of an upright image's ink across and down, where the image runs from −1 to 1


def _averages(size: int, cells: int, deviation: float) -> Tensor:
    """Return Gaussian weights over `size` positions, for each of `cells` evenly spaced centres."""
    centres = (torch.arange(cells) + 0.5) * size / cells - 0.5
    return (-((torch.arange(size) - centres[:, None]) / deviation).square() / 2).softmax(1)


def cell_averages(size: int, cells: int) -> Tensor:
    """Return the matrix that averages the pixels along one side into its cells."""
    return _averages(size, cells, size / cells / 2)


def nearby_averages(cells: int) -> Tensor:
    return _averages(cells, cells, _NEARBY)


def contrasts(pooled: Tensor, nearby: Tensor, power: float) -> Tensor:
    """Return the features of positive responses, which are laid out as examples × channels × cells × cells."""
    values = pooled.pow(power)
    energy = values.square().mean(1, keepdim=True)
    values = values * (energy + _LOCAL_CONTRAST * energy.mean((2, 3), keepdim=True)).rsqrt()
    values = values - _SHARED * values.mean(1, keepdim=True)
    return values - _SHARED * nearby @ values @ nearby.T


class Ink(nn.Module):
    """Stretches each image to run from 0 to 1. With `upright`, its own moments also centre and straighten it."""

    def __init__(self, *, upright: bool) -> None:
        super().__init__()
        self.upright = upright

    def forward(self, images: Tensor) -> Tensor:
        images = images - images.amin((1, 2, 3), keepdim=True)
        images = images / images.amax((1, 2, 3), keepdim=True).clamp_min(1e-12)
        if not self.upright:
            return images
        mass = images.sum(1) + 1e-12
        mass = mass / mass.sum((1, 2), keepdim=True)

        def mean(values: Tensor) -> Tensor:
            return (mass * values).sum((1, 2), keepdim=True)

        y, x = ((torch.arange(size, device=images.device) + 0.5) * 2 / size - 1 for size in images.shape[2:])
        centre_x, centre_y = mean(x), mean(y[:, None])
        x, y = x - centre_x, y[:, None] - centre_y
        slant = mean(x * y) / (mean(y * y) + 1e-4)
        # The width is only half corrected, since being narrow is a part of some shapes.
        wide = ((mean((x - slant * y).square()) + 1e-4).sqrt() / _SPREAD[0]).sqrt()
        tall = (mean(y * y) + 1e-4).sqrt() / _SPREAD[1]
        maps = torch.stack([wide, slant * tall, centre_x, torch.zeros_like(wide), tall, centre_y], dim=1)
        grid = functional.affine_grid(maps.view(-1, 2, 3), list(images.shape), align_corners=False)
        return functional.grid_sample(images, grid, align_corners=False)


class GaborFeatures(nn.Module):
    """The positive and negative responses to bars and to edges, at each orientation, averaged in cells."""

    filters: Tensor
    down: Tensor
    across: Tensor
    nearby: Tensor

    def __init__(self, config: GaborConfig, height: int, width: int) -> None:
        super().__init__()
        deviation = config.wavelength / 4
        radius = math.ceil(2.5 * deviation)
        x = torch.arange(-radius, radius + 1.0)
        angles = (torch.arange(config.orientations) * math.pi / config.orientations)[:, None, None]
        phase = 2 * math.pi / config.wavelength * (angles.cos() * x + angles.sin() * x[:, None])
        envelope = (-(x.square() + x[:, None].square()) / (2 * deviation**2)).exp()
        envelope /= envelope.sum()
        filters = envelope * torch.cat([phase.cos(), phase.sin()])
        self.register_buffer("filters", (filters - envelope * filters.sum((1, 2), keepdim=True))[:, None])
        self.register_buffer("down", cell_averages(height, config.cells))
        self.register_buffer("across", cell_averages(width, config.cells))
        self.register_buffer("nearby", nearby_averages(config.cells))

    def forward(self, images: Tensor) -> Tensor:
        planes = images.flatten(0, 1)[:, None]
        responses = functional.conv2d(planes, self.filters, padding=self.filters.shape[-1] // 2)
        pooled = [self.down @ signed.relu() @ self.across.T for signed in (responses, -responses)]
        # Each plane's bars, and its edges, form a group: groups × signs and orientations × cells × cells.
        groups = torch.cat([each.unflatten(1, (2, -1)) for each in pooled], dim=2).flatten(0, 1)
        groups = contrasts(groups + _FLOOR, self.nearby, _POWER)
        return _LENGTH * functional.normalize(groups.reshape(images.shape[0], -1))


def build(config: GaborConfig, input_shape: tuple[int, ...], classes: int, dropout: float) -> nn.Sequential:
    require_images(config.name, input_shape, smallest=config.cells, remedy="Lower architecture.cells.")
    channels, height, width = input_shape
    head = dense_layers(config, channels * 4 * config.orientations * config.cells**2, classes, dropout)
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        ink=Ink(upright=config.upright), gabor=GaborFeatures(config, height, width), flatten=nn.Flatten()
    )
    return nn.Sequential(layers | head)
