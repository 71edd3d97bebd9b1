"""The prior's scales, if `prior.sigma` is not a number.

`fan_in` follows the layers' shapes. `auto` is chosen on the validation slice of the prior set alone (V2).

Noise lets the posterior move for little KL, but it costs errors. It changes predictions near the boundary,
which were nearly as likely to be wrong as right, so the cost grows with the square of their number. Changing
a tenth as many predictions as the network gets wrong adds about half a per cent to its errors.
"""

import logging
import math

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
    """For each weight. With `fan_in`, a bias gets the scale of its layer's weights."""
    if sigma != "fan_in":
        return torch.tensor(float(sigma), device=network.device).expand(network.size)
    scales = {}
    for name, shape in network.shapes.items():
        weight = getattr(network.module.get_submodule(name.rpartition(".")[0]), "weight", None)
        matrix = weight.shape if len(shape) < 2 and isinstance(weight, Tensor) else shape
        scales[name] = torch.tensor(PER_FAN_IN / math.sqrt(math.prod(matrix[1:])))
    return network.flatten(scales)


def choose_scale(
    network: Network, family: Family, mean: Tensor, validation_set: Examples, seed: int
) -> float:
    """The largest of `SCALES` that changes few enough predictions, found by bisection."""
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
