"""The classic learners. Each goes through the same commands, and the same checks for leaks."""

import csv
import io
import itertools
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import optimize, stats
from support import TINY, assert_refused, same_tensors, save_arrays, stored_tensors

from pbb_cli import components
from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.methods import pbgnet, sensitivity
from pbb_cli.methods.svm import duality_gap, solve, union_bound_nats
from pbb_cli.networks.stochastic.network import Matrix
from pbb_cli.runtime.randomness import Stream
from pbb_cli.runtime.seeds import shuffled_rows
from pbb_cli.settings.methods import SvmConfig
from pbb_cli.settings.schema import OptimizerConfig

BAYES = stats.norm.cdf(-1.5)
METHODS = {
    "sensitivity": ["method=sensitivity", "architecture.widths=[]"],
    "dziugaite_roy": [
        "method=dziugaite_roy",
        "architecture.widths=[]",
        "method.sgd_epochs=30",
        "prior.sigma=0.2",
    ],
    "gibbs": ["method=gibbs"],
    "pbgnet": ["method=pbgnet", "architecture.widths=[3,2]", "prior.lr=0.3", "prior.epochs=15"],
    "pbgnet, sampled": ["method=pbgnet", "architecture.widths=[20]", "prior.lr=0.3", "prior.epochs=15"],
    "svm": ["method=svm", "method.folds=2"],
    "linear svm": ["method=svm", "method.kernel=linear", "method.bound=prpac"],
    "tau svm": ["method=svm", "method.bound=tau_prpac"],
    "stable svm": ["method=svm", "method.bound=stability"],
    "sgld": ["optimizer=sgld", "prior.optimizer=sgld", "prior.lr=0.05"],
    "suzuki": ["optimizer=suzuki", "prior.optimizer=suzuki", "prior.lr=0.05"],
}


@pytest.fixture(autouse=True)
def short_sensitivity_search(monkeypatch):
    monkeypatch.setattr(sensitivity, "_DRAWS_FOR_SEARCH", 1000)
    monkeypatch.setattr(sensitivity, "_QUANTILES", [-1.0, 1.0])


def two_classes(count, seed=0):
    generator = np.random.default_rng(seed)
    labels = generator.integers(2, size=count)
    return generator.normal(size=(count, 2)) + 1.5 / 2**0.5 * (2 * labels[:, None] - 1), labels


@pytest.mark.parametrize("name", METHODS)
def test_a_learner_covers_a_known_risk_and_works_with_every_command(pbb, train, tmp_path, name):
    x, y = two_classes(4000, seed=1)
    result = train(*save_arrays(tmp_path / "a.npz", *two_classes(300), test=(x, y)), *METHODS[name])
    entry, folder, error = (
        result["certificate"]["zero_one"],
        result["folder"],
        result["test"]["stochastic"]["zero_one"],
    )
    assert BAYES - 0.01 < error < entry["value"] < 0.5 and entry["confidence"] == 0.965
    np.save("x.npy", x)
    labels = [
        int(row["label"])
        for row in csv.DictReader(io.StringIO(pbb("predict", folder, "x.npy", "--seed=0").out))
    ]
    assert np.mean(labels != y) == pytest.approx(error, abs=0.025)
    verified = pbb("verify", folder, "--full")
    assert verified.status == 0, verified
    assert pbb("table", folder, "--bounds=all").status == pbb("certify", folder).status == 0
    assert f"{math.ceil(entry['value'] * 1e4) / 1e4:.4f}" in pbb("table", folder, "--best").out


@pytest.mark.parametrize("name", METHODS)
def test_v2_v4_random_labels_get_no_certificate_below_chance_and_leave_the_prior_alone(train, tmp_path, name):
    generator = np.random.default_rng(0)
    x, y = generator.normal(size=(120, 40)), generator.integers(2, size=120)
    first = train(*save_arrays(tmp_path / "a.npz", x, y), *METHODS[name])
    assert first["certificate"]["zero_one"]["value"] > 0.5
    rows = shuffled_rows(120, 0, "split")[first["data"]["n_prior"] :]
    x[rows], y[rows] = 2 * x[rows] + 1, 1 - y[rows]
    second = train(*save_arrays(tmp_path / "b.npz", x, y), *METHODS[name])
    assert same_tensors(*(stored_tensors(run, "prior.mean", "fixed.") for run in (first, second)))


def test_a_report_mixes_the_learners(pbb, train):
    runs = [
        train("dataset=synthetic", "dataset.test_limit=100", *METHODS[name])["folder"]
        for name in ("gibbs", "linear svm", "sgld")
    ]
    assert pbb("report", *runs).status == pbb("report", runs[0]).status == 0
    assert (
        "synthetic, stumps, uniform prior" in pbb("table", *runs).out
        and pbb("table", *runs, "--best").status == 0
    )
    assert_refused(pbb("export", runs[0]), "cannot be exported")
    assert_refused(pbb("train", "dataset=digits", "method=svm"), "two classes")


def test_v9_grids_of_prior_scales_are_paid_for(train):
    for method, price in (
        ("dziugaite_roy", lambda j: math.log(math.pi**2 * j**2 / 6)),
        ("sensitivity", lambda _: math.log(32)),
    ):
        result = train("dataset=synthetic", "dataset.test_limit=0", *METHODS[method])
        (scale,) = (
            torch.cat([each.flatten() for each in stored_tensors(result, "prior.scale.").values()])
            .unique()
            .tolist()
        )
        step = -100 * math.log(scale**2 / 0.1) if method == "dziugaite_roy" else 4 * math.log2(scale)
        assert step == pytest.approx(round(step), abs=1e-3)
        assert result["certificate"]["zero_one"]["terms"][0]["log_union"] == pytest.approx(price(round(step)))


def test_the_gibbs_posterior_is_exact(train, tmp_path):
    x, y = two_classes(60)
    data = [
        *save_arrays(tmp_path / "a.npz", x, y),
        "dataset.classes=[0,1]",
        "dataset.mean=0",
        "dataset.std=1",
    ]
    entry = train(*data, "method=gibbs", "method.thresholds=3", "method.inverse_temperature=25")[
        "certificate"
    ]["zero_one"]
    stumps = itertools.product(range(2), stats.norm.ppf([0.25, 0.5, 0.75]), range(2), range(2))
    risks = np.array(
        [np.mean(np.where(x[:, feature] > cut, above, below) != y) for feature, cut, below, above in stumps]
    )
    weights = np.exp(-25 * risks) / np.exp(-25 * risks).sum()
    nats = stats.entropy(weights, np.ones(24)) + math.log(2 * 60**0.5 / 0.035)
    assert entry["value"] == pytest.approx(kl_inverse(weights @ risks, nats / 60), abs=1e-9)


def test_pbgnets_exact_output_is_the_mean_of_tree_unrolled_sign_networks():
    generator, draws = torch.Generator().manual_seed(0), 250_000
    first, second, last = layers = [
        1.5 * torch.randn(shape, generator=generator) for shape in ((3, 4), (2, 3), (1, 2))
    ]
    inputs = torch.randn(5, 4, generator=generator)
    # Each unit of the second layer has a first layer of its own.
    lower = torch.einsum(
        "dcij,nj->dnci", first + torch.randn(draws, 2, 3, 4, generator=generator), inputs
    ).sign()
    middle = (lower * (second + torch.randn(draws, 1, 2, 3, generator=generator))).sum(-1).sign()
    expected = (middle * (last + torch.randn(draws, 1, 2, generator=generator))).sum(-1).sign().mean(0)
    sampled = pbgnet.tree_output(layers, inputs.repeat(draws, 1), Stream(0, "test")).view(draws, 5).mean(0)
    for found in (pbgnet.exact_output(layers, inputs), sampled):
        torch.testing.assert_close(found, expected, atol=0.015, rtol=0)
    assert expected.abs().max() > 0.1
    kl = (2 * first.square().sum() + second.square().sum() + last.square().sum()) / 2
    torch.testing.assert_close(pbgnet.tree_kl(layers, [0 * layer for layer in layers]), kl)


def test_v7_a_sampled_pbgnet_pays_for_its_sampling(train):
    settings = [
        "dataset=synthetic",
        "dataset.size=400",
        "dataset.test_limit=0",
        "method=pbgnet",
        "architecture.widths=[4]",
        "train.epochs=0",
        "prior.epochs=0",
    ]
    exact, sampled = (
        train(*settings, f"method.sampled={flag}", "certify.draws=40000")["certificate"]["zero_one"]["terms"][
            0
        ]
        for flag in ("false", "true")
    )
    assert exact["monte_carlo"] is None and sampled["monte_carlo"]["draws"] == 40_000
    assert (
        sampled["empirical"] == pytest.approx(exact["empirical"], abs=0.005)
        and sampled["empirical_upper"] > exact["empirical"] + 0.003
    )


def test_the_solver_finds_the_svm_without_a_bias():
    x, y = two_classes(40)
    x, signs = x + 1, 2.0 * y - 1  # off centre, so that a bias would help
    (alphas,) = solve(x @ x.T, signs, (0.5,), tolerance=1e-8)
    expected = optimize.minimize(
        lambda w: w @ w / 2 + 0.5 * np.maximum(0, 1 - signs * (x @ w)).sum(),
        [1, 1],
        method="Nelder-Mead",
        tol=1e-10,
    ).x
    np.testing.assert_allclose(alphas * signs @ x, expected, atol=1e-4)
    assert duality_gap(signs * (x @ (alphas * signs @ x)), alphas, 0.5) < 1e-4
    rough = 0.7 * alphas * signs @ x
    assert np.linalg.norm(rough - expected) <= math.sqrt(
        2 * duality_gap(signs * (x @ rough), 0.7 * alphas, 0.5)
    )


@pytest.mark.parametrize(
    ("bound", "grid"), [("pac", 1), ("prpac", 4 * 32), ("eta_prpac", 4 * 32), ("tau_prpac", 4 * 32)]
)
def test_v6_v9_an_svms_kl_and_risk_are_those_of_its_gaussians(train, tmp_path, bound, grid):
    x, y = two_classes(300)
    result = train(
        *save_arrays(tmp_path / "a.npz", x, y),
        "method=svm",
        "method.kernel=linear",
        f"method.bound={bound}",
        "method.tau=7",
    )
    stored = {name: value.double() for name, value in stored_tensors(result).items()}
    mean, direction = (
        stored[f"{role}.coefficients"] @ torch.nn.functional.normalize(stored[f"{role}.points"])
        for role in ("posterior.mean", "prior.direction")
    )
    covariance = torch.eye(2) + 48 * (bound == "tau_prpac") * direction.outer(direction)
    law = torch.distributions.MultivariateNormal
    kl = torch.distributions.kl_divergence(
        law(mean, torch.eye(2).double()), law(4 * stored["prior.choice"][2] * direction, covariance)
    )
    rows = shuffled_rows(300, 0, "split")[result["data"]["n_prior"] :]
    drawn = mean + torch.randn(20_000, 2, generator=torch.Generator().manual_seed(0))
    wrong = (
        ((torch.tensor(x[rows]) - stored["fixed.input.mean"]) / stored["fixed.input.std"]) @ drawn.T > 0
    ) != torch.tensor(y[rows, None] == 1)
    (term,) = result["certificate"]["zero_one"]["terms"]
    assert (term["kl"], term["log_union"]) == pytest.approx((float(kl), math.log(grid)), abs=1e-6)
    assert term["empirical"] == pytest.approx(float(wrong.double().mean()), abs=0.003)
    assert union_bound_nats(SvmConfig(name="svm", bound=bound)) == pytest.approx(math.log(7 * grid))


@pytest.mark.parametrize(("name", "curvatures"), [("sgld", [1, 1]), ("suzuki", [1 + 3, 1 + 3 * 2])])
def test_langevin_steps_settle_at_the_gibbs_distribution_of_a_quadratic(name, curvatures):
    weights = torch.zeros(20_000, requires_grad=True)
    config = OptimizerConfig(name=name, lr=0.01, momentum=0.0, beta=4.0, ridge=3.0, decay=1.0)
    optimizer = components.load("optimizer", name).build([weights], config, [Matrix(0, 2, 10_000)])
    with Stream(0, "test").driving_torch():
        for _ in range(400):
            weights.grad = weights.detach().clone()
            optimizer.step()
    assert weights.view(2, -1).var(1).tolist() == pytest.approx(
        [1 / (4 * each) for each in curvatures], rel=0.08
    )


def test_entropy_sgd_leaves_a_narrow_minimum_for_a_wide_one_where_sgd_stays():
    def final(name):
        weights = torch.zeros(200, requires_grad=True)
        config = OptimizerConfig(name=name, lr=0.002, momentum=0.0, beta=5.0, scope=0.3, inner_steps=50)
        optimizer = components.load("optimizer", name).build([weights], config, [])
        with Stream(0, "test").driving_torch():
            for _ in range(8000):
                loss = (weights - 2).square() / 4 - 1.2 * (-200 * weights.square()).exp().clamp_max(0.3)
                (weights.grad,) = torch.autograd.grad(loss.sum(), weights)
                optimizer.step()
        return weights.detach().median()

    assert final("sgd") < 0.2 and final("entropy_sgd") == pytest.approx(2, abs=0.4)


def test_entropy_sgds_centre_holds_the_weights_until_it_moves_to_their_running_mean():
    weights = torch.zeros(1, requires_grad=True)
    config = OptimizerConfig(name="entropy_sgd", lr=0.5, momentum=0.0, beta=1e30, scope=1.0, inner_steps=2)
    optimizer, path = components.load("optimizer", "entropy_sgd").build([weights], config, []), []
    for _ in range(3):
        weights.grad = torch.tensor([-2.0])
        optimizer.step()
        path.append(weights.item())
    mean = 0.75 * 0.25 * 1 + 0.25 * 1.5
    assert path == pytest.approx([1, mean, mean + 1])


@pytest.mark.parametrize(
    ("key", "body", "words"),
    [
        ("objective", "0.5", "as a tensor"),
        ("objective", "1 / 0", "ZeroDivision"),
        ("certify", "None", "returned None"),
    ],
)
def test_a_broken_function_of_the_users_is_named(pbb, data, key, body, words):
    Path("broken.py").write_text(f"def f(risk, kl, n, delta):\n    return {body}\n")
    assert_refused(pbb("train", *TINY, *data, f"{key}.target=broken.py:f"), words)
