"""Trials of known risk for the limits that follow from another predictor's, for perturbed inputs and a private prior.

`scripts/validity_study.py` runs them. The two classes are Gaussian clouds, so a large sample gives any true risk.
"""

import contextlib
import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pbb_cli import api
from pbb_cli.bounds.certificate import Measurement
from pbb_cli.bounds.holdout import HoldoutBound
from pbb_cli.bounds.indirect import DisagreementBound
from pbb_cli.cli.main import main as pbb

_ROWS, _POPULATION = 400, 50_000
_VOTERS = 301  # that stand in for an exact vote
_GUESSES, _EPSILON = 20_000, 0.1


def _examples(count: int, *seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    generator = np.random.default_rng(seed)
    labels, features = generator.integers(2, size=count), generator.normal(size=(count, 3))
    features[:, 0] += 2.5 * labels
    return features.astype(np.float32), labels


def run_fails(seed: int, settings: dict[str, Any], *, other: dict[str, Any] | None = None) -> bool:
    """Return whether a run's limit is below the true risk. With `other`, the limit is for a second run's model."""
    features, labels = _examples(_POPULATION, 0)
    noise = np.random.default_rng(1).normal(size=features.shape).astype(np.float32)
    with tempfile.TemporaryDirectory() as scratch:
        np.save(unlabelled := Path(scratch, "unlabelled.npy"), _examples(_ROWS, 2, seed)[0])
        settings = {"device": "cpu", "seed": seed, **settings}
        if settings.get("certify.predictor") in ("mean", "vote"):
            settings["certify.unlabelled"] = str(unlabelled)
        run = api.train_on(*_examples(_ROWS, 3, seed), settings, folder=Path(scratch, "run"))
        if other:
            second = api.train_on(*_examples(_ROWS, 3, seed), other, folder=Path(scratch, "other"))
            arguments = [f"certify.predictor={second.folder}", f"certify.unlabelled={unlabelled}"]
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                pbb(["certify", str(run.folder), *arguments, f"hydra.run.dir={scratch}/compared"])
            run = api.load(Path(scratch, "compared"))
        is_approximated = settings.get("test.ensemble") == _VOTERS
        inputs = features + settings.get("certify.noise", 0) * noise
        answers = run.predict(inputs, predictor="ensemble" if is_approximated else None, seed=seed).labels
    assert run.certificate is not None
    return bool((np.array(answers, np.int64) != labels).mean() > run.certificate)


def exact_vote_fails(seed: int, settings: dict[str, Any]) -> bool:
    voting = {"certify.predictor": "exact_vote", "test.vote": "majority", "test.ensemble": _VOTERS}
    return run_fails(seed, settings | voting)


def tight_disagreement_fails(seed: int, delta: float, *, limits_both: bool = True) -> bool:
    """The model errs wherever the reference does, and wherever they disagree, so its risk is exactly the sum.

    The control takes the measured disagreement for the true one.
    """
    generator, (risk, disagreement), (n, m) = np.random.default_rng([4, seed]), (0.02, 0.2), (20_000, _ROWS)
    counts = [
        Measurement.of_risk(size, generator.binomial(size, p) / size)
        for size, p in ((n, risk), (m, disagreement))
    ]
    reference, second = DisagreementBound(HoldoutBound(is_binary=True)).parts(counts, delta=delta)
    return reference.value + (second.value if limits_both else counts[1].empirical) < risk + disagreement


def private_prior_fails(seed: int, delta: float, *, bound: str = "private") -> bool:
    """The exponential mechanism picks one of many coin-tossing predictors as both the prior and the posterior.

    The control uses Clopper and Pearson's limit, as if that prior had not seen the examples.
    """
    generator, n = np.random.default_rng([5, seed]), 2000
    errors = generator.binomial(n, 0.5, _GUESSES)
    picked = errors[np.argmax(-_EPSILON * errors / 2 + generator.gumbel(size=_GUESSES))]
    facts = api.Facts(picked / n, n, delta, {"private_kl": 0.0, "epsilon": _EPSILON}, fixed=True)
    return api.compare(facts, [bound]).values[bound] < 0.5
