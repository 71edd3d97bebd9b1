"""The points of a kernel machine. They are stored and exported, so none may be a row (V14)."""

import math

import numpy as np

from pbb_cli.data.table.rare_values import FEWEST_UNITS
from pbb_cli.methods.auto.sample import Array, Sample

_POINTS = 1000
_NOISE = 0.5  # of the deviation within a cluster
_STEPS = 16  # of a coordinate, in one unit of a scaled input


def kernel_points(sample: Sample, seed: int) -> Array:
    """Return points that are scattered at random around the means of clusters, each of ten units or more.

    The clusters share no unit, so no row can be solved for.
    """
    starts = np.flatnonzero(np.diff(sample.units, prepend=-1))
    vectors, generator = sample.vectors[starts].astype(np.float64), np.random.default_rng(seed)
    clusters = _clusters(vectors, np.arange(len(vectors)), generator) if len(vectors) >= FEWEST_UNITS else []
    means = np.array([vectors[cluster].mean(0) for cluster in clusters] or [np.zeros(sample.width)])
    spread = np.sqrt(
        np.mean([vectors[cluster].var(0) for cluster in clusters] or [np.ones(sample.width)], axis=0)
    )
    points = means.repeat(min(FEWEST_UNITS, math.ceil(_POINTS / len(means))), axis=0)
    points += _NOISE * spread * generator.normal(size=points.shape)
    return (np.round(points * _STEPS) / _STEPS).astype(np.float32)


def _clusters(vectors: Array, members: Array, generator: np.random.Generator) -> list[Array]:
    """Halves the members along their widest direction, until the halves would be too small."""
    if len(members) < 2 * FEWEST_UNITS:
        return [members]
    centred = vectors[members] - vectors[members].mean(0)
    places = generator.normal(size=len(members))
    for _ in range(4):  # of the power method
        places = centred @ (places @ centred)
        places /= np.abs(places).max() or 1
    order, cut = members[np.argsort(places, kind="stable")], len(members) // (2 * FEWEST_UNITS) * FEWEST_UNITS
    return _clusters(vectors, order[:cut], generator) + _clusters(vectors, order[cut:], generator)
