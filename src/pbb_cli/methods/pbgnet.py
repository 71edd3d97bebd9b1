"""PBGNet (Letarte, Germain, Guedj and Laviolette, 2019): sign units with unit-variance Gaussian weights.

With several hidden layers the network is *tree-unrolled*: each path to the output has weights of its own. Its mean
output F lies in [−1, 1], and it says +1 with probability (1 + F)/2. So the linear loss (1 − yF)/2 is the error rate of
the stochastic network. That is what is certified, and training minimises its bound.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import final

import torch
from torch import Tensor

from pbb_cli.certify.claims import Claim, Function, holdout_claim
from pbb_cli.data.examples import BoundSet, Examples, PriorSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.methods.shared.vectors import (
    VALUES_AT_ONCE,
    VectorMethod,
    VectorModel,
    VectorPrior,
    signs_of,
    two_logits,
)
from pbb_cli.networks.posterior import posterior_plan
from pbb_cli.networks.stochastic.network import Matrix
from pbb_cli.networks.training.loop import Trainer, TrainingPlan
from pbb_cli.networks.training.objective import Objective
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.methods import PbgnetConfig
from pbb_cli.settings.schema import Config, ObjectiveConfig
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact

MAX_PATHS = 1_000_000
WIDEST_EXACT = 12


def _mean_sign(weights: Tensor, inputs: Tensor) -> Tensor:
    """Return E sign((W + noise)·x), which is erf(W·x / (√2‖x‖))."""
    return torch.erf(inputs @ weights.T / (math.sqrt(2) * inputs.norm(dim=-1, keepdim=True)))


def exact_output(layers: Sequence[Tensor], inputs: Tensor) -> Tensor:
    """Return F, as a sum over all sign vectors of each hidden layer."""
    means = _mean_sign(layers[0], inputs)
    for weights in layers[1:]:
        chances, signs = torch.ones_like(means[:, :1]), means.new_ones(1, 0)
        for mean in means.T[:, :, None]:  # each unit doubles the sign vectors
            chances = torch.cat([chances * (1 + mean), chances * (1 - mean)], dim=1) / 2
            ones = signs.new_ones(len(signs), 1)
            signs = torch.cat([torch.cat([signs, ones], 1), torch.cat([signs, -ones], 1)])
        means = chances @ _mean_sign(weights, signs)
    return means[:, 0]


def _signs(means: Tensor, stream: Stream) -> Tensor:
    return torch.where(stream.uniform(means.numel()).view(means.shape) < (1 + means) / 2, 1.0, -1.0).to(means)


def tree_output(layers: Sequence[Tensor], inputs: Tensor, stream: Stream) -> Tensor:
    """Return an unbiased estimate of F in [−1, 1], from one draw of the tree for each example."""
    paths = [len(weights) for weights in reversed(layers[1:])]  # from the output down
    means = _mean_sign(layers[0], inputs)
    means = means.view(len(inputs), *[1] * len(paths), -1).expand(-1, *paths, -1)
    for weights in layers[1:]:  # each unit of this layer has a copy of everything below it
        means = torch.erf((_signs(means, stream) * weights).sum(-1) / math.sqrt(2 * weights.shape[1]))
    return means[:, 0]


def sampled_output(layers: Sequence[Tensor], inputs: Tensor, stream: Stream, samples: int) -> Tensor:
    """Return an estimate of F, to train wide layers. Units share their samples, which biases it in a deep network."""
    means = _mean_sign(layers[0], inputs)
    for weights in layers[1:]:
        repeated = means.expand(samples, -1, -1)
        signs = repeated + (_signs(repeated.detach(), stream) - repeated).detach()  # the slope is the mean's
        means = torch.erf(signs @ weights.T / math.sqrt(2 * weights.shape[1])).mean(0)
    return means[:, 0]


def tree_kl(layers: Sequence[Tensor], prior_layers: Sequence[Tensor]) -> Tensor:
    """Return the KL, which is ½ Σ_k (the number of copies of layer k)·‖W_k − W_k⁰‖²."""
    copies = [math.prod(len(above) for above in layers[index + 1 :]) for index in range(len(layers))]
    terms = zip(copies, layers, prior_layers, strict=True)
    kls = [count * (weights - prior).square().sum() / 2 for count, weights, prior in terms]
    return torch.stack(kls).sum()


def _is_exact(settings: PbgnetConfig, widths: Sequence[int]) -> bool:
    return max(widths, default=0) <= WIDEST_EXACT and not settings.sampled


def _with_bias(vectors: Tensor) -> Tensor:
    return torch.nn.functional.pad(vectors, (0, 1), value=1.0)


def _shapes(config: Config, features: int) -> list[tuple[int, int]]:
    return [(rows, columns) for columns, rows in pairwise([features + 1, *config.architecture.widths, 1])]


class _Means:
    """The weights' means, which `Trainer` fits by the objective with `start` as the prior, or else by log-loss."""

    def __init__(self, settings: PbgnetConfig, start: Sequence[Tensor], objective: Objective | None) -> None:
        self._settings, self._start, self._objective = settings, start, objective
        self.layers = [weights.clone().requires_grad_() for weights in start]
        self.tensors = {str(index): weights for index, weights in enumerate(self.layers)}
        self.matrices: list[Matrix] = []

    def begin_epoch(self, stream: Stream, epoch: int) -> None:
        pass

    def set_gradients(self, batch: Examples, stream: Stream) -> Tensor:
        inputs, signs = _with_bias(batch.inputs), signs_of(batch.labels)
        if _is_exact(self._settings, [len(layer) for layer in self.layers[:-1]]):
            output = exact_output(self.layers, inputs)
        else:
            output = sampled_output(self.layers, inputs, stream, self._settings.samples)
        weights, wrong = 1.0 if batch.weights is None else batch.weights, (1 - signs * output) / 2
        risk, kl = (weights * wrong).mean(), tree_kl(self.layers, self._start)
        # The linear loss gives no slope to an example that is surely wrong, so a prior learns faster on its log.
        value = self._objective(risk, kl) if self._objective else -(weights * (1.01 - wrong).log()).mean()
        for layer, gradient in zip(self.layers, torch.autograd.grad(value, self.layers), strict=True):
            layer.grad = gradient
        return torch.stack([value, risk, risk, kl if self._objective else torch.zeros(())]).detach()


@final
class SignNetwork(VectorModel):
    settings: PbgnetConfig
    remarks = ("That is also the mean output's linear loss. The output's sign errs at most twice as often.",)

    def __init__(self, context: RunContext, tensors: dict[str, Tensor]) -> None:
        super().__init__(context, tensors)
        shapes = _shapes(context.config, math.prod(self.scaling.input.output_shape))
        self._prior = [tensors[f"prior.mean.{index}"].double() for index in range(len(shapes))]
        self._posterior = [tensors[f"posterior.mean.{index}"].double() for index in range(len(shapes))]
        if [weights.shape for weights in (*self._prior, *self._posterior)] != 2 * shapes:
            raise ValueError
        widths = context.config.architecture.widths
        self.is_exact = _is_exact(self.settings, widths)
        values_per_row = 2 ** max(widths, default=0) if self.is_exact else math.prod(widths)
        self.rows_at_once = max(1, VALUES_AT_ONCE // max(2048, values_per_row))
        self.names = {
            "architecture": f"pbgnet, {'exact' if self.is_exact else 'sampled'}",
            "objective": "kl",
            "prior": "learnt" if context.config.prior.IS_LEARNT else "random",
        }

    def chances(self, vectors: Tensor) -> Tensor:
        return (1 + two_logits(exact_output(self._posterior, _with_bias(vectors).double()))) / 2

    def estimated_chances(self, vectors: Tensor, stream: Stream) -> Tensor:
        if self.is_exact:
            return self.chances(vectors)
        return (1 + two_logits(tree_output(self._posterior, _with_bias(vectors).double(), stream))) / 2

    def kl(self) -> float:
        return float(tree_kl(self._posterior, self._prior))

    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        claims = super().claims(bound_set, validation)
        if self.context.config.prior.IS_LEARNT:
            claims.append(holdout_claim(self._prior_mean, self.scaling.of(bound_set)))
        return claims

    def _prior_mean(self, vectors: Tensor) -> Tensor:
        values = _with_bias(vectors).double()
        for weights in self._prior:
            values = torch.where(values @ weights.T > 0, 1.0, -1.0).double()
        return two_logits(values[:, 0])

    def rivals(self) -> Mapping[str, Function]:
        return {"prior": self._prior_mean} if self.context.config.prior.IS_LEARNT else {}


@final
class PbgNet(VectorMethod):
    settings: PbgnetConfig
    model = SignNetwork

    def check(self, split: Split) -> None:
        self.require_two_classes()
        if math.prod(self.context.config.architecture.widths) > MAX_PATHS:
            raise InputError(
                f"The product of architecture.widths is over PBGNet's limit of {MAX_PATHS:,}. Lower them."
            )

    def learn_prior(self, prior_set: PriorSet) -> Artifact:
        config, stream = self.context.config, Stream(self.context.config.seed, "initialise")
        shapes = _shapes(config, prior_set.inputs.shape[1])
        start = [stream.normal(math.prod(shape)).view(shape) for shape in shapes]
        plan = TrainingPlan(
            stage="prior",
            epochs=config.prior.planned_epochs if config.prior.IS_LEARNT else 0,
            may_stop_early=config.prior.epochs == "auto",
            batch_size=config.prior.batch_size,
            largest_batch=config.prior.largest_batch,
            schedule=config.prior.schedule,
            optimizer=config.prior.optimizer_config,
            remedy=f"Try a lower prior.lr than {config.prior.lr:g}.",
        )
        return self._train(_Means(self.settings, start, None), prior_set, plan)

    def learn(self, prior: VectorPrior, bound_set: BoundSet) -> Artifact:
        config = self.context.config
        # Catoni's form with ln(2√n/δ), minimised over c too, is the kl bound.
        settings = ObjectiveConfig(name="kl", kl_penalty=config.objective.kl_penalty)
        objective = Objective(settings, n=bound_set.n, delta=config.certify.delta)
        means = _Means(self.settings, list(prior.learnt.tensors.values()), objective)
        return self._train(means, bound_set, posterior_plan(config))

    def _train(self, means: _Means, examples: Examples, plan: TrainingPlan) -> Artifact:
        stream = Stream(self.context.config.seed, plan.stage)
        history = Trainer(means, examples.weighted(None), plan, stream).fit(self.context.monitor)
        tensors = {f"{plan.stage}.mean.{name}": each.detach() for name, each in means.tensors.items()}
        return Artifact(tensors, history)


build = PbgNet
