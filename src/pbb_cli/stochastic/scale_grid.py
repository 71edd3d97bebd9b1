"""A prior scale for each parameter tensor, picked with the bound set in view, and so paid for (V9).

A tensor's scale is `prior.sigma` times exp(STEP · j), for an integer j within ±REACH. Each combination is a
prior that was fixed beforehand, and a union bound gives each an equal share of δ.
"""

import math

import torch
from torch import Tensor

from pbb_cli.stochastic.network import Network

STEP, REACH = 0.01, 500


def price(network: Network) -> float:
    """The logarithm of the number of priors."""
    return len(network.shapes) * math.log(2 * REACH + 1)


def nearest_factors(log_factors: Tensor) -> Tensor:
    """The grid's factors nearest to exp(`log_factors`). They depend on nothing but the integers."""
    steps = [max(-REACH, min(REACH, round(value / STEP))) for value in log_factors.tolist()]
    return torch.tensor([math.exp(STEP * step) for step in steps], device=log_factors.device)
