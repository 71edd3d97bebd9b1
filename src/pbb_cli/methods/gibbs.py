"""Exponential weights over decision stumps. The posterior, its risk and its KL are all exact.

A stump compares one feature with one threshold, and names a class for each side. The prior is uniform.
"""

from typing import final

import torch
from torch import Tensor

from pbb_cli.bounds.pac_bayes import kl_bound
from pbb_cli.data.examples import BoundSet, Examples, PriorSet
from pbb_cli.data.schema import UNLISTED
from pbb_cli.errors import InputError
from pbb_cli.methods.shared.vectors import (
    VALUES_AT_ONCE,
    VectorMethod,
    VectorModel,
    VectorPrior,
    kl_from_uniform,
)
from pbb_cli.settings.methods import GibbsConfig
from pbb_cli.store.context import RunContext
from pbb_cli.store.weights_file import Artifact

MAX_STUMPS = 20_000_000


def _above(vectors: Tensor, thresholds: Tensor) -> Tensor:
    """Return whether each feature is above each of its thresholds, as examples × (features · thresholds)."""
    return (vectors[:, :, None] > thresholds).flatten(1).double()


def _risks(examples: Examples, thresholds: Tensor, classes: int) -> Tensor:
    """Return every stump's empirical risk, as (features · thresholds) × the class below × the class above."""
    shares = examples.row_weights() * (examples.labels != UNLISTED) / examples.n
    by_class = torch.nn.functional.one_hot(examples.labels.clamp_min(0), classes) * shares[:, None]
    step = max(1, VALUES_AT_ONCE // thresholds.numel())
    above = torch.zeros(thresholds.numel(), classes, dtype=torch.float64)
    for vectors, weights in zip(examples.inputs.split(step), by_class.split(step), strict=True):
        above += _above(vectors, thresholds).T @ weights
    return (1 - (by_class.sum(0) - above)[:, :, None] - above[:, None, :]).clamp(0, 1)


def _normalised(logits: Tensor) -> Tensor:
    return logits.double().flatten().log_softmax(0).view(logits.shape)


@final
class Stumps(VectorModel):
    names = {"architecture": "stumps", "prior": "uniform", "objective": "gibbs"}

    def __init__(self, context: RunContext, tensors: dict[str, Tensor]) -> None:
        super().__init__(context, tensors)
        self._thresholds, gamma = tensors["fixed.thresholds"], float(tensors["posterior.gamma"])
        self._log_weights, classes = _normalised(tensors["posterior.logits"]), len(context.schema.classes)
        if self._log_weights.shape != (self._thresholds.numel(), classes, classes):
            raise ValueError
        self.rows_at_once = max(1, VALUES_AT_ONCE // self._thresholds.numel())
        self._below, self._over = self._log_weights.exp().sum(2), self._log_weights.exp().sum(1)
        count = self._log_weights.numel()
        self.remarks = (f"It weighs {count:,} stumps by exp(−{gamma:.4g} × empirical risk).",)

    def chances(self, vectors: Tensor) -> Tensor:
        above = _above(vectors, self._thresholds)
        return (1 - above) @ self._below + above @ self._over

    def kl(self) -> float:
        return kl_from_uniform(self._log_weights)


@final
class Gibbs(VectorMethod):
    settings: GibbsConfig
    model = Stumps

    def learn_prior(self, prior_set: PriorSet) -> Artifact:
        count, features = self.settings.thresholds, prior_set.inputs.shape[1]
        if features * count * len(self.context.schema.classes) ** 2 > MAX_STUMPS:
            raise InputError(
                f"method=gibbs would exceed the limit of {MAX_STUMPS:,} stumps. Lower method.thresholds."
            )
        levels = (torch.arange(count) + 1) / (count + 1)
        thresholds = torch.special.ndtri(levels).expand(features, -1)  # scaled features are about standard
        if len(prior_set):
            ordered = prior_set.inputs[:10_000].sort(0).values
            thresholds = ordered[(levels * len(ordered)).long()].T
        return Artifact({"fixed.thresholds": thresholds})

    def learn(self, prior: VectorPrior, bound_set: BoundSet) -> Artifact:
        config, n = self.context.config, bound_set.n
        risks = _risks(bound_set, prior.learnt.tensors["fixed.thresholds"], len(self.context.schema.classes))

        def bound(gamma: float) -> float:
            log_weights = _normalised(-gamma * risks)
            risk, kl = min(1.0, float((log_weights.exp() * risks).sum())), kl_from_uniform(log_weights)
            return kl_bound(empirical_risk=risk, kl_divergence=kl, n=n, delta=config.certify.delta)

        # The bound holds for all posteriors at once, so the choice of γ needs no union bound.
        candidates = (n * 2 ** (step / 3) for step in range(-30, 13))
        gamma = self.settings.inverse_temperature or min(candidates, key=bound)
        return Artifact({"posterior.logits": -gamma * risks, "posterior.gamma": torch.tensor(float(gamma))})


build = Gibbs
