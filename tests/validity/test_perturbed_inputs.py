"""`certify.noise` and `certify.perturbation`, on data whose risk under noise is known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from support import assert_refused, customers, flat, read_result, save_arrays, save_table, succeed

from pbb_cli.config.compose import plan
from pbb_cli.loading import load_split
from pbb_cli.runtime.monitor import Progress

CHANGES = """
import numpy as np
import torch

def noise(x, size=1.0):
    return x + size * torch.randn_like(x)

def one_choice_for_a_batch(x):
    return -x if np.random.random() < 0.3 else x

def unseeded(x):
    return x + np.random.default_rng().normal(size=x.shape)

def cropped(x):
    return x[:, 1:]
"""


@pytest.fixture
def apart():
    """The classes lie at ±1, so a threshold near 0 errs Φ(−1/s) of the time under noise of deviation s."""
    generator = np.random.default_rng(0)
    y = generator.integers(2, size=4000)
    x = (2 * y - 1 + 0.01 * generator.normal(size=4000)).astype(np.float32)[:, None]
    Path("changes.py").write_text(CHANGES)
    return [*save_arrays(Path("apart.npz").absolute(), x, y), "dataset.numeric=[1]"]


def empirical(result):
    return result["certificate"]["zero_one"]["terms"][0]["empirical"]


@pytest.mark.parametrize(
    "method",
    [
        ["method=auto", "method.learners=[linear]"],
        ["architecture=linear", "architecture.widths=[]", "prior.lr=0.1"],
    ],
)
def test_noise_is_certified_by_the_run_its_export_and_verify(pbb, train, apart, method):
    result = train(*apart, *method, "certify.noise=1")

    assert empirical(result) == pytest.approx(norm.cdf(-1), abs=0.025)
    assert result["certificate"]["zero_one"]["value"] > norm.cdf(-1)
    exported = json.loads(succeed(pbb, "export", result["folder"], "--json").out)
    assert (
        exported["claims"]["error"]["at_most"] > norm.cdf(-1) and "deviation 1.0" in exported["perturbation"]
    )
    page = (result["folder"] / "export" / "certificate.html").read_text()
    for text in (result["out"], page, succeed(pbb, "verify", result["folder"], "--full").out):
        assert "perturbed at random" in flat(text) and "is no worst case" in flat(text)


def test_noise_changes_no_weight_and_no_kl(pbb, train, apart):
    clean, noisy = train(*apart), train(*apart, "certify.noise=0.5")

    assert clean["weights_sha256"] == noisy["weights_sha256"] and empirical(noisy) > empirical(clean)
    table = succeed(pbb, "table", clean["folder"], noisy["folder"]).out
    assert "0.5" in table and "is no worst case" in flat(table)
    assert_refused(pbb("table", clean["folder"], noisy["folder"], "--best"), "perturbation")


@pytest.mark.parametrize(
    ("overrides", "risk"),
    [
        (["certify.perturbation=changes.py:noise", "certify.args.size=2"], norm.cdf(-0.5)),
        (["certify.perturbation=changes.py:one_choice_for_a_batch"], 0.3),
    ],
)
def test_a_users_function_changes_each_example_independently(pbb, train, apart, overrides, risk):
    run = train(*apart, "method=auto", "method.learners=[linear]")["folder"]
    succeed(pbb, "certify", run, *overrides, "hydra.run.dir=new")

    assert empirical(read_result(Path("new"))) == pytest.approx(risk, abs=0.03)
    assert_refused(pbb("verify", "new"), "--allow-code")
    succeed(pbb, "verify", "new", "--allow-code")


@pytest.mark.parametrize(
    ("function", "words"), [("unseeded", "cannot be repeated"), ("cropped", "its input's shape")]
)
def test_a_function_that_cannot_be_certified_is_refused(pbb, apart, function, words):
    assert_refused(pbb("train", *apart, f"certify.perturbation=changes.py:{function}"), words)


def changes_by(*overrides):
    config = plan([*overrides, "certify.noise=0.25", "dataset.independent=true"]).jobs[0].config
    split = load_split(config, None, Progress())
    return split.as_certified.train.inputs - split.train.inputs


def test_noise_is_in_units_of_white_and_leaves_categories_alone():
    assert changes_by("dataset=digits").std() == pytest.approx(16 / 4, rel=0.02)

    table = save_table(Path("t.csv"), customers(2000)[["age", "city", "bought"]])
    assert np.nanstd(changes_by(*table), axis=0) == pytest.approx([0.25, 0], rel=0.05)


def test_a_table_with_no_numbers_is_refused(pbb):
    frame = pd.DataFrame({"a": np.random.default_rng(0).choice(list("xyz"), 300), "y": np.arange(300) % 2})
    outcome = pbb("train", *save_table(Path("t.csv"), frame), "dataset.independent=true", "certify.noise=1")
    assert_refused(outcome, "no column of this table is numeric")
