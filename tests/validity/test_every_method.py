"""The validity rules, for each method that is registered. A new one is covered without being listed.

`assess` learns nothing and reads no inputs, so `tests/cli/test_assess.py` has its rules.
"""

import hashlib
import json
import math
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import (
    TINY,
    assert_fails,
    choosing,
    flat,
    read_result,
    same_tensors,
    save_table,
    stored_tensors,
    succeed,
)

from pbb_cli import api, components
from pbb_cli.config.compose import plan
from pbb_cli.methods import sensitivity
from pbb_cli.methods.auto import sample as auto_sample
from pbb_cli.methods.auto import trees
from pbb_cli.networks.training import sampler
from pbb_cli.runtime import randomness
from pbb_cli.runtime.seeds import shuffled_rows
from pbb_cli.settings.keys import ignored_by
from pbb_cli.settings.schema import FixedModelConfig

pytestmark = [
    pytest.mark.usefixtures("any_keys"),
    pytest.mark.parametrize("method", [name for name in components.names("method") if name != "assess"]),
]

GROUPS, ROWS = 40, 8
# A method ignores the keys of the others.
BRIEF = [
    "architecture.widths=[1]",
    "method.epochs=1",
    "method.draws=4",
    "method.stages=2",
    "method.sgd_epochs=2",
]
BRIEF += ["method.hypotheses=20", "dataset.group=unit", "dataset.classes=[0,1]"]


@pytest.fixture(autouse=True)
def small_searches(monkeypatch):
    """No rule depends on how well a method learns."""
    monkeypatch.setattr(sampler, "_SPARE", 1 << 15)
    monkeypatch.setattr(trees, "_FOREST_TREES", 2)
    monkeypatch.setattr(auto_sample, "FOLDS", 2)
    monkeypatch.setattr(sensitivity, "_BISECTIONS", 2)
    monkeypatch.setattr(sensitivity, "_DRAWS_FOR_SEARCH", 200)


@pytest.fixture
def first(train, once, method, tmp_path):
    """The method's run on `sample()`, which is trained once."""
    once(f"every {method}", lambda: train(*settings(method, sample())))
    return read_result(tmp_path / "run0") | {"folder": tmp_path / "run0"}


def sample(seed=0):
    """Groups suit every method: they are tasks to some, and units to the others."""
    x = np.random.default_rng(seed).normal(size=(GROUPS * ROWS, 3)).round(4)
    frame = pd.DataFrame(x, columns=list("abc")).assign(y=(x[:, 0] > 0).astype(int))
    frame.insert(0, "unit", np.arange(len(x)) // ROWS)
    return frame


def settings(method, frame, name="a"):
    return [*choosing(method), *save_table(Path(f"{name}.csv"), frame), *BRIEF]


def test_v1_v2_v3_only_the_posterior_and_what_is_paid_for_depend_on_the_bound_set(train, method, first):
    frame = sample()
    bound_units = shuffled_rows(GROUPS, 0, "split")[first["data"]["n_prior"] :]
    changed = frame.mask(frame.unit.isin(bound_units), sample(1).eval("a = 3 - 2 * a"), axis=0)
    sample(2).head(4 * ROWS).to_csv("test.csv", index=False)
    second = train(*settings(method, changed, "b"), "dataset.test_path=test.csv")

    if isinstance(plan(settings(method, frame)).jobs[0].config.method, FixedModelConfig):
        assert first["certificate"] != second["certificate"]
    else:
        assert not same_tensors(*(stored_tensors(run, "posterior.") for run in (first, second)))
    assert first["validation"] == second["validation"] and first["data"]["form"] == second["data"]["form"]
    terms = [term for entry in first["certificate"].values() for term in entry["terms"]]
    # A recursive stage is the next one's prior, and test_tight_options.py shows that it sees no later chunk.
    free = ("posterior.", "stage", *(["prior."] if any(term["log_union"] for term in terms) else []))
    one, other = (
        {name: tensor for name, tensor in stored_tensors(run).items() if not name.startswith(free)}
        for run in (first, second)
    )
    assert not first["has_bound"] or same_tensors(one, other)


def test_v4_copies_in_a_group_count_once_and_random_labels_are_certified_at_chance(train, method):
    frame = sample().iloc[::ROWS].assign(y=np.random.default_rng(1).integers(2, size=GROUPS))
    memorise = ["optimizer=adam", "optimizer.lr=0.1", "train.epochs=10", "objective.kl_penalty=0"]
    vouching = f"dataset.independent={method in ('meta', 'lifelong')}"  # their bounds count rows too
    result = train(*settings(method, frame.loc[frame.index.repeat(ROWS)]), *memorise, vouching)
    assert bool(result["certificate"]) == (result["has_bound"] and method != "own_kl")
    assert all(value >= 0.5 for value in result["unverified"].values())
    for entry in result["certificate"].values():
        assert entry["terms"][0]["n"] <= result["data"]["n_bound"] == GROUPS - result["data"]["n_prior"]
    assert all(
        entry["value"] >= 0.5 for entry in (result["certificate"].get("zero_one"), result["holdout"]) if entry
    )


def test_v5_to_v12_a_certificate_follows_from_its_file_and_is_stated_with_its_conditions(
    pbb, train, method, monkeypatch
):
    seeds, real = {}, randomness.seed_sequence
    monkeypatch.setattr(
        randomness,
        "seed_sequence",
        lambda seed, name: real(seeds.setdefault(name, []).append(seed) or seed, name),
    )
    frame = sample()
    unlabelled = frame.iloc[:3].assign(y=None)
    result = train(
        *settings(method, pd.concat([frame.astype({"y": object}), unlabelled])), "certify.delta=0.03"
    )
    folder, out = result["folder"], flat(result["out"])
    assert result["data"]["left_out"] == {"unlabelled": 3}  # V11

    predictor = result["certificate"].get("zero_one", {}).get("predictor")
    if predictor != "base learner":  # V5
        run, rows, fixed = (
            api.load(folder, allow_code=True),
            frame.drop(columns="y"),
            "model" if predictor == "model" else "mean",
        )
        together, alone = (run.predict(part, predictor=fixed, seed=0) for part in (rows[:40], rows[7:8]))
        np.testing.assert_allclose(together.probabilities[7], alone.probabilities[0], atol=1e-5)
        assert together.certified == (predictor == fixed)
    if not result["has_bound"]:  # V10
        assert "nothing is guaranteed" in out and "confidence" not in out and not result["certificate"]
        return
    if method == "own_kl":
        assert "no certificate" in out and "confidence" not in out and not result["certificate"]
        return

    assert all(seed > 2**64 for name in seeds if name.startswith("certify") for seed in seeds[name])  # V7
    for entry in (entry for key, entry in result["certificate"].items() if not key.startswith("zero_one/")):
        estimates = [term["monte_carlo"] for term in entry["terms"] if term["monte_carlo"]]
        spent = math.fsum(part["delta"] for part in (*entry["terms"], *estimates))
        assert (spent, entry["confidence"]) == (pytest.approx(0.04), 0.96)  # V9
        for term in entry["terms"]:  # V7
            assert (
                term["empirical"] < term["empirical_upper"]
                or not term["monte_carlo"]
                or term["empirical"] == 1
            )
    printed = Decimal(re.search(r"at most ([\d.]+)%", out)[1]) / 100
    assert 0 <= printed - Decimal(result["certificate"]["zero_one"]["value"]) < Decimal("0.0001")  # V8
    assert all(flat(text) in out for text in (*result["assumptions"], *result["warnings"]))  # V10
    assert hashlib.sha256((folder / "weights.safetensors").read_bytes()).hexdigest()[:16] in out  # V12

    succeed(pbb, "certify", folder, "hydra.run.dir=again", "--allow-code")  # V6
    assert read_result(Path("again"))["certificate"] == result["certificate"]
    succeed(pbb, "verify", folder, "--draws=4", "--allow-code")
    stored = read_result(folder)
    stored["certificate"]["zero_one"]["terms"][0]["kl"] += 0.01
    (folder / "result.json").write_text(json.dumps(stored))
    assert_fails(pbb("verify", folder, "--draws=4", "--allow-code"), "the weights give")


OTHER_VALUES = [
    *("architecture.stochastic=[output]", "architecture.widths=[3]", "distribution=laplace", "prior=random"),
    *("prior.sigma=0.07", "prior.fraction=0.3", "prior.epochs=1", "prior.lr=0.02", "prior.dropout=0.5"),
    *("prior.weight_decay=0.2", "prior.validation=0.3", "prior.noise=0.1", "prior.trains=stochastic"),
    *("objective=bbb", "objective.kl_penalty=0.2", "optimizer.lr=0.004", "optimizer.momentum=0.3"),
    *(
        "train.epochs=3",
        "train.batch_size=17",
        "train.schedule=constant",
        "train.relative=true",
        "train.max_kl=0.001",
    ),
    *("train.precision=bfloat16", "train.fresh_noise=true", "certify.draws=77", "certify.method=full"),
    *("certify.block_size=3", "test.ensemble=3", "dataset.tasks=5", "method.tau=3", "method.gamma=0.3"),
    "+architecture.whiten=true",
]


def test_a_key_that_is_said_to_be_ignored_changes_nothing(train, method, first):
    usual = settings(method, sample())
    config = plan([*TINY, *usual]).jobs[0].config
    keys = {each: each.lstrip("+").partition("=")[0] for each in OTHER_VALUES}
    ignored = [each for each, key in keys.items() if ignored_by(config, key if "." in key else f"{key}.name")]
    second = train(*usual, *ignored)
    assert ignored and all(first[part] == second[part] for part in ("weights_sha256", "certificate", "data"))
