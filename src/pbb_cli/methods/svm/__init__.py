"""PAC-Bayes bounds for SVMs (Langford and Shawe-Taylor; Ambroladze, Parrado-Hernández and Shawe-Taylor).

The posterior is N(m, I) in the kernel's feature space, with m along the SVM's weight vector. On an example of
length 1 it says +1 with probability Φ(m·φ(x)), so the empirical risk is exact.
"""

import math
from collections.abc import Callable, Mapping
from typing import cast, final

import numpy as np
import torch
from torch import Tensor

from pbb_cli.bounds.certificate import Certificate
from pbb_cli.bounds.pac_bayes import KlBound
from pbb_cli.bounds.stability import StabilityBound
from pbb_cli.certify.claims import Claim, Evidence, Function, simple_claim
from pbb_cli.data.examples import BoundSet, Examples
from pbb_cli.data.split import Split
from pbb_cli.errors import InputError
from pbb_cli.losses import ZERO_ONE
from pbb_cli.methods.base import Description
from pbb_cli.methods.shared.vectors import VectorMethod, VectorModel, VectorPrior, signs_of, two_logits
from pbb_cli.methods.svm import search
from pbb_cli.methods.svm.solver import duality_gap
from pbb_cli.settings.methods import SvmConfig
from pbb_cli.store.context import RunContext
from pbb_cli.store.result import Validation
from pbb_cli.store.weights_file import Artifact

MAX_EXAMPLES = 15_000  # the kernel matrices take 24n² bytes


def _signs(examples: Examples) -> search.Array:
    return signs_of(examples.labels).double().numpy()


@final
class GaussianSvm(VectorModel):
    def __init__(self, context: RunContext, tensors: dict[str, Tensor]) -> None:
        super().__init__(context, tensors)
        self._settings = settings = cast(SvmConfig, context.config.method)
        self._width_index, cost, self._eta_or_noise_index = tensors["prior.choice"].tolist()
        costs, last = search.COSTS, search.ETAS if settings.learns_prior else (0,)
        if settings.bound == "stability":
            costs, last = search.STABLE_COSTS, search.NOISES
        places = zip(
            (self._width_index, cost, self._eta_or_noise_index),
            (search.widths(settings), costs, last),
            strict=True,
        )
        if not all(place in range(len(grid)) for place, grid in places):
            raise ValueError("the choice is outside the grids that are paid for")
        if len(tensors["prior.direction.rows"]) and not settings.learns_prior:
            raise ValueError("a data-free prior has no direction")
        self._cost = costs[cost]

    def claims(self, bound_set: BoundSet, validation: Validation | None) -> list[Claim]:
        """The bound set picked the prior from its grid, so the prior gets no hold-out bound."""
        scaled, price = self.scaling.of(bound_set), search.grid_price(self._settings)
        if self._settings.bound == "stability":  # its prior is not known, only near
            return [
                simple_claim(ZERO_ONE, Evidence(self.evaluation(scaled), 0.0, price), self._stability(scaled))
            ]
        return [simple_claim(ZERO_ONE, Evidence(self.evaluation(scaled), self._kl(), price), KlBound())]

    def _scores(self, role: str, vectors: Tensor, width: int | None = None) -> Tensor:
        """The inner product of a stored vector with each φ(x)."""
        points = self.tensors[f"{role}.points"].double().numpy()
        coefficients = self.tensors[f"{role}.coefficients"].double()
        scores = torch.zeros(len(vectors), dtype=torch.float64)
        width = self._width_index if width is None else width
        for start in range(0, len(vectors) if len(points) else 0, self.rows_at_once):
            rows = vectors[start : start + self.rows_at_once].double().nan_to_num(0, 0, 0).numpy()
            scores[start : start + len(rows)] = (
                torch.from_numpy(search.kernel(self._settings, width, rows, points)) @ coefficients
            )
        return torch.where(vectors.isfinite().all(1), scores, torch.nan)

    def _product(self, first: str, second: str) -> float:
        return float(
            self._scores(first, self.tensors[f"{second}.points"])
            @ self.tensors[f"{second}.coefficients"].double()
        )

    def chances(self, vectors: Tensor) -> Tensor:
        return torch.special.ndtr(two_logits(self._scores("posterior.mean", vectors)))

    def _kl(self) -> float:
        length = math.sqrt(max(0.0, self._product("prior.direction", "prior.direction")))
        along = self._product("posterior.mean", "prior.direction") / length if length else 0.0
        squared = self._product("posterior.mean", "posterior.mean")
        return float(
            search.divergence(
                self._settings, squared_length=squared, along=along, eta=search.ETAS[self._eta_or_noise_index]
            )
        )

    def _stability(self, bound_set: BoundSet) -> StabilityBound:
        """It holds only for the learner's own output, so the stored SVM must be that, or near it."""
        foreign = InputError("The stored SVM is not made of this bound set. Train the run again.")
        beta, sigma = search.noise(self._cost, bound_set.n, self._eta_or_noise_index)
        rows = self.tensors["posterior.mean.rows"].numpy()
        signs = _signs(bound_set)
        alphas = np.zeros(bound_set.n)
        if len(rows) and not (0 <= rows.min() <= rows.max() < bound_set.n and len(set(rows)) == len(rows)):
            raise foreign
        alphas[rows] = sigma * self.tensors["posterior.mean.coefficients"].numpy() * signs[rows]
        if not (0 <= alphas.min() <= alphas.max() <= self._cost * (1 + 1e-12) and signs[rows].all()):
            raise foreign
        if not torch.allclose(
            bound_set.inputs[rows], self.tensors["posterior.mean.points"], rtol=1e-6, atol=1e-6
        ):
            raise foreign
        # The solver is not exact, and the duality gap limits how far it can be from the minimiser.
        margins, listed = sigma * self._scores("posterior.mean", bound_set.inputs).numpy() * signs, signs != 0
        gap = duality_gap(margins[listed], alphas[listed], self._cost)
        # That distance is at most √(2·gap). It is rounded up to a hundredth of σ, so that all processors agree.
        off_by = math.ceil(math.sqrt(2 * gap) / sigma * 100 + 1e-6) / 100 * sigma
        return StabilityBound(beta=beta, sigma=sigma, off_by=off_by)

    def rivals(self) -> Mapping[str, Function]:
        if (choice := self.tensors.get("posterior.rival.choice")) is None:
            return {}
        width, _, _ = choice.tolist()
        return {
            "cross_validated": lambda vectors: two_logits(self._scores("posterior.rival", vectors, width))
        }

    def describe(self, certificates: Mapping[str, Certificate]) -> Description:
        remark = f"The bound chose {self._in_words(self._width_index, self._cost)}."
        if (choice := self.tensors.get("posterior.rival.choice")) is not None:
            width, cost, _ = choice.tolist()
            remark += f" Cross-validation chose {self._in_words(width, search.COSTS[cost])}."
        names = {
            "architecture": f"{self._settings.kernel} svm",
            "prior": "learnt" if self._settings.learns_prior else "data-free",
            "objective": self._settings.bound,
        }
        return Description(
            names, (f"{remark} The SVM itself errs at most twice as often as the certificate.",)
        )

    def _in_words(self, width: int, cost: float) -> str:
        if self._settings.kernel == "linear":
            return f"C = {cost:g}"
        return f"C = {cost:g} and a width of {search.WIDTHS[width]:g}·√features"


@final
class Svm(VectorMethod):
    """Each point of the grid has a prior of its own, which the search makes from the prior set's rows alone."""

    settings: SvmConfig
    model = GaussianSvm

    def check(self, split: Split) -> None:
        settings = self.settings
        self.require_two_classes()
        if len(split.train) > MAX_EXAMPLES:
            raise InputError(
                f"method=svm takes at most {MAX_EXAMPLES:,} examples, and has {len(split.train):,}. Set dataset.limit."
            )
        if settings.bound == "stability" and split.train.groups is not None:
            raise InputError(
                "method.bound=stability needs independent rows. With groups, use method.bound=pac."
            )
        if settings.folds == 1 or settings.folds > split.bound_set.n:
            raise InputError("method.folds must be 0, or from 2 up to the number of examples.")

    def learn(self, prior: VectorPrior, bound_set: BoundSet) -> Artifact:
        settings = self.settings
        parts = [prior.prior_set, bound_set] if settings.learns_prior else [bound_set]
        points = torch.cat([part.inputs for part in parts])
        problem = search.Problem(
            vectors=points.double().numpy(),
            signs=np.concatenate([_signs(part) for part in parts]),
            first=len(points) - len(bound_set),
            shares=bound_set.row_weights().numpy() / bound_set.n,
            n=bound_set.n,
            delta=self.context.config.certify.delta,
        )

        def best(task: str, for_width: Callable[..., search.Candidate]) -> search.Candidate:
            candidates = []
            with self.context.monitor.progress.task(task) as show:
                for width in range(count := len(search.widths(settings))):
                    show(width / count)
                    candidates.append(for_width(settings, problem, width))
            return min(candidates, key=lambda candidate: candidate.value)

        def stored(role: str, coefficients: search.Array) -> dict[str, Tensor]:
            rows = torch.from_numpy(np.flatnonzero(coefficients))
            named = {
                "rows": rows,
                "points": points[rows],
                "coefficients": torch.from_numpy(coefficients)[rows],
            }
            return {f"{role}.{name}": tensor for name, tensor in named.items()}

        found = best("svm", search.best_for_width)
        tensors = stored("prior.direction", found.direction) | stored("posterior.mean", found.mean)
        tensors["prior.choice"] = torch.tensor(found.choice)
        if settings.folds:
            rival = best("cross-validation", search.cross_validated)
            tensors |= stored("posterior.rival", rival.mean) | {
                "posterior.rival.choice": torch.tensor(rival.choice)
            }
        return Artifact(tensors)


build = Svm
