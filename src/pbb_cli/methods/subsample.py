"""Thiemann, Igel, Wintenberger and Seldin (2017): a weighted draw among hypotheses trained on r examples each.

A hypothesis is measured on the n − r examples that it was not trained on, and the prior over them is uniform. Each is
a least-squares SVM, which has a closed form. So only its r examples are stored, and it can hold nothing else (V3).
"""

import math
from typing import final

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pbb_cli.bounds.certificate import total_delta
from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES, KlBound, confidence_cost
from pbb_cli.certify.claims import Claim, Evidence, Function, Mixture, simple_claim
from pbb_cli.certify.measure import risks_of_members
from pbb_cli.data.examples import BoundSet, Examples, PriorSet
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.losses import ERROR_CHANCE, ZERO_ONE
from pbb_cli.methods.shared.vectors import Scaling, VectorMethod, VectorModel, VectorPrior, kl_from_uniform
from pbb_cli.runtime.randomness import Stream
from pbb_cli.settings.methods import SubsampleConfig
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact

MAX_VALUES = 50_000_000
_WIDTHS = (0.5, 1.0, 2.0, 4.0)  # of the RBF kernel, times √features. Each hypothesis gets one at random.
_RIDGE = 0.1
_ALTERNATIONS = 50
# By default a large batch gets a faster formula for distances, which loses the digits of large values (V5).
_BY_DIFFERENCES = "donot_use_mm_for_euclid_dist"


def _hypothesis(points: Tensor, labels: Tensor, width: float, classes: int) -> Function:
    """Return a function whose output is 1 for the class that the hypothesis names, and 0 for the others."""

    def kernel(vectors: Tensor) -> Tensor:
        distances = torch.cdist(vectors.double(), points.double(), compute_mode=_BY_DIFFERENCES).square()
        return 1 + (-distances / (2 * width**2 * points.shape[1])).exp()  # the 1 serves as a bias

    targets = 2 * (labels[:, None] == torch.arange(classes)).double() - 1
    coefficients = torch.linalg.solve(kernel(points) + _RIDGE * torch.eye(len(points)), targets)

    def name_a_class(vectors: Tensor) -> Tensor:
        # The rounding makes a tie fall the same way in every batch.
        scores = (kernel(vectors) @ coefficients).round(decimals=8)
        return one_hot(scores.argmax(1), classes).double()

    return name_a_class


def _hypotheses(points: Tensor, labels: Tensor, widths: Tensor, classes: int) -> list[Function]:
    parts = zip(points, labels, widths.tolist(), strict=True)
    return [_hypothesis(own_points, own_labels, width, classes) for own_points, own_labels, width in parts]


def _subsamples(
    settings: SubsampleConfig, seed: int, bound_set: BoundSet, scaling: Scaling
) -> tuple[Tensor, Tensor]:
    """Return the units of each hypothesis, and a row from each of those units. The seed alone picks both."""
    stream, n, features = Stream(seed, "subsamples"), bound_set.n, math.prod(scaling.input.output_shape)
    size = settings.size or max(1, min(features + 1, n // 2, n - MIN_EXAMPLES))
    if n - size < MIN_EXAMPLES:
        raise InputError(
            f"Training on {size} of the bound set's {n} leaves fewer than the {MIN_EXAMPLES} that the bound needs. "
            "Use more data, or a lower method.size."
        )
    if settings.hypotheses * size * max(size, features) > MAX_VALUES:
        raise InputError(
            f"method=subsample would exceed its limit of {MAX_VALUES:,} values. Lower method.size or method.hypotheses."
        )
    units = torch.stack([stream.permutation(n)[:size].clone() for _ in range(settings.hypotheses)])
    numbers = torch.arange(len(bound_set))
    numbered = Examples(numbers, numbers, None if bound_set.groups is None else bound_set.groups.cpu())
    return units, numbered.one_from_each(units.flatten(), stream).inputs.view(units.shape)


def _as_stored(bound_set: BoundSet, rows: Tensor) -> dict[str, Tensor]:
    """Return the raw examples. Unlike scaled ones, they are the same on every processor, and can be checked exactly."""
    return {
        "posterior.inputs": bound_set.inputs.cpu()[rows],
        "posterior.labels": bound_set.labels.cpu()[rows],
    }


def minimise_lambda_bound(risks: Tensor, *, n: int, delta: float) -> Tensor:
    """Return the posterior's log-weights. Each step takes the best λ for the weights, then the best weights for λ."""
    log_weights = torch.zeros_like(risks).log_softmax(0)
    for _ in range(_ALTERNATIONS):
        nats = kl_from_uniform(log_weights) + confidence_cost(n=n, delta=delta)
        trade_off = 2 / (math.sqrt(2 * n * float(log_weights.exp() @ risks) / nats + 1) + 1)
        log_weights = (-trade_off * n * risks).log_softmax(0)
    return log_weights


@final
class Aggregate(VectorModel):
    settings: SubsampleConfig
    names = {"architecture": "least-squares svm", "prior": "uniform", "objective": "lambda"}

    def __init__(self, context: RunContext, tensors: dict[str, Tensor]) -> None:
        super().__init__(context, tensors)
        points = torch.stack([self.scaling(inputs) for inputs in tensors["posterior.inputs"]])
        classes = len(context.schema.classes)
        self._members = _hypotheses(points, tensors["posterior.labels"], tensors["fixed.widths"], classes)
        self._log_weights = tensors["posterior.logits"].double().log_softmax(0)
        if self._log_weights.shape != (len(self._members),):
            raise ValueError
        count, size = tensors["posterior.labels"].shape
        self.remarks = (
            f"It weighs {count:,} hypotheses, each trained on {size:,} examples of the bound set, which n leaves out. "
            "Their weighted vote errs at most twice as often as the certificate.",
        )

    def chances(self, vectors: Tensor) -> Tensor:
        pairs = zip(self._log_weights.exp(), self._members, strict=True)
        return sum((weight * member(vectors) for weight, member in pairs), torch.zeros(()))

    def chances_to_draw_from(self, vectors: Tensor, stream: Stream) -> Tensor:
        """Return the answer of one hypothesis for each row, drawn by the weights, so that the others need not run."""
        edges = self._log_weights.exp().cumsum(0)[:-1]
        drawn = torch.searchsorted(edges, stream.uniform(len(vectors)), right=True)
        answers = torch.empty(len(vectors), len(self.context.schema.classes), dtype=torch.float64)
        for hypothesis in drawn.unique().tolist():
            for rows in torch.where(drawn == hypothesis)[0].split(self.rows_at_once):
                answers[rows] = self._members[hypothesis](vectors[rows])
        return answers

    def kl(self) -> float:
        return kl_from_uniform(self._log_weights)

    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        units, rows = _subsamples(self.settings, self.context.config.seed, bound_set, self.scaling)
        try:
            for name, due in _as_stored(bound_set, rows).items():
                torch.testing.assert_close(self.tensors[name], due, rtol=0, atol=0, equal_nan=True)
        except AssertionError:
            raise InputError(
                "The stored hypotheses are not made of this bound set. Train the run again."
            ) from None
        scaled, weights = self.scaling.of(bound_set), self._log_weights.exp()
        mixture = Mixture(self._members, weights, units, examples=scaled, losses=[ERROR_CHANCE])
        return [simple_claim(ZERO_ONE, Evidence(mixture, self.kl()), KlBound())]


@final
class Subsample(VectorMethod):
    settings: SubsampleConfig
    model = Aggregate

    def learn_prior(self, prior_set: PriorSet) -> Artifact:
        picks = Stream(self.context.config.seed, "widths").integers(len(_WIDTHS), self.settings.hypotheses)
        return Artifact({"fixed.widths": torch.tensor(_WIDTHS)[picks]})

    def learn(self, prior: VectorPrior, bound_set: BoundSet) -> Artifact:
        units, rows = _subsamples(self.settings, self.context.config.seed, bound_set, prior.scaling)
        (count, size), certify = units.shape, self.context.config.certify
        widths, classes = prior.learnt.tensors["fixed.widths"], len(self.context.schema.classes)
        members = _hypotheses(bound_set.inputs[rows], bound_set.labels[rows], widths, classes)
        even = Mixture(members, torch.full((count,), 1 / count), units, examples=bound_set)
        risks, delta = risks_of_members(even, ERROR_CHANCE), total_delta(certify.delta, certify.delta_mc)
        return Artifact({"posterior.logits": minimise_lambda_bound(risks, n=bound_set.n - size, delta=delta)})

    def fit(self, prior: VectorPrior, split: Split) -> Artifact:
        _, rows = _subsamples(self.settings, self.context.config.seed, split.bound_set, prior.scaling)
        return Artifact(super().fit(prior, split).tensors | _as_stored(split.bound_set, rows))


build = Subsample
