"""A small modern convolutional network, laid out for few epochs on a CPU (after Jordan's airbench, 2024).

Each of `widths` is a stage of `depth` 3×3 convolutions with BatchNorm and GELU, and the first is pooled.
The largest response of each channel feeds one dense layer.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbb_cli.errors import InputError
from pbb_cli.networks.architectures import check_weights, require_images
from pbb_cli.networks.stochastic.network import LayerStack
from pbb_cli.settings.networks import CompactConfig

_PATCH = 2
_SMALLEST_VARIANCE = 5e-3  # of standardised pixels; weaker directions are mostly noise, and are not blown up
_SMALLEST_POOLED = 4


class Whiten(nn.Module):
    """Decorrelates each 2×2 patch, and gives every component with both signs."""

    filters: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("filters", torch.zeros(2 * channels * _PATCH**2, channels, _PATCH, _PATCH))

    def measure(self, images: Tensor) -> None:
        """Set the filters, once, from scaled images of the prior set (V2)."""
        patches = functional.unfold(images, _PATCH).mT.flatten(0, 1).double()
        variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
        axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # eigh's signs are arbitrary
        filters = (axes / (variances.clamp_min(0) + _SMALLEST_VARIANCE).sqrt()).T
        self.filters.copy_(torch.cat([filters, -filters]).view_as(self.filters))

    def forward(self, images: Tensor) -> Tensor:
        return functional.conv2d(images, self.filters.to(memory_format=torch.channels_last))


class Largest(nn.Module):
    """Each channel's largest response. `AdaptiveMaxPool2d` has no repeatable GPU gradient, and trips ONNX export."""

    def forward(self, images: Tensor) -> Tensor:
        return images.amax((2, 3), keepdim=True)


class BothSides(LayerStack):
    """In eval mode, the mean of its layers' outputs for an image and for its mirror image.

    That is a fixed function of one example, so it is a part of the predictor and not an augmentation (V5).
    """

    def forward(self, images: Tensor) -> Tensor:
        outputs = super().forward(images)
        return outputs if self.training else (outputs + super().forward(images.flip(-1))) / 2


def build(config: CompactConfig, input_shape: tuple[int, ...], classes: int, dropout: float) -> nn.Sequential:
    require_images(config.name, input_shape, smallest=3)
    if not config.widths:
        raise InputError("architecture=compact needs at least one stage. List one in architecture.widths.")
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    channels, side = input_shape[0], min(input_shape[1:])
    if config.whiten:
        layers["whiten"] = whiten = Whiten(channels)
        layers["gelu0"] = nn.GELU()
        channels, side = len(whiten.filters), side - _PATCH + 1
    widths = [width for width in config.widths for _ in range(config.depth)]
    check_weights(config.name, sum(9 * a * b for a, b in zip([channels, *widths], widths, strict=False)))
    for index, width in enumerate(widths):
        layers[f"conv{index + 1}"] = nn.Conv2d(channels, width, 3, padding=1, bias=False)
        if index % config.depth == 0 and side >= _SMALLEST_POOLED:
            layers[f"pool{index + 1}"], side = nn.MaxPool2d(2), side // 2
        layers[f"norm{index + 1}"] = nn.BatchNorm2d(width)
        layers[f"gelu{index + 1}"] = nn.GELU()
        channels = width
    layers["largest"] = Largest()
    body = BothSides(layers) if config.mirror else nn.Sequential(layers)
    head = {"flatten": nn.Flatten(), "dropout": nn.Dropout(dropout), "output": nn.Linear(channels, classes)}
    vars(head["output"])["initial_gain"] = 0.25  # maxima are large, and the first logits should not be
    return nn.Sequential(OrderedDict({"body": body} | head))
