"""The fixed layers that `gabor` and `lean` share. They use no data, and are made for data-free priors.

A weight's noise reaches the output through everything that its features have in common, so responses are averaged in
cells, compressed, and freed of what neighbours share.
"""

import math
from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbb_cli.errors import InputError
from pbb_cli.networks.architectures import require_images
from pbb_cli.networks.stochastic.network import LayerStack
from pbb_cli.settings.networks import FilterBankConfig

_LOCAL_CONTRAST = 0.3  # a cell's energy is padded with this share of the image's mean energy
_SHARED = 0.7  # how much of the mean over channels, and then over nearby cells, is removed
_NEARBY = 1.5  # in cells
_SPREAD = (0.3, 0.43)  # of an upright image's ink across and down, where the image runs from −1 to 1
_SHARED_BY_ENERGIES = 0.88  # how much of their mean over channels is removed
_HUE_SHARPNESS, _GREY_BELOW, _DARK = 15.0, 0.1, 0.2
PATTERNS_LENGTH = 1.4  # of the second layer's features, where those of the first have 1


def _averages(size: int, cells: int, deviation: float) -> Tensor:
    """Return Gaussian weights over `size` positions, for each of `cells` evenly spaced centres."""
    centres = (torch.arange(cells) + 0.5) * size / cells - 0.5
    return (-((torch.arange(size) - centres[:, None]) / deviation).square() / 2).softmax(1)


class InCells(nn.Module):
    """A layer that averages maps of this size in a grid of cells."""

    down: Tensor
    across: Tensor
    nearby: Tensor

    def __init__(self, height: int, width: int, cells: int, reach: float = 0.5) -> None:
        """`reach` is the deviation of a cell's Gaussian weights, as a share of its side."""
        super().__init__()
        self.register_buffer("down", _averages(height, cells, height / cells * reach))
        self.register_buffer("across", _averages(width, cells, width / cells * reach))
        self.register_buffer("nearby", _averages(cells, cells, _NEARBY))

    def pooled(self, maps: Tensor) -> Tensor:
        """Return the averages, in float32, of maps that lie in memory with their channels last."""
        maps = maps.permute(0, 2, 3, 1)
        rows = (self.down @ maps.flatten(2)).unflatten(2, maps.shape[2:])
        return (self.across @ rows).float().permute(0, 3, 1, 2)

    def contrasts(
        self, pooled: Tensor, power: float, shared: tuple[float, float] = (_SHARED, _SHARED)
    ) -> Tensor:
        """Return the features of positive responses, which are laid out as examples × channels × cells × cells."""
        with torch.autocast(pooled.device.type, enabled=False):  # small differences are all that is kept
            values = pooled.pow(power)
            energy = values.square().mean(1, keepdim=True)
            values = values * (energy + _LOCAL_CONTRAST * energy.mean((2, 3), keepdim=True)).rsqrt()
            values = values - shared[0] * values.mean(1, keepdim=True)
            return values - shared[1] * self.nearby @ values @ self.nearby.T


class Patterns(InCells):
    """A second layer, of fixed random filters on the first layer's energies. It shows which edges occur together."""

    filters: Tensor

    def __init__(self, channels: int, count: int, height: int, width: int, cells: int) -> None:
        super().__init__(math.ceil(height / 2), math.ceil(width / 2), cells, reach=0.6)
        filters = nn.init.orthogonal_(torch.empty(count, 9 * channels))
        self.register_buffer("filters", functional.normalize(filters).view(count, channels, 3, 3))

    def forward(self, energies: Tensor) -> Tensor:
        sizes = (functional.avg_pool2d(energies, 2, ceil_mode=True).float() + 1e-8).pow(0.25)
        sizes = sizes / sizes.mean((1, 2, 3), keepdim=True)
        sizes = sizes - _SHARED_BY_ENERGIES * sizes.mean(1, keepdim=True)
        responses = functional.conv2d(sizes, self.filters.to(memory_format=torch.channels_last), padding=1)
        return self.contrasts(self.pooled(responses * responses) + 1e-4, 0.5, shared=(0.9, 0.2))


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


class Opponent(nn.Module):
    """Turns red, green and blue into grey, red less green, and yellow less blue. `colour` scales the last two."""

    def __init__(self, colour: float = 1.0) -> None:
        super().__init__()
        self.colour = colour

    def forward(self, images: Tensor) -> Tensor:
        red, green, blue = images.unbind(1)
        differences = (self.colour * (red - green), self.colour * ((red + green) / 2 - blue))
        return torch.stack([(red + green + blue) / 3, *differences], dim=1)


class Hues(InCells):
    """How much of each cell has each of a few hues, or none. It takes opponent colours."""

    def forward(self, images: Tensor) -> Tensor:
        count = FilterBankConfig.HUES
        angles = torch.arange(count, device=images.device)[:, None, None] * 2 * math.pi / count
        tints = images[:, 1:] / (images[:, :1] + _DARK)
        fits = tints[:, :1] * angles.cos() + tints[:, 1:] * angles.sin()
        fits = torch.cat([fits, torch.full_like(fits[:, :1], _GREY_BELOW)], dim=1)
        return self.contrasts(self.pooled((_HUE_SHARPNESS * fits).softmax(1)) + 1e-4, 0.5, shared=(0.7, 0.4))


class Beside(LayerStack):
    """The outputs of its layers for one input, side by side, each scaled to its own length."""

    def __init__(self, **layers: tuple[nn.Module, float]) -> None:
        super().__init__(OrderedDict({name: layer for name, (layer, _) in layers.items()}))
        self.lengths = [length for _, length in layers.values()]

    def forward(self, inputs: Tensor) -> Tensor:
        parts = (functional.normalize(layer(inputs).flatten(1)) for layer in self)
        return torch.cat([length * part for length, part in zip(self.lengths, parts, strict=True)], dim=1)


class Symmetric(LayerStack):
    """A mean of its layers' outputs for an image and for its mirror image. Equal shares halve what must be learnt."""

    def __init__(self, layers: OrderedDict[str, nn.Module], share: float) -> None:
        super().__init__(layers)
        self.share = share  # the mirror image's

    def forward(self, images: Tensor) -> Tensor:
        own, mirrored = super().forward(torch.cat([images, images.flip(-1)])).unflatten(0, (2, -1)).unbind()
        return (1 - self.share) * own + self.share * mirrored


def check_images(config: FilterBankConfig, input_shape: tuple[int, ...]) -> None:
    require_images(config.name, input_shape, smallest=config.cells, remedy="Lower architecture.cells.")
    if config.opponent and input_shape[0] != 3:
        raise InputError("architecture.opponent needs images in red, green and blue. Remove it.")
