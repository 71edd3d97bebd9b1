import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import optimize, special, stats
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from support import TINY, assert_fails, assert_refused, blobs, rewrite_weights, save_arrays, stored_tensors

from pbb_cli import api
from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.methods.subsample import minimise_lambda_bound

UNSCALED = ["method=subsample", "dataset.mean=0", "dataset.std=1"]


def test_the_certificate_is_recomputed_with_another_solver(train):
    x, y = blobs(120)
    result = train(
        *save_arrays(Path("a.npz"), x, y), *UNSCALED, "dataset.classes=[0,1,2]", "method.hypotheses=30"
    )
    stored = {name: tensor.double().numpy() for name, tensor in stored_tensors(result).items()}
    risks = []
    for points, labels, width in zip(
        stored["posterior.inputs"], stored["posterior.labels"], stored["fixed.widths"], strict=True
    ):
        is_own = (x[:, None] == points).all(2).any(1)
        assert is_own.sum() == 7  # one more than the features
        kernel = 1 + rbf_kernel(np.r_[points, x[~is_own]], points, gamma=1 / (2 * width**2 * 6))
        machine = KernelRidge(alpha=0.1, kernel="precomputed").fit(
            kernel[:7], 2.0 * (labels[:, None] == range(3)) - 1
        )
        risks.append(np.mean(machine.predict(kernel[7:]).argmax(1) != y[~is_own]))
    weights = special.softmax(stored["posterior.logits"])
    risk, kl = weights @ risks, stats.entropy(weights, np.full(30, 1 / 30))

    entry = result["certificate"]["zero_one"]
    (term,) = entry["terms"]
    assert (term["n"], term["monte_carlo"]) == (113, None)
    assert (term["empirical"], term["kl"]) == pytest.approx((risk, kl)) and kl > 0.1
    assert entry["value"] == pytest.approx(
        kl_inverse(risk, (kl + math.log(2 * math.sqrt(113) / 0.035)) / 113)
    )


def test_alternating_reaches_the_minimum_of_the_lambda_bound():
    risks, n = np.random.default_rng(0).uniform(0.1, 0.5, 40), 300

    def bound(weights, trade_off):
        nats = stats.entropy(weights, np.full(40, 1 / 40)) + math.log(2 * math.sqrt(n) / 0.05)
        return (weights @ risks + nats / (trade_off * n)) / (1 - trade_off / 2)

    def least(weights_for):
        return optimize.minimize_scalar(
            lambda value: bound(weights_for(value), value), bounds=(0.01, 1.99)
        ).fun

    found = minimise_lambda_bound(torch.from_numpy(risks), n=n, delta=0.05).exp().numpy()
    assert least(lambda _: found) == pytest.approx(
        least(lambda value: special.softmax(-value * n * risks)), abs=1e-8
    )


@pytest.mark.parametrize(("count", "size", "features", "noise"), [(150, 4, 1, 0.2), (40, 30, 12, 0.5)])
def test_the_certificate_covers_a_known_risk(count, size, features, noise):
    """Inputs are corners of a cube, so the stochastic predictor's risk is a finite sum.

    In the second case each hypothesis fits most of the data by heart, and counting those examples would not cover.
    """
    corners = (np.arange(2**features)[:, None] >> np.arange(features) & 1).astype(np.float32) * 4
    settings = {
        "method": "subsample",
        "method.size": size,
        "method.hypotheses": 25,
        "dataset.classes": [0, 1],
    }
    settings |= {"dataset.mean": 0, "dataset.std": 1, "certify.delta": 0.09}
    gaps = []
    for seed in range(10):
        generator = np.random.default_rng(seed)
        x = corners[generator.integers(len(corners), size=count)]
        run = api.train_on(x, ((x[:, 0] > 0) ^ (generator.random(count) < noise)).astype(int), settings)
        says_one = run.predict(corners, predictor="mean").probabilities[:, 1]
        chance_of_one = np.where(corners[:, 0] > 0, 1 - noise, noise)
        gaps.append(
            run.certificate - np.mean(says_one * (1 - chance_of_one) + (1 - says_one) * chance_of_one)
        )
    assert min(gaps) > 0 and np.median(gaps) < (0.2 if noise < 0.5 else 0.5)


FORGERIES = {
    "other examples": lambda tensors: tensors["posterior.inputs"][0].copy_(tensors["posterior.inputs"][1]),
    "a nudge": lambda tensors: tensors["posterior.inputs"].mul_(1 + 2e-7),
    "labels that are switched off": lambda tensors: tensors.update(
        {"posterior.labels": tensors["posterior.labels"].double() + 5e-7}
    ),
}


def test_v3_verify_refuses_hypotheses_that_are_not_exactly_those_of_their_examples(pbb, train, data):
    folder = train(*data, "method=subsample", "method.hypotheses=5")["folder"]
    for name, forge in FORGERIES.items():
        rewrite_weights(shutil.copytree(folder, Path(name)), forge)
        assert_fails(pbb("verify", name), "not made of this bound set")


def test_the_default_size_leaves_enough_to_measure_on(train):
    result = train(*save_arrays(Path("a.npz"), *blobs(12)), *UNSCALED, "dataset.classes=[0,1,2]")
    assert result["certificate"]["zero_one"]["terms"][0]["n"] == 8


@pytest.mark.parametrize(
    ("settings", "words"),
    [(["method.size=375"], "fewer than the 8"), (["method.size=300", "method.hypotheses=100000"], "limit")],
)
def test_sizes_that_cannot_work_are_refused(pbb, data, settings, words):
    assert_refused(pbb("train", *TINY, *data, "method=subsample", *settings), words, "method.size")


def test_each_row_gets_a_hypothesis_of_its_own_drawn_by_the_weights(train):
    x, y = blobs(120)
    folder = train(*save_arrays(Path("a.npz"), x, y), *UNSCALED, "method.hypotheses=30")["folder"]
    run = api.load(folder)
    chances = run.predict(x, predictor="mean").probabilities
    rows = np.argsort(chances.max(1))[:2]  # on which the hypotheses disagree most
    drawn = run.predict(np.tile(x[rows], (4000, 1)), seed=0).probabilities.reshape(4000, 2, -1)
    assert chances[rows].max() < 0.9
    np.testing.assert_allclose(drawn.mean(0), chances[rows], atol=0.03)
