"""The prior's scales: by the layers' shapes, from the validation slice (V2), or from a grid (V9)."""

import logging
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pbb_cli.data.examples import Examples
from pbb_cli.losses import ZERO_ONE
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.weights import Family
from pbb_cli.runtime.devices import exact_float32
from pbb_cli.runtime.randomness import Stream

log = logging.getLogger(__name__)

SCALES = tuple(2 ** (step / 2) for step in range(-28, 1))  # from 0.00006 to 1
PER_FAN_IN = 0.3  # of 1/√fan_in, which is the size of the initial weights
CHANGES_PER_ERROR = 0.1
_FEWEST_DRAWS, _MOST_DRAWS, _CHANGES_TO_COUNT = 4, 64, 60


def scales_for(network: Network, sigma: float | str) -> Tensor:
    """Return the scale of each weight. With `fan_in`, a bias gets the scale of its layer's weights."""
    if sigma != "fan_in":
        return torch.tensor(float(sigma), device=network.device).expand(network.size)
    scales = {}
    for name, shape in network.shapes.items():
        weight = getattr(network.layer_of(name), "weight", None)
        matrix = weight.shape if len(shape) < 2 and isinstance(weight, Tensor) else shape
        scales[name] = torch.tensor(PER_FAN_IN / math.sqrt(math.prod(matrix[1:])))
    return network.flatten(scales)


def choose_scale(
    network: Network, family: Family, mean: Tensor, validation_set: Examples, seed: int
) -> float:
    """Return `prior.sigma=auto`: the largest of `SCALES` that changes few enough predictions, found by bisection.

    Noise lets the posterior move for little KL, but it adds errors. It changes predictions near the boundary, which
    were nearly as likely to be wrong as right, so the errors grow with the square of their number. Changing a tenth
    as many predictions as the network gets wrong adds about half a per cent to its errors.
    """
    with exact_float32(network.device):
        logits = network.outputs(mean, validation_set.inputs)
        allowed = CHANGES_PER_ERROR * (int(ZERO_ONE(logits, validation_set.labels).sum()) + 1)
        draws = max(_FEWEST_DRAWS, min(_MOST_DRAWS, math.ceil(_CHANGES_TO_COUNT / allowed)))
        stream = Stream(seed, "scale", network.device)
        start = stream.state()

        def changes(scale: float) -> float:
            stream.restore(start)  # the same noise at every scale, so that the count grows with it
            noisy = (mean + scale * family.noise(stream, len(mean)) for _ in range(draws))
            outputs = (network.outputs(weights, validation_set.inputs) for weights in noisy)
            return sum(int(ZERO_ONE(each, logits.argmax(-1)).sum()) for each in outputs) / draws

        low, high = 0, len(SCALES)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if changes(SCALES[middle]) <= allowed else (low, middle)
    log.info("prior.sigma=auto chose %.3g on %d validation examples", SCALES[low], len(validation_set))
    return SCALES[low]


@dataclass(frozen=True)
class ScaleGrid:
    """Factors exp(step · j) on the prior's scale, for whole j from `lowest` to `highest`.

    A factor may be picked with the bound set in view. Each point of the grid is a prior that was fixed beforehand,
    and a union bound gives it a share of δ. The bound then adds minus the logarithm of that share to the KL (V9).
    """

    step: float
    lowest: int
    highest: int
    per_tensor: bool  # or one factor for the whole network

    def sizes(self, network: Network) -> list[int]:
        """Return how many weights each factor covers."""
        return network.sizes if self.per_tensor else [network.size]

    def union_bound_nats(self, network: Network) -> float:
        """Return the nats that the union bound adds, if every point of the grid has an equal share of δ."""
        return len(self.sizes(network)) * math.log(self.highest - self.lowest + 1)

    def index(self, log_factor: float) -> int:
        return max(self.lowest, min(self.highest, round(log_factor / self.step)))

    def nearest_factors(self, log_factors: Tensor) -> Tensor:
        """Return the nearest factors on the grid. They are computed from the whole numbers j alone."""
        factors = [math.exp(self.step * self.index(value)) for value in log_factors.tolist()]
        return torch.tensor(factors, device=log_factors.device)


PER_TENSOR = ScaleGrid(0.01, -500, 500, per_tensor=True)  # for prior.scale_grid
