"""PBGNet: a binary-activated network whose mean output is trained by minimising the bound.

The linear loss (1 − yF)/2 is the error rate of the stochastic sign network, so that is what is certified.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import cast, final

import torch
from torch import Tensor

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.bounds.pac_bayes import KlBound
from pbb_cli.certify.claims import Claim, Evidence, Function, holdout_claim, simple_claim
from pbb_cli.data.examples import BoundSet, Examples, PriorSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.losses import ZERO_ONE
from pbb_cli.methods.base import Description
from pbb_cli.methods.pbgnet import sign_network
from pbb_cli.methods.shared.vectors import VectorMethod, VectorModel, VectorPrior, signs_of, two_logits
from pbb_cli.networks.posterior import posterior_plan
from pbb_cli.networks.stochastic.network import Matrix
from pbb_cli.networks.training.loop import Trainer, TrainingPlan
from pbb_cli.networks.training.objectives import Objective
from pbb_cli.networks.training.objectives import kl as kl_objective
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.methods import PbgnetConfig
from pbb_cli.settings.schema import Config
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact

MAX_PATHS = 1_000_000
_VALUES_AT_ONCE = 1 << 22


def _is_exact(config: Config) -> bool:
    is_narrow = max(config.architecture.widths, default=0) <= sign_network.WIDEST_EXACT
    return is_narrow and not cast(PbgnetConfig, config.method).sampled


def _with_bias(vectors: Tensor) -> Tensor:
    return torch.nn.functional.pad(vectors, (0, 1), value=1.0)


def _shapes(config: Config, features: int) -> list[tuple[int, int]]:
    return [(rows, columns) for columns, rows in pairwise([features + 1, *config.architecture.widths, 1])]


class _Learner:
    """With an objective it minimises the bound from `start`, and otherwise the log-loss."""

    def __init__(self, config: Config, start: Sequence[Tensor], objective: Objective | None) -> None:
        self._config, self._start, self._objective = config, start, objective
        self.layers = [weights.clone().requires_grad_() for weights in start]
        self.tensors = {str(index): weights for index, weights in enumerate(self.layers)}
        self.matrices: list[Matrix] = []

    def begin_epoch(self, stream: Stream, epoch: int) -> None:
        pass

    def set_gradients(self, batch: Examples, stream: Stream) -> Tensor:
        inputs = _with_bias(batch.inputs)
        signs = signs_of(batch.labels)
        if _is_exact(self._config):
            output = sign_network.exact_output(self.layers, inputs)
        else:
            samples = cast(PbgnetConfig, self._config.method).samples
            output = sign_network.sampled_output(self.layers, inputs, stream, samples)
        weights, wrong = 1.0 if batch.weights is None else batch.weights, (1 - signs * output) / 2
        risk, kl = (weights * wrong).mean(), sign_network.tree_kl(self.layers, self._start)
        # The linear loss gives no slope to an example that is surely wrong, so a prior starts faster on this.
        value = self._objective(risk, kl) if self._objective else -(weights * (1.01 - wrong).log()).mean()
        for layer, gradient in zip(self.layers, torch.autograd.grad(value, self.layers), strict=True):
            layer.grad = gradient
        return torch.stack([value, risk, risk, kl if self._objective else torch.zeros(())]).detach()


@final
class SignNetwork(VectorModel):
    def __init__(self, context: RunContext, tensors: dict[str, Tensor]) -> None:
        super().__init__(context, tensors)
        shapes = _shapes(context.config, math.prod(self.scaling.input.output_shape))
        self._prior = [tensors[f"prior.mean.{index}"].double() for index in range(len(shapes))]
        self._posterior = [tensors[f"posterior.mean.{index}"].double() for index in range(len(shapes))]
        if [weights.shape for weights in (*self._prior, *self._posterior)] != 2 * shapes:
            raise ValueError
        self.is_exact, widths = _is_exact(context.config), context.config.architecture.widths
        values_per_row = 2 ** max(widths, default=0) if self.is_exact else math.prod(widths)
        self.rows_at_once = max(1, _VALUES_AT_ONCE // max(2048, values_per_row))

    def chances(self, vectors: Tensor) -> Tensor:
        return (1 + two_logits(sign_network.exact_output(self._posterior, _with_bias(vectors).double()))) / 2

    def estimated_chances(self, vectors: Tensor, stream: Stream) -> Tensor:
        if self.is_exact:
            return self.chances(vectors)
        return (
            1 + two_logits(sign_network.tree_output(self._posterior, _with_bias(vectors).double(), stream))
        ) / 2

    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        scaled, kl = self.scaling.of(bound_set), float(sign_network.tree_kl(self._posterior, self._prior))
        claims = [simple_claim(ZERO_ONE, Evidence(self.evaluation(scaled), kl), KlBound())]
        if self.context.config.prior.IS_LEARNT:
            claims.append(holdout_claim(self._prior_mean, scaled))
        return claims

    def _prior_mean(self, vectors: Tensor) -> Tensor:
        values = _with_bias(vectors).double()
        for weights in self._prior:
            values = torch.where(values @ weights.T > 0, 1.0, -1.0).double()
        return two_logits(values[:, 0])

    def rivals(self) -> Mapping[str, Function]:
        return {"prior": self._prior_mean} if self.context.config.prior.IS_LEARNT else {}

    def describe(self, certificates: Mapping[str, Certificate]) -> Description:
        names = {
            "architecture": f"pbgnet, {'exact' if self.is_exact else 'sampled'}",
            "objective": "kl",
            "prior": "learnt" if self.context.config.prior.IS_LEARNT else "random",
        }
        remark = "That is also the mean output's linear loss. The output's sign errs at most twice as often."
        return Description(names, (remark,))


@final
class PbgNet(VectorMethod):
    model = SignNetwork

    def check(self, split: Split) -> None:
        self.require_two_classes()
        if math.prod(self.context.config.architecture.widths) > MAX_PATHS:
            raise InputError(
                f"The product of architecture.widths is over PBGNet's limit of {MAX_PATHS:,}. Lower them."
            )

    def learn_prior(self, prior_set: PriorSet) -> Artifact:
        config, stream = self.context.config, Stream(self.context.config.seed, "initialise")
        start = [
            stream.normal(math.prod(shape)).view(shape)
            for shape in _shapes(config, prior_set.inputs.shape[1])
        ]
        plan = TrainingPlan(
            stage="prior",
            epochs=config.prior.epochs if config.prior.IS_LEARNT else 0,
            batch_size=config.prior.batch_size,
            largest_batch=config.prior.largest_batch,
            schedule=config.prior.schedule,
            optimizer=config.prior.optimizer_config,
            remedy=f"Try a lower prior.lr than {config.prior.lr:g}.",
        )
        return self._train(_Learner(config, start, None), prior_set, plan)

    def learn(self, prior: VectorPrior, bound_set: BoundSet) -> Artifact:
        config = self.context.config
        # Catoni's form with ln(2√n/δ), minimised over c too, is the kl bound.
        objective = kl_objective.build(
            n=bound_set.n, kl_penalty=config.objective.kl_penalty, delta=config.certify.delta
        )
        learner = _Learner(config, list(prior.learnt.tensors.values()), objective)
        return self._train(learner, bound_set, posterior_plan(config))

    def _train(self, learner: _Learner, examples: Examples, plan: TrainingPlan) -> Artifact:
        stream = Stream(self.context.config.seed, plan.stage)
        history = Trainer(learner, examples.weighted(None), plan, stream).fit(self.context.monitor)
        return Artifact(
            {f"{plan.stage}.mean.{name}": each.detach() for name, each in learner.tensors.items()}, history
        )


build = PbgNet
