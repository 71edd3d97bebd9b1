"""Methods that work on scaled, flat vectors on the CPU, and whose predictor is known by each class's chance."""

import functools
import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from pbb_cli.bounds.pac_bayes import KlBound
from pbb_cli.certify.checks import Frozen
from pbb_cli.certify.claims import Claim, Drawn, Evaluation, Evidence, Exact, Function, simple_claim
from pbb_cli.certify.measure import risks_of
from pbb_cli.data.examples import BoundSet, Examples, PriorSet, SomeExamples
from pbb_cli.data.scales import measure_scales
from pbb_cli.data.scaling import InputLayer, input_layer
from pbb_cli.data.schema import UNLISTED
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.losses import ERROR_CHANCE, ZERO_ONE, Risks
from pbb_cli.methods.base import Fitted, Learner, Posterior
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.schema import EXACT_VOTE
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact

VALUES_AT_ONCE = 1 << 22  # the size of the largest table that a model should make for a batch
_SURE = 30.0  # the logit of an outcome that has been drawn


class Scaling(nn.Module):
    """Turns raw inputs into flat vectors. Its numbers are measured on the prior set."""

    def __init__(self, layer: InputLayer) -> None:
        super().__init__()
        self.input = layer

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([self.input(rows.cpu()).flatten(1) for rows in inputs.split(8192)])

    def of(self, examples: SomeExamples) -> SomeExamples:
        groups = None if examples.groups is None else examples.groups.cpu()
        return replace(examples, inputs=self(examples.inputs), labels=examples.labels.cpu(), groups=groups)


@dataclass(frozen=True)
class VectorPrior:
    scaling: Scaling
    prior_set: PriorSet  # after scaling
    learnt: Artifact  # what `learn_prior` returned

    @property
    def frozen(self) -> Frozen:
        return Frozen(self.scaling, self.scaling)


class VectorMethod(Learner[VectorPrior]):
    model: ClassVar[type["VectorModel"]]

    def learn_prior(self, prior_set: PriorSet) -> Artifact:
        return Artifact({})

    @abstractmethod
    def learn(self, prior: VectorPrior, bound_set: BoundSet) -> Artifact: ...

    def build_prior(self, prior_set: PriorSet) -> VectorPrior:
        config, schema = self.context.config, self.context.schema
        layer = input_layer(schema)
        layer.use(measure_scales(config, schema, prior_set))
        scaling = Scaling(layer)
        scaled = scaling.of(prior_set)
        return VectorPrior(scaling, scaled, self.learn_prior(scaled))

    def fit(self, prior: VectorPrior, split: Split) -> Artifact:
        learnt = self.learn(prior, prior.scaling.of(split.bound_set))
        return Artifact(learnt.tensors | prior.learnt.tensors, [*prior.learnt.history, *learnt.history])

    def load(self, stored: Artifact) -> Fitted:
        try:
            model = self.model(self.context, stored.tensors)
            model.predictors["mean"](torch.zeros(1, *self.context.schema.input_shape), Stream(0, "fit"))
        except (KeyError, IndexError, RuntimeError, ValueError):
            raise InputError(
                "The stored weights do not fit the run's settings. Train the run again."
            ) from None
        return model


class VectorModel(Posterior):
    """A stochastic predictor, known by each class's chance. Drawing a class is the same as drawing a predictor."""

    settings: Any  # a subclass that reads them declares their type
    is_exact = True  # whether `chances` can be computed, or only estimated
    rows_at_once = 2048

    def __init__(self, context: RunContext, tensors: dict[str, Tensor]) -> None:
        """A subclass raises ValueError unless the tensors are a predictor of the kind that the settings describe."""
        self.context, self.settings, self.tensors = context, context.config.method, tensors
        self.scaling = Scaling(input_layer(context.schema))
        self.scaling.load_state_dict({name: tensors[f"fixed.{name}"] for name in self.scaling.state_dict()})
        self.frozen = Frozen(self.scaling, self._probe)
        self.predictors = {"stochastic": self._draw, "mean": self._vote, "ensemble": self._vote}

    @functools.cached_property
    def deterministic(self) -> Mapping[str, Function]:  # type: ignore[override]
        """Its vote, if that is exact, and so draws nothing."""
        vote = functools.partial(self._vote, stream=Stream(0, "unused"))
        return dict.fromkeys(("mean", "vote", EXACT_VOTE), vote) if self.is_exact else {}

    @abstractmethod
    def chances(self, vectors: Tensor) -> Tensor:
        """Return the chance that the predictor names each class, as examples × classes in float64."""

    @abstractmethod
    def kl(self) -> float:
        """Return the posterior's KL from the prior, from the stored tensors."""

    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        evidence = Evidence(self.evaluation(self.scaling.of(bound_set)), self.kl())
        return [simple_claim(ZERO_ONE, evidence, KlBound())]

    def estimated_chances(self, vectors: Tensor, stream: Stream) -> Tensor:
        """Return an unbiased estimate of the chances, which is independent from one example to the next."""
        return self.chances(vectors)

    def chances_to_draw_from(self, vectors: Tensor, stream: Stream) -> Tensor:
        """Return any unbiased estimate of the chances, however rough, since a class that is drawn by it is exact."""
        return self._all_estimates(vectors, stream)

    def rivals(self) -> Mapping[str, Function]:
        """Return deterministic predictors, from vectors to logits, that are to be tested too."""
        return {}

    def evaluation(self, scaled: BoundSet) -> Evaluation:
        """Return the way in which its error rate on the bound set can be found."""
        if self.is_exact:
            return Exact(self._all_chances, examples=scaled, losses=[ERROR_CHANCE])
        draws = self.context.config.certify.draws
        return Drawn(self._all_estimates, draws, examples=scaled, losses=[ERROR_CHANCE])

    def errors_on(self, examples: BoundSet, predictor: str) -> Evaluation:
        return self.evaluation(self.scaling.of(examples))

    def test(self, examples: Examples, bound_set: BoundSet, stream: Stream) -> dict[str, Risks]:
        examples = self.scaling.of(examples)
        chances = self._mean_chances(examples.inputs, Stream(self.context.config.seed, "test"))
        logits = {"mean": chances} | {name: rival(examples.inputs) for name, rival in self.rivals().items()}
        risks = {name: risks_of(outputs, examples, [ZERO_ONE]) for name, outputs in logits.items()}
        return {"stochastic": risks_of(chances, examples, [ERROR_CHANCE])} | risks

    def _all_chances(self, vectors: Tensor) -> Tensor:
        return torch.cat([self.chances(rows) for rows in vectors.split(self.rows_at_once)])

    def _all_estimates(self, vectors: Tensor, stream: Stream) -> Tensor:
        return torch.cat([self.estimated_chances(rows, stream) for rows in vectors.split(self.rows_at_once)])

    def _mean_chances(self, vectors: Tensor, stream: Stream) -> Tensor:
        draws = 1 if self.is_exact else self.context.config.test.ensemble
        return sum((self._all_estimates(vectors, stream) for _ in range(draws)), torch.zeros(())) / draws

    def _probe(self, inputs: Tensor) -> Tensor:
        return self.chances(self.scaling(inputs)).float() if self.is_exact else self.scaling(inputs)

    def _vote(self, inputs: Tensor, stream: Stream) -> Tensor:
        on_cpu = Stream(stream.host_integer(2**63), "chances")
        return self._mean_chances(self.scaling(inputs), on_cpu).clamp_min(1e-300).log().float()

    def _draw(self, inputs: Tensor, stream: Stream) -> Tensor:
        on_cpu = Stream(stream.host_integer(2**63), "chances")
        chances = self.chances_to_draw_from(self.scaling(inputs), on_cpu)
        drawn = (chances.cumsum(1)[:, :-1] <= on_cpu.uniform(len(chances))[:, None]).sum(1)
        logits = _SURE * nn.functional.one_hot(drawn, chances.shape[1])
        return logits.masked_fill(~chances.isfinite(), torch.nan)


def signs_of(labels: Tensor) -> Tensor:
    """Return −1 for the first of two classes, 1 for the second, and 0 for a label that is not listed."""
    return torch.where(labels == UNLISTED, 0, 2 * labels - 1)


def two_logits(scores: Tensor) -> Tensor:
    """Return the logits of a predictor that names the second class where its score is above zero."""
    return torch.stack([-scores, scores], dim=1)


def kl_from_uniform(log_weights: Tensor) -> float:
    """Return the KL of a distribution over a finite set from the uniform one."""
    divergence = float((log_weights.exp() * log_weights).sum()) + math.log(log_weights.numel())
    return 0.0 if divergence < 0 else divergence  # rounding may take it below zero, and NaN must stay NaN
