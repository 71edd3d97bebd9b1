"""Random changes to the prior's training images. Nothing else is ever augmented (V5)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pbb_cli.runtime.randomness import Stream


@dataclass(frozen=True)
class Augmentation:
    flip: bool = False
    shift: int = 0  # pixels
    warp: float = 0.0  # the largest rotation in degrees, and the largest stretch of each axis in per cent
    erase: int = 0  # the side of a square, in pixels

    @property
    def is_active(self) -> bool:
        return self != Augmentation()

    def apply(self, images: Tensor, turns: Tensor, stream: Stream) -> Tensor:
        """Return the changed images. Mirroring on an image's odd `turns` shows both sides sooner than chance."""
        images = images.to(torch.float32)
        if self.flip:
            images = torch.where(turns[:, None, None, None] % 2 == 1, images.flip(-1), images)
        if self.shift or self.warp:
            grid = functional.affine_grid(self._maps(images, stream), list(images.shape), align_corners=False)
            images = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        return self._erased(images, stream) if self.erase else images

    def _maps(self, images: Tensor, stream: Stream) -> Tensor:
        """Return a random affine map for each image, in coordinates that run from −1 to 1 along each side."""
        count, _, height, width = images.shape
        across, down = stream.integers(2 * self.shift + 1, 2 * count).view(2, count) - self.shift
        turn, wider, taller = (stream.integers(2001, 3 * count).view(3, count) / 1000 - 1) * self.warp
        cos, sin = (turn * math.pi / 180).cos(), (turn * math.pi / 180).sin()
        wider, taller = 1 + wider / 100, 1 + taller / 100
        rows = [wider * cos, -wider * sin * height / width, 2 * across / width]
        rows += [taller * sin * width / height, taller * cos, 2 * down / height]
        return torch.stack(rows, dim=1).view(count, 2, 3)

    def _erased(self, images: Tensor, stream: Stream) -> Tensor:
        """Return the images with a random square, which may overlap the border, set to their mean colour."""
        inside = []
        for size in images.shape[2:]:
            first = stream.integers(size, len(images))[:, None] - self.erase // 2
            positions = torch.arange(size, device=images.device) - first
            inside.append((positions >= 0) & (positions < self.erase))
        square = inside[0][:, None, :, None] & inside[1][:, None, None, :]
        return torch.where(square, images.mean((2, 3), keepdim=True), images)
