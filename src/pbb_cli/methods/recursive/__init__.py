"""Recursive PAC-Bayes: the bound set is cut into chunks, and each posterior is the next one's prior."""

import math
from itertools import pairwise
from typing import final

from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES
from pbb_cli.bounds.recursive import RecursiveBound, chunk_starts, shares_of_delta, stage_weight
from pbb_cli.certify.claims import Claim, Evidence, Sampled
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.losses import LOSSES, ZERO_ONE
from pbb_cli.methods.base import Exported, Fitted, FixedNetwork
from pbb_cli.methods.recursive.pair import EXCESS_INDICATORS, PredictorPair
from pbb_cli.methods.shared.stochastic import NetworkMethod, StochasticNetwork
from pbb_cli.networks.posterior import Fit, fit_posterior, make_objective
from pbb_cli.networks.stochastic.predictor import StochasticPredictor
from pbb_cli.networks.stochastic.prefix import FrozenPrefix
from pbb_cli.networks.stochastic.scale_grid import PER_TENSOR
from pbb_cli.networks.stochastic.weights import WeightDistribution, kl_divergence
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.methods import RecursiveConfig
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact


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
        config = self.context.config
        stages = self.settings.stages
        bound_set = prefix.features(split.bound_set)
        delta = config.certify.delta * min(shares_of_delta(stages))
        chain, history = [prior], []
        for stage, (start, end) in enumerate(pairwise([*chunk_starts(bound_set.n, stages), bound_set.n]), 1):
            # The final bound counts a stage's KL with a weight below 1, while what the stage learns is kept.
            weight = stage_weight(stage, stages, self.settings.gamma)
            objective = make_objective(config, n=bound_set.n - start, delta=delta, kl_weight=weight)
            grid = PER_TENSOR if config.prior.scale_grid and stage == 1 else None
            seen = bound_set.units(0, end)  # the chunks up to its own, and nothing later (V2)
            fit = fit_posterior(
                self.context, prefix.tail, chain.pop(), seen, objective, grid=grid, stage=f"posterior{stage}"
            )
            chain += fit.chain
            history += fit.history
        return Fit(chain, history)

    def load(self, stored: Artifact) -> Fitted:
        return Chain(self, self.open(stored, stages=self.settings.stages), stored.header)


@final
class Chain(StochasticNetwork):
    method: Recursive

    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        config, settings = self.context.config, self.method.settings
        examples, evidence = self.prefix.features(bound_set), []
        starts = chunk_starts(examples.n, settings.stages)
        for stage, (start, (previous, current)) in enumerate(
            zip(starts, pairwise(self.model.chain), strict=True), 1
        ):
            unseen, kl, name = examples.units(start), kl_divergence(current, previous), f"certify{stage}"
            sampler = StochasticPredictor(self.prefix.tail, current)
            # The draws are spent where they count.
            draws = max(
                1, math.ceil(config.certify.draws * stage_weight(stage, settings.stages, settings.gamma))
            )
            if stage == 1:  # only its prior can come from a grid
                alone = Sampled(sampler, draws, examples=unseen, losses=LOSSES, name=name)
                evidence.append(Evidence(alone, kl, self.header.log_union))
            else:
                pair = PredictorPair(sampler, StochasticPredictor(self.prefix.tail, previous))
                together = Sampled(pair, draws, examples=unseen, losses=EXCESS_INDICATORS, name=name)
                evidence += [Evidence(together, kl, quantity=each.name) for each in EXCESS_INDICATORS]
        claim = Claim(
            key=ZERO_ONE.name, loss=ZERO_ONE, evidence=tuple(evidence), bound=RecursiveBound(settings.gamma)
        )
        return [claim, *self.holdout_claims(examples)]

    def fixed_network(self, which: Exported, bound_set: BoundSet, stream: Stream) -> FixedNetwork:
        """A draw is certified on the last chunk, with the last stage but one as its prior."""
        if which == "prior":
            return super().fixed_network(which, bound_set, stream)
        last_start = chunk_starts(bound_set.n, self.method.settings.stages)[-1]
        return self.single_draw(self.model.between[-1], bound_set.units(last_start), 0.0, stream)


build = Recursive
