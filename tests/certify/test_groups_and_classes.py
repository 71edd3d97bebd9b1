"""In the synthetic sources here a feature names the likelier label, so the least possible risk is known."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from support import (
    METHODS,
    TINY,
    assert_refused,
    certify_config,
    certify_model,
    dense_net,
    save_arrays,
    save_table,
    small_model,
)

from pbb_cli.config.compose import plan
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.schema import UNLISTED
from pbb_cli.loading import load_split
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU, Stream


def patients(count, seed):
    """A quarter contradict their feature, and have one row. The rest have twelve."""
    generator = np.random.default_rng(seed)
    side, contrary = generator.integers(2, size=count), generator.random(count) < 0.25
    frame = pd.DataFrame({"patient": np.arange(count), "x": side * 4.0, "y": side ^ contrary})
    return frame.loc[frame.index.repeat(np.where(contrary, 1, 12))].sample(frac=1, random_state=0)


def test_v1_v4_no_group_is_cut_and_a_limit_counts_groups(tmp_path):
    frame = patients(100, 0).assign(x=lambda rows: rows.patient)
    settings = [
        *save_table(tmp_path / "a.csv", frame),
        "dataset.group=patient",
        "dataset.numeric=[x]",
        "dataset.limit=60",
    ]
    split = load_split(plan(settings).jobs[0].config, CPU, Progress())
    for part in (split.prior_set, split.bound_set):
        ids, sizes = part.inputs[:, 0].unique_consecutive(return_counts=True)
        assert (
            part.n == 30
            and sizes.tolist()
            == part.groups.tolist()
            == frame.patient.value_counts()[ids.long().tolist()].tolist()
        )


@pytest.mark.parametrize("method", METHODS)
def test_v4_v7_each_estimator_finds_the_mean_over_groups(method):
    model = small_model(dense_net(), sigma=1e-6)
    inputs = torch.randn(1, 1, 6, 6, generator=torch.Generator().manual_seed(0)).expand(58, -1, -1, -1)
    labels = model.network.outputs(model.posterior.mean, inputs).argmax(1)
    labels[[0, 1, 2, 3, 8]] = UNLISTED  # four whole groups, and half of another
    examples = BoundSet(inputs, labels, torch.tensor([1] * 8 + [2, 48]))
    config = certify_config(method, 20 if method == "full" else 20_000)
    found = certify_model(replace(model, prior=model.posterior), examples, config)
    (term,) = found["zero_one"].terms
    assert (term.n, term.empirical) == (10, pytest.approx(0.45, abs=0.015))
    holdout = found["holdout"]
    assert (holdout.n, holdout.errors, holdout.bound) == (10, 4.5, "chernoff")
    divergence = 0.45 * math.log(0.45 / holdout.value) + 0.55 * math.log(0.55 / (1 - holdout.value))
    assert divergence == pytest.approx(math.log(1 / 0.035) / 10)


def test_a_class_keeps_its_groups_and_rows_are_picked_evenly_within_them():
    examples = BoundSet(torch.arange(7.0), torch.tensor([0, 1, 0, 1, 1, 0, 0]), torch.tensor([3, 2, 2]))
    zeros = examples.of_class(0)
    assert (zeros.inputs.tolist(), zeros.groups.tolist()) == ([0, 2, 5, 6], [2, 2])
    picked = (
        examples.one_from_each(torch.tensor([0, 2]).repeat(3000), Stream(0, "test")).inputs.long().bincount()
    )
    torch.testing.assert_close(picked / 3000, torch.tensor([1 / 3] * 3 + [0, 0, 0.5, 0.5]), atol=0.03, rtol=0)
    assert examples.weighted(torch.tensor([1.0, 4.0])).weights.tolist() == pytest.approx(
        [x / 6 for x in (2, 8, 2, 12, 12, 3, 3)]
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_grouped_certificate_covers_the_known_risk_that_rows_would_understate(train, tmp_path, seed):
    data = [*save_table(tmp_path / "a.csv", patients(300, seed)), "certify.draws=20000"]
    result = train(*data, "dataset.group=patient", *["method=recursive", "method.stages=2"] * (seed == 5))
    assert 0.25 < result["certificate"]["zero_one"]["value"] < 0.7 and 0.2 < result["holdout"]["value"] < 0.5
    assert (result["data"]["n_bound"], sum(result["data"]["class_counts"])) == (150, pytest.approx(150))
    assert "mean over new groups" in " ".join(result["out"].split())
    if seed == 0:
        by_rows = train(*data, "dataset.independent=true")
        assert (
            by_rows["certificate"]["zero_one"]["value"] < 0.1
            and "although column patient" in by_rows["assumptions"][-1]
        )


def screening(count, seed):
    """A tenth are ill. The test is positive for 60% of them, and for 10% of the others."""
    generator = np.random.default_rng(seed)
    ill = generator.random(count) < 0.1
    return (generator.random(count) < np.where(ill, 0.6, 0.1)) * 4.0, ill.astype(int)


@pytest.mark.parametrize("seed", range(6))
def test_v9_class_certificates_cover_the_known_error_rates_and_share_delta(train, tmp_path, seed):
    settings = [
        *save_arrays(tmp_path / "a.npz", *screening(4000, seed)),
        "certify.per_class=true",
        "certify.draws=50000",
    ]
    result = train(
        *settings, "train.class_weights=balanced", f"certify.bound={'catoni' if seed % 2 else 'kl'}"
    )
    healthy, ill = (result["certificate"][f"zero_one/{name}"] for name in "01")
    assert 0.1 < healthy["value"] < 0.2 and 0.4 < ill["value"] < 0.7  # weighted, it follows the test
    for entry, count in zip((healthy, ill), result["data"]["class_counts"], strict=True):
        (term,) = entry["terms"]
        assert (term["n"], term["delta"], term["monte_carlo"]["delta"]) == (count, 0.0125, 0.005)
    if seed == 0:
        plain = train(*settings)  # it never says "ill"
        assert (
            plain["certificate"]["zero_one"]["value"] < 0.16
            and plain["certificate"]["zero_one/1"]["value"] > 0.95
        )


def test_a_class_with_too_few_examples_gets_no_certificate(pbb, train, data):
    result = train(*data, "certify.per_class=true", "dataset.classes=[0,1,2,3]")
    assert "zero_one/3" not in result["certificate"] and "too few" in result["out"]
    assert result["certificate"]["zero_one/0"]["terms"][0]["delta"] == 0.025 / 4
    assert "with 96.5% confidence" in " ".join(pbb("table", result["folder"]).out.split())
    assert_refused(pbb("train", *TINY, *data, "train.class_weights=[1,2]"), "each of the 3 classes")
