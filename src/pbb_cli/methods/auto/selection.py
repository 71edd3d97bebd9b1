"""Cross-validates the learners inside the prior set, and blends those that help."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning

from pbb_cli.methods.auto.layers import FLOAT, INDEX, Blend, Member, scores_of
from pbb_cli.methods.auto.learners import LEARNERS, Fit
from pbb_cli.methods.auto.sample import Array, Sample
from pbb_cli.methods.auto.weighing import Weighing, risk_of, weigh

log = logging.getLogger(__name__)

_MOST_VALUES = 5_000_000  # rows × inputs that are cross-validated
_MOST_ROWS = 150_000
_PULL_ALONE, _PULL_TOGETHER = 0.01, 4.0
_SMALLEST_SHARE = 0.08  # a learner with less is left out
_TIE_BREAK = 1e-4  # between the logits of neighbouring classes


@dataclass(frozen=True)
class Candidate:
    """A learner, with its held-out scores at the scale that suits them best."""

    name: str
    fit: Fit
    alone: Weighing


@dataclass(frozen=True)
class Choice:
    sample: Sample  # that was cross-validated
    held_out: Sample  # its rows that were scored, fold after fold
    candidates: Sequence[Candidate]  # one for each learner that was tried
    chosen: Sequence[Candidate]
    together: Weighing  # of the chosen ones' `alone.scores`

    @property
    def shares(self) -> Array:
        return _shares(self.together)

    @property
    def risk(self) -> float:
        return risk_of(self.together.scores, self.held_out)


def _shares(weighing: Weighing) -> Array:
    return weighing.weights / max(weighing.weights.sum(), 1e-12)


def _fitted(fit: Fit, sample: Sample, seed: int) -> Member:
    with warnings.catch_warnings():
        # An unfinished fit is still a predictor, and its held-out scores show how good it is.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        return fit(sample, seed)


def held_out_scores(fit: Fit, sample: Sample, seed: int, *, share: float = 1.0) -> Array:
    """Each fold's scores, from a member that learnt from the first `share` of the other rows."""
    parts = []
    for fold in sample.folds():
        rows, others = np.flatnonzero(fold), np.flatnonzero(~fold)
        training, present = sample.take(others[: round(share * len(others))]).renumbered()
        scores = np.zeros((len(rows), sample.outputs))
        if not training.is_constant:
            own = scores_of(_fitted(fit, training, seed), torch.from_numpy(sample.vectors[rows])).numpy()
            scores[:] = own.min(1, keepdims=True)  # for a class that the other rows lack
            scores[:, present] = own
        parts.append(scores)
    return np.concatenate(parts)


def calibrated(scores: Array, held_out: Sample) -> Weighing:
    return weigh([scores], held_out, pull=_PULL_ALONE)


def blended(learners: Sequence[Weighing], held_out: Sample) -> Weighing:
    return weigh([each.scores for each in learners], held_out, pull=_PULL_TOGETHER)


def choose(sample: Sample, names: Sequence[str], seed: int) -> Choice:
    sample = sample.at_most(int(np.clip(_MOST_VALUES // sample.width, 2000, _MOST_ROWS)))
    held_out = sample.take(np.concatenate([np.flatnonzero(fold) for fold in sample.folds()]))
    candidates = []
    for name in (name for name in LEARNERS if name in names):
        variants = [
            Candidate(name, fit, calibrated(held_out_scores(fit, sample, seed), held_out))
            for fit in LEARNERS[name].variants
        ]
        candidates.append(min(variants, key=lambda variant: variant.alone.misfit))
        log.info("Cross-validated %s on %d rows", LEARNERS[name].title, len(sample))
    chosen = list(candidates)
    while True:
        together = blended([each.alone for each in chosen], held_out)
        if len(chosen) == 1 or _shares(together).min() >= _SMALLEST_SHARE:
            return Choice(sample, held_out, candidates, chosen, together)
        del chosen[together.weights.argmin()]


def train_blend(choice: Choice, sample: Sample, columns: Array, seed: int) -> Blend:
    """Trains the chosen learners again, on the whole sample."""
    members = {each.name: _fitted(each.fit, sample, seed) for each in choice.chosen}
    weights = choice.together.weights * [each.alone.weights[0] for each in choice.chosen]
    bias = choice.together.bias + choice.together.weights @ [each.alone.bias for each in choice.chosen]
    return _blend(members, weights, bias, columns, sample)


def constant_blend(sample: Sample, columns: Array) -> Blend:
    """For a sample with one class or one value, or none."""
    value = sample.targets[0] if len(sample) and not sample.goal.has_classes else 0.0
    return _blend({}, np.zeros(0), np.array([value]), columns, sample)


def _blend(members: dict[str, Member], weights: Array, bias: Array, columns: Array, sample: Sample) -> Blend:
    # Two runtimes may break an exact tie differently, and an export counts that as an error.
    bias = bias - _TIE_BREAK * np.arange(len(bias))
    tensors = {
        "weights": torch.tensor(weights * sample.goal.scale, dtype=FLOAT),
        "bias": torch.tensor(bias * sample.goal.scale, dtype=FLOAT),
        "columns": torch.tensor(columns, dtype=INDEX),
    }
    return Blend(tensors, members, inputs=sample.width)
