"""Rows as points in space, and the distances to their nearest neighbours.

The coordinates are small whole numbers, so distances are exact in float32, and every machine finds the same ones.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pbb_cli.data.signs.rows import Array, Rows
from pbb_cli.data.variables import Variable

MOST_POINTS = 100_000  # among which neighbours are sought
QUERIES = 500  # the rows whose neighbours a test looks at
_LARGEST, _MOST_COORDINATES = 127, 256  # so that no squared distance is above 2²⁴
_THUMBNAIL_SIDE, _SIDE_TO_READ = 16, 64
_ROWS_FOR_RANKS = 2000
_FEWEST_VALUES = 20
_DISTANCES_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Measurement:
    """A column of numbers that seldom coincide."""

    variable: Variable
    edges: Array  # of the bins that stand for its ranks
    is_fine: bool  # or else it has few values, and only the test for a series takes it

    def ranks(self, rows: Array | slice) -> Array:
        values = self.variable.values[rows]
        return np.where(np.isnan(values), 0, np.searchsorted(self.edges, values) - _LARGEST)


def measurements_of(rows: Rows, fewest_values: int = _FEWEST_VALUES) -> list[Measurement]:
    numbers, found = [each for each in rows.inputs if each.kind == "number"], []
    for variable in numbers[:: math.ceil(len(numbers) / _MOST_COORDINATES) or 1]:
        sample = np.sort(variable.values[:_ROWS_FOR_RANKS])
        distinct, counts = np.unique(sample, return_counts=True)
        if len(distinct) >= min(fewest_values, len(sample) / 2) and counts.max() < len(sample) / 2:
            is_fine = len(distinct) >= min(_FEWEST_VALUES, len(sample) / 2)
            sample = sample[~np.isnan(sample)]
            edges = sample[np.arange(2 * _LARGEST) * len(sample) // (2 * _LARGEST)]
            found.append(Measurement(variable, edges, is_fine))
    return found


def points_of(rows: Rows, chosen: Array, measurements: Sequence[Measurement]) -> Array:
    """Return the chosen rows' ranks in each measurement or, for images, the pixels of their thumbnails."""
    if rows.images is None:
        return np.stack([each.ranks(chosen) for each in measurements], axis=1, dtype=np.float32)
    batches = np.array_split(chosen, math.ceil(len(chosen) / QUERIES))
    return np.concatenate([_thumbnails(rows.images, batch) for batch in batches])


def _thumbnails(images: Array, chosen: Array) -> Array:
    """They are grey, and have one mean and one contrast."""
    steps = [math.ceil(side / _SIDE_TO_READ) for side in images.shape[2:]]
    pixels = images[chosen, :, :: steps[0], :: steps[1]].sum(1, dtype=np.float64)
    for axis in (1, 2):
        side = pixels.shape[axis]
        starts = np.unique(np.round(np.arange(_THUMBNAIL_SIDE) * side / _THUMBNAIL_SIDE).clip(0, side - 1))
        sizes = np.expand_dims(np.diff(starts, append=side), 2 - axis)
        pixels = np.add.reduceat(pixels, starts.astype(int), axis) / sizes
    pixels -= pixels.mean((1, 2), keepdims=True)
    pixels *= _LARGEST / 4 / pixels.std((1, 2), keepdims=True).clip(1e-9)
    return pixels.round().clip(-_LARGEST, _LARGEST).astype(np.float32)


def _turned(images: Array) -> list[Array]:
    sides = [images, images.swapaxes(1, 2)] if images.shape[1] == images.shape[2] else [images]
    return [each[:, ::down, ::across] for each in sides for down in (1, -1) for across in (1, -1)][1:]


def squared_distances(
    queries: Array, their_units: Array, points: Array, units: Array, *, turns: bool = False
) -> Iterator[Array]:
    """Yield the distances from a few queries at a time to all the points. Within a unit they are infinite.

    With `turns`, an image is as near to a point as the nearest of its mirror images and quarter turns.
    """
    points, step = points.reshape(len(points), -1), max(1, _DISTANCES_AT_ONCE // len(points))
    lengths = (points * points).sum(1)
    for start in range(0, len(queries), step):
        batch = queries[start : start + step]
        flat = batch.reshape(len(batch), -1)
        distances = flat @ points.T
        for other in _turned(batch) if turns else ():
            np.maximum(distances, other.reshape(flat.shape) @ points.T, out=distances)
        distances *= -2
        distances += lengths
        distances += (flat * flat).sum(1, keepdims=True)
        distances[their_units[start : start + step, None] == units] = np.inf
        yield distances
