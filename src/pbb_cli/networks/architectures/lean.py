"""A few learnt filters under one dense layer. It is made for data-free priors, and learns its features from pixels.

Every weight that must be learnt costs KL, so it has only a few thousand, and no biases. The layer between the two has
no weights: it treats the filters' responses as `gabor` treats those of its fixed ones.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from pbb_cli.networks.architectures import check_weights, dense_layers, require_images
from pbb_cli.networks.architectures.gabor import cell_averages, contrasts, nearby_averages
from pbb_cli.settings.networks import LeanConfig

_FLOOR = 1e-3  # the root's slope is infinite at 0


class Cells(nn.Module):
    """Each filter's positive and negative responses, averaged in cells and scaled to a mean square of 1."""

    down: Tensor
    across: Tensor
    nearby: Tensor

    def __init__(self, height: int, width: int, cells: int, power: float) -> None:
        super().__init__()
        self.power = power
        self.register_buffer("down", cell_averages(height, cells))
        self.register_buffer("across", cell_averages(width, cells))
        self.register_buffer("nearby", nearby_averages(cells))

    def forward(self, responses: Tensor) -> Tensor:
        responses = responses.permute(0, 2, 3, 1)  # as they lie in memory
        pooled = torch.cat([self._pooled(signed.relu()) for signed in (responses, -responses)], dim=-1)
        with torch.autocast(pooled.device.type, enabled=False):  # small differences are all that is kept
            features = contrasts(pooled.float().permute(0, 3, 1, 2) + _FLOOR, self.nearby, self.power)
        return features * (features.square().mean((1, 2, 3), keepdim=True) + 1e-12).rsqrt()

    def _pooled(self, responses: Tensor) -> Tensor:
        rows = (self.down @ responses.flatten(2)).unflatten(2, responses.shape[2:])
        return self.across @ rows


def build(config: LeanConfig, input_shape: tuple[int, ...], classes: int, dropout: float) -> nn.Sequential:
    require_images(config.name, input_shape, smallest=config.cells, remedy="Lower architecture.cells.")
    channels, height, width = input_shape
    check_weights(config.name, config.filters * channels * config.kernel**2)
    growth = 1 - config.kernel % 2  # of the image, under a filter that has no middle pixel
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv=nn.Conv2d(channels, config.filters, config.kernel, padding=config.kernel // 2, bias=False),
        cells=Cells(height + growth, width + growth, config.cells, config.power),
        flatten=nn.Flatten(),
    )
    return nn.Sequential(
        layers | dense_layers(config, 2 * config.filters * config.cells**2, classes, dropout)
    )
