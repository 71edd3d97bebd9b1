"""Recursive PAC-Bayes: the bound set is cut into chunks, and each posterior is the prior of the next."""

import math
from itertools import pairwise
from typing import final

from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES
from pbb_cli.bounds.recursive import RecursiveBound, chunk_starts, shares_of_delta, stage_weight
from pbb_cli.certify.claims import Claim, Evidence, Sampled, holdout_claim
from pbb_cli.certify.pairs import PredictorPair, loss_of_pair
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.losses import LOSSES, ZERO_ONE
from pbb_cli.methods.base import Exported, Fitted, FixedNetwork
from pbb_cli.methods.shared.stochastic import NetworkMethod, StochasticNetwork
from pbb_cli.networks.posterior import Fit, fit_posterior, make_objective
from pbb_cli.networks.stochastic.predictor import StochasticPredictor
from pbb_cli.networks.stochastic.prefix import FrozenPrefix
from pbb_cli.networks.stochastic.prior_scales import GRIDS
from pbb_cli.networks.stochastic.weights import WeightDistribution, kl_divergence
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.methods import RecursiveConfig
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact

# Whether the excess loss ℓ(h) − γℓ(h′) is at least 0, at least 1 − γ, and 1, for any γ in (0, 1).
EXCESS_INDICATORS = (
    loss_of_pair("not_better", lambda wrong, was_wrong: wrong | ~was_wrong),
    loss_of_pair("wrong", lambda wrong, was_wrong: wrong),
    loss_of_pair("newly_wrong", lambda wrong, was_wrong: wrong & ~was_wrong),
)


@final
class Recursive(NetworkMethod):
    settings: RecursiveConfig

    def check(self, split: Split) -> None:
        n, stages = split.bound_set.n, self.settings.stages
        if n < max(2 * MIN_EXAMPLES, 2 ** (stages - 1)):
            raise InputError(
                f"A bound set of {n} is too small for method.stages={stages}. Use more data or fewer stages."
            )

    def learn(self, prior: WeightDistribution, prefix: FrozenPrefix, split: Split) -> Fit:
        config, stages = self.context.config, self.settings.stages
        bound_set = prefix.features(split.bound_set)
        delta = config.certify.delta * min(shares_of_delta(stages))
        chain, history = [prior], []
        for stage, (start, end) in enumerate(pairwise([*chunk_starts(bound_set.n, stages), bound_set.n]), 1):
            # The final bound counts a stage's KL with a weight below 1, while what the stage learns is kept.
            weight = stage_weight(stage, stages, self.settings.gamma)
            objective = make_objective(config, n=bound_set.n - start, delta=delta, kl_weight=weight)
            grid = GRIDS[config.prior.scale_grid] if stage == 1 else None
            seen = bound_set.units(0, end)  # the chunks up to its own, and nothing later (V2)
            fit = fit_posterior(
                self.context, prefix.tail, chain.pop(), seen, objective, grid=grid, stage=f"posterior{stage}"
            )
            chain += fit.chain
            history += fit.history
        return Fit(chain, history)

    def load(self, stored: Artifact) -> Fitted:
        return Chain(self, self.open(stored, stages=self.settings.stages), stored)


@final
class Chain(StochasticNetwork):
    method: Recursive

    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        config, settings = self.context.config, self.method.settings
        examples, evidence = self.prefix.features(bound_set), []
        starts = chunk_starts(examples.n, settings.stages)
        steps = zip(starts, pairwise(self.model.chain), strict=True)
        for stage, (start, (previous, current)) in enumerate(steps, 1):
            unseen, kl, name = examples.units(start), kl_divergence(current, previous), f"certify{stage}"
            sampler = StochasticPredictor(self.prefix.tail, current)
            weight = stage_weight(stage, settings.stages, settings.gamma)
            draws = max(1, math.ceil(config.certify.draws * weight))  # a stage that counts less gets fewer
            if stage == 1:  # only its prior can come from a grid
                alone = Sampled(sampler, draws, examples=unseen, losses=LOSSES, name=name)
                evidence.append(Evidence(alone, kl, self.header.log_union))
            else:
                pair = PredictorPair(sampler, StochasticPredictor(self.prefix.tail, previous))
                together = Sampled(pair, draws, examples=unseen, losses=EXCESS_INDICATORS, name=name)
                evidence += [Evidence(together, kl, quantity=each.name) for each in EXCESS_INDICATORS]
        claim = Claim(key=ZERO_ONE.name, evidence=tuple(evidence), bound=RecursiveBound(settings.gamma))
        return [claim, holdout_claim(self._prior_mean, examples)] if config.prior.IS_LEARNT else [claim]

    def fixed_network(self, which: Exported, bound_set: BoundSet, stream: Stream) -> FixedNetwork:
        """Return the prior's mean, or a draw that is certified on the last chunk against the stage before it."""
        if which == "prior":
            return super().fixed_network(which, bound_set, stream)
        last_start = chunk_starts(bound_set.n, self.method.settings.stages)[-1]
        return self.single_draw(self.model.between[-1], bound_set.units(last_start), 0.0, stream)


build = Recursive
