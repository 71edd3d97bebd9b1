"""Methods that learn a distribution over a network's weights, and what is claimed of it."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar

from torch import Tensor, nn

from pbb_cli.bounds.certificate import Bound
from pbb_cli.bounds.pac_bayes import CatoniBound, KlBound, SingleDrawBound, best_constant
from pbb_cli.certify.claims import (
    Claim,
    Evaluation,
    Evidence,
    Exact,
    Predictor,
    Sampled,
    for_each_class,
    holdout_claim,
    in_chunks,
    remembering,
    simple_claim,
)
from pbb_cli.certify.decision import NetworkDecider
from pbb_cli.certify.measure import risks_of
from pbb_cli.certify.metrics import Subject, measured_metrics, scoring_of
from pbb_cli.certify.monte_carlo import sample_outputs
from pbb_cli.data.examples import BoundSet, Examples, PriorSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.losses import LOSSES, ZERO_ONE, Risks
from pbb_cli.methods.base import Exportable, Exported, Fitted, FixedNetwork, Learner, Posterior, Scorable
from pbb_cli.networks.build import open_model, signature
from pbb_cli.networks.posterior import Fit
from pbb_cli.networks.prior import NetworkPrior, hold_back, make_prior
from pbb_cli.networks.stochastic.model import Model
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.predictor import (
    StochasticPredictor,
    ensemble_logits,
    majority_logits,
    one_draw_of,
)
from pbb_cli.networks.stochastic.prefix import FrozenPrefix
from pbb_cli.networks.stochastic.prior_scales import GRIDS, scales_for
from pbb_cli.networks.stochastic.vote import vote_of
from pbb_cli.networks.stochastic.weights import WeightDistribution, draw_with_log_ratio, kl_divergence
from pbb_cli.networks.training.calibrate import idle_norms
from pbb_cli.networks.training.estimate import Aim
from pbb_cli.runtime.randomness import Stream
from pbb_cli.store import migrate
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact, WeightsHeader, noise_seed

_EXPECTED_KL = 1.0  # near a learnt prior, a posterior that minimises the certificate has about this KL


class NetworkMethod(Learner[NetworkPrior]):
    names: ClassVar[dict[str, str]] = {}  # the `names` of its predictor

    @abstractmethod
    def learn(self, prior: WeightDistribution, prefix: FrozenPrefix, split: Split) -> Fit:
        """Return the posterior, after training `prefix.tail` on `prefix.features` of the examples."""

    def union_bound_nats(self, network: Network, prior: WeightDistribution) -> float:
        """Return the nats of the union bound over the priors from which the bound set picked this one (V9)."""
        grid = GRIDS[self.context.config.prior.scale_grid]
        return grid.union_bound_nats(network) if grid else 0.0

    def aim(self, prefix: FrozenPrefix, split: Split, *, trains_on_prior_set: bool) -> Aim:
        """Return the certificate that a single posterior is trained for."""
        config = self.context.config
        unused = hold_back(split.prior_set, config)[1] if config.prior.IS_LEARNT else split.prior_set
        return Aim(
            prefix.features(split.bound_set),
            lambda prior: self.union_bound_nats(prefix.tail, prior),
            prefix.features(unused) if unused and not trains_on_prior_set else None,
        )

    def build_prior(self, prior_set: PriorSet) -> NetworkPrior:
        return make_prior(self.context, prior_set)

    def fit(self, prior: NetworkPrior, split: Split) -> Artifact:
        outputs = signature(self.context, prior.network, prior.distribution.mean)
        turns_inputs = self.context.config.train.basis == "principal"
        prefix = FrozenPrefix(prior.network, self.context, even_if_cheap=turns_inputs)
        fit = self.learn(prior.distribution, prefix, split)
        first, *between, posterior = fit.chain
        model = Model(prior.network, first, posterior, tuple(between))
        log_union = self.union_bound_nats(prior.network, first)
        header = WeightsHeader(
            sigma=prior.sigma,
            log_union=log_union,
            signature=outputs,
            remarks=fit.remarks,
            prior_remarks=prior.remarks,
        )
        return Artifact(model.tensors(), [*prior.history, *fit.history], header)

    def load(self, stored: Artifact) -> Fitted:
        return StochasticNetwork(self, self.open(stored), stored)

    def open(self, stored: Artifact, *, stages: int = 1) -> Model:
        model = open_model(self.context, stored)
        log_union = self.union_bound_nats(model.network, model.prior)
        if stored.header.log_union != log_union or len(model.between) != stages - 1:
            raise InputError(
                "The stored weights were trained with another method, prior.scale_grid or prior.choices. "
                "Restore it, or train again."
            )
        return model


class StochasticNetwork(Posterior, Scorable, Exportable):
    def __init__(self, method: NetworkMethod, model: Model, stored: Artifact) -> None:
        header = stored.header
        self.method, self.context, self.model, self.header = method, method.context, model, header
        self.prefix = FrozenPrefix(model.network, self.context)
        self.frozen = one_draw_of(model.network, model.posterior)
        self._decider = NetworkDecider(self.context.schema, self.context.device)
        self.names = method.names
        self.remarks = (*model.network.remarks, *header.prior_remarks, *header.remarks)
        if idle := idle_norms(model.network):
            self.remarks += (
                f"{len(idle)} BatchNorm layer(s) have the statistics 0 and 1, so they normalise nothing.",
            )
        tail, posterior, settings = self.prefix.tail, model.posterior, self.context.config.test
        vote = majority_logits if settings.vote == "majority" else ensemble_logits
        self._on_features: dict[str, Predictor] = {
            "stochastic": lambda features, stream: StochasticPredictor(tail, posterior)(features, stream),
            "mean": lambda features, stream: tail.outputs(posterior.mean, features),
            "ensemble": lambda features, stream: vote(tail, posterior, features, stream, settings.ensemble),
        }
        if self.context.schema.target:  # numbers cannot be voted on
            del self._on_features["ensemble"]
        self.predictors = {name: self._on_inputs(predictor) for name, predictor in self._on_features.items()}
        self.deterministic = {
            "mean": lambda inputs: tail.outputs(posterior.mean, self.prefix.outputs(inputs))
        }
        self._vote: nn.Module | None = None
        if (certify := self.context.config.certify).predictor == "vote":
            # Its noise follows from the stored weights, and is drawn on the CPU, so every machine has the same vote.
            self._vote = vote_of(model.network, posterior, certify.voters, Stream(noise_seed(stored), "vote"))
            self.deterministic = {**self.deterministic, "vote": in_chunks(self._vote)}

    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        """Return a claim for each of `LOSSES`, which share their draws, and for each class if that is asked for."""
        subject, n = self.subject(bound_set, validation), bound_set.n
        evaluation, holdout = replace(subject.evaluation, losses=LOSSES), []
        if self.context.config.prior.IS_LEARNT:  # one pass gives the hold-out bound and guides the draws
            prior_mean = remembering(self._prior_mean, subject.examples.inputs)
            assert isinstance(evaluation, Sampled)
            evaluation = replace(evaluation, at_hand=prior_mean)
            holdout.append(holdout_claim(prior_mean, subject.examples))
        evidence = Evidence(evaluation, subject.kl, subject.log_union)
        claims = [simple_claim(loss, evidence, self._bound(loss.name, n, validation)) for loss in LOSSES]
        if self.context.config.certify.per_class:
            whole = simple_claim(ZERO_ONE, evidence, self._bound(ZERO_ONE.name, n, None))
            claims += for_each_class(whole, self.context.schema.classes)
        return claims + holdout

    def subject(self, examples: BoundSet, validation: Validation | None) -> Subject:
        sampler = StochasticPredictor(self.prefix.tail, self.model.posterior)
        features = self.prefix.features(examples)
        return Subject(
            name="stochastic",
            schema=self.context.schema,
            evaluation=Sampled(sampler, self.context.config.certify.draws, examples=features),
            decider=self._decider,
            bound_for=lambda loss: self._bound(loss, examples.n, validation),
            kl=kl_divergence(self.model.posterior, self.model.prior),
            log_union=self.header.log_union,
        )

    def _bound(self, loss: str, n: int, validation: Validation | None) -> Bound:
        """Return the bound that `certify.bound` names. Catoni's c is set from the validation risk, if there is one."""
        config = self.context.config.certify
        if config.bound == "kl":
            return KlBound()
        if validation is None or loss not in validation.mean:
            return CatoniBound()
        # A small slice with no errors must not promise that there will be none.
        risk = max(validation.mean[loss], 1 / (validation.n + 2))
        nats = _EXPECTED_KL + self.header.log_union
        return CatoniBound([best_constant(expected_risk=risk, expected_kl=nats, n=n, delta=config.delta)])

    def validate(self, prior_set: PriorSet) -> Validation | None:
        _, held_back = hold_back(prior_set, self.context.config)
        if held_back is None:
            return None
        examples = self.prefix.features(held_back)
        stream = Stream(self.header.seed, "validation", self.context.device)
        # The bound set may have picked the scales of `model.prior`, and these figures must be safe to tune on.
        prior, sigma = self.model.prior, self.header.sigma or self.context.config.prior.sigma
        if self.header.log_union:
            prior = replace(prior, scale=scales_for(self.model.network, sigma))
        sampler = StochasticPredictor(self.prefix.tail, prior)
        return Validation(
            n=examples.n,
            mean=self._risks(self._prior_mean(examples.inputs), examples),
            stochastic=self._risks(sample_outputs(sampler, examples.inputs, stream), examples),
            sigma=self.header.sigma or None,
        )

    def test(self, examples: Examples, bound_set: BoundSet, stream: Stream) -> dict[str, Risks]:
        examples = self.prefix.features(examples)
        sampler = StochasticPredictor(self.prefix.tail, self.model.posterior)
        logits = {"stochastic": sample_outputs(sampler, examples.inputs, stream)}
        logits |= {name: self._on_features[name](examples.inputs, stream) for name in ("mean", "ensemble")}
        logits["prior"] = self._prior_mean(examples.inputs)
        return {name: risks_of(outputs, examples) for name, outputs in logits.items()}

    def errors_on(self, examples: BoundSet, predictor: str) -> Evaluation:
        if predictor == "prior":
            return Exact(self._prior_mean, examples=self.prefix.features(examples), losses=[ZERO_ONE])
        return replace(self.subject(examples, None).evaluation, losses=[ZERO_ONE])

    def as_module(self, predictor: str) -> nn.Module:
        if predictor == "vote" and self._vote:
            return self._vote
        return self.model.network.filled_with(self.model.posterior.mean)

    def fixed_network(self, which: Exported, bound_set: BoundSet, stream: Stream) -> FixedNetwork:
        if which == "draw":
            return self.single_draw(self.model.prior, bound_set, self.header.log_union, stream)
        if not self.context.config.prior.IS_LEARNT:
            raise InputError("This run's prior saw no data, so its mean predicts nothing. Export a draw.")
        module = self.model.network.filled_with(self.model.prior.mean)
        evaluation = Exact(module, examples=bound_set)
        subject = Subject(
            name="prior", schema=self.context.schema, evaluation=evaluation, decider=self._decider
        )
        if self.context.config.certifies_error_alone:  # so that the export has the run's own hold-out bound
            subject = replace(subject, bound_for=lambda loss: holdout_claim(module, bound_set).bound)
        return FixedNetwork(module, subject)

    def single_draw(
        self, prior: WeightDistribution, unseen: BoundSet, log_union: float, stream: Stream
    ) -> FixedNetwork:
        """Return one draw from the posterior, to be certified on examples that `prior` has not seen."""
        weights, log_ratio = draw_with_log_ratio(self.model.posterior, prior, stream)
        if not math.isfinite(log_ratio):
            raise InputError("The stored scales are not all positive and finite. Train again.")
        is_supplied = self.context.config.architecture.is_supplied
        assumptions = migrate.assumptions_about_noise(self.header, log_ratio) if is_supplied else []
        module = self.model.network.filled_with(weights)
        subject = Subject(
            name="draw",
            schema=self.context.schema,
            evaluation=Exact(module, examples=unseen),
            decider=self._decider,
            bound_for=lambda loss: SingleDrawBound(log_ratio),
            log_union=log_union,
        )
        return FixedNetwork(module, subject, tuple(assumptions))

    def _risks(self, outputs: Tensor, examples: Examples) -> Risks:
        """Return validation risks. Those of a classifier use no threshold, since the bound set may choose it later."""
        schema = self.context.schema
        if not schema.target:
            return risks_of(outputs, examples)
        scoring = scoring_of(self.context.config, schema)
        return measured_metrics(self._decider(scoring)(outputs), examples, scoring, schema)

    def _on_inputs(self, predictor: Predictor) -> Predictor:
        return lambda inputs, stream: predictor(self.prefix.outputs(inputs), stream)

    def _prior_mean(self, features: Tensor) -> Tensor:
        return self.prefix.tail.outputs(self.model.prior.mean, features)
