"""Metrics, thresholds and regression for trained runs, and for their exports."""

import json
import math
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from support import (
    TINY,
    assert_fails,
    assert_refused,
    blobs,
    flat,
    same_tensors,
    save_table,
    stored_tensors,
    succeed,
)

from pbb_cli import api, standalone
from pbb_cli.bounds.certificate import Measurement
from pbb_cli.bounds.holdout import BettingBound, histogram_of
from pbb_cli.certify.decision import NetworkDecider
from pbb_cli.data.schema import DataSchema
from pbb_cli.metrics import Scoring
from pbb_cli.runtime.randomness import CPU
from pbb_cli.runtime.seeds import shuffled_rows


def test_a_decision_follows_the_threshold_and_the_least_confidence():
    logits = 2 * torch.randn(2000, 3, generator=torch.Generator().manual_seed(0))
    scoring = Scoring(metrics=("error",), confidence=0.9, positive="b", threshold=0.2, abstain=0.6)
    chances = logits.softmax(1)
    due = torch.where(chances[:, 1] > 0.2, 1, 2 * chances[:, ::2].argmax(1)).masked_fill(
        chances.amax(1) < 0.6, -1
    )
    logits[0, 2], logits[1, 0] = torch.nan, -torch.inf
    found = NetworkDecider(DataSchema((1,), ("a", "b", "c")), CPU)(scoring)(logits)[:, 0]
    assert found[:2].isnan().all() and torch.equal(found[2:].long(), due[2:]) and len(due.unique()) == 4


def test_the_betting_limit_is_where_the_wealth_reaches_one_over_delta():
    losses = np.random.default_rng(0).beta(1, 9, 500)
    histogram = histogram_of(losses)
    assert losses.mean() <= histogram.mean <= 1.002 * losses.mean()
    limit = BettingBound().certify([Measurement(500, 0, 0, losses.mean(), None, histogram)], delta=0.05).value
    wealth = np.mean([np.prod(1 + 0.999 / 2**k * (limit - losses) / (1 - limit)) for k in range(8)])
    assert 20 < wealth < 21 and limit < api.kl_inverse(losses.mean(), math.log(20) / 500)


def test_a_threshold_goes_into_the_certificate_the_predictions_and_every_file_of_the_export(pbb, train, data):
    chosen = [
        "certify.positive=1",
        "certify.threshold=auto",
        "certify.abstain=0.5",
        "certify.metrics=[precision]",
    ]
    result = train(
        *data, *chosen, "prior.epochs=10", "train.class_weights=[1,8,1]", "--require", "recall>=0.4"
    )
    folder, threshold, entries = result["folder"], result["scoring"]["threshold"], result["certificate"]
    assert threshold != 0.5 and entries.keys() == {"false_discovery", "miss", "abstention", "answered_error"}
    for entry in entries.values():
        spent = sum(term["delta"] + term["monte_carlo"]["delta"] for term in entry["terms"])
        assert spent == pytest.approx(0.035 / 4)
        assert all(term["log_union"] == pytest.approx(math.log(135)) for term in entry["terms"])
    wrong, not_right = (
        api.kl_bound(
            empirical_risk=t["empirical_upper"],
            kl_divergence=t["kl"] + t["log_union"],
            n=200,
            delta=t["delta"],
        )
        for t in entries["false_discovery"]["terms"]
    )
    assert entries["false_discovery"]["value"] == pytest.approx(wrong / (wrong + 1 - not_right))

    def follows_the_rule(predictions, threshold):
        chances, labels = predictions.probabilities, np.array(predictions.labels)
        is_answered = chances.max(1) >= 0.5
        assert not is_answered.all() and (labels != "").tolist() == is_answered.tolist()
        return ((labels == "1") == (chances[:, 1] > threshold))[is_answered].all()

    x = np.random.default_rng(3).normal(size=(300, 6)).astype(np.float32)
    assert follows_the_rule(api.load(folder).predict(x), threshold)
    succeed(pbb, "export", folder, "--onnx", "--out", "handover")
    model = api.load_export("handover")
    predictions = model.predict(x)
    assert follows_the_rule(predictions, model.record.scoring.threshold) and model.certificate is None
    names = np.array(["0", "1", "2", ""])
    graph = onnxruntime.InferenceSession("handover/model.onnx").run(None, {"inputs": x})[0]
    assert names[graph.argmax(1)].tolist() == predictions.labels
    Path("handover/model.onnx").rename("aside.onnx")
    assert (
        names[standalone.open_network(Path("handover"), model.record.layers)(x).argmax(1)].tolist()
        == predictions.labels
    )
    Path("aside.onnx").rename("handover/model.onnx")
    assert "finds at least" in Path("handover/certificate.html").read_text()
    succeed(pbb, "verify", folder, "--draws=2000")
    succeed(pbb, "verify", "handover")


@pytest.mark.parametrize("which", ["draw", "prior"])
def test_an_exports_metrics_are_those_of_its_own_predictions_and_cannot_be_forged(pbb, train, data, which):
    metrics = ["certify.positive=2", "certify.threshold=0.2", "certify.metrics=[recall,precision]"]
    folder = train(*data, *metrics, "certify.per_class=true")["folder"]
    found = json.loads(succeed(pbb, "export", folder, "--predictor", which, "--json").out)
    x, y = (part[shuffled_rows(400, 0, "split")[200:]] for part in blobs(400))
    model = api.load_export(folder / "export")
    is_called = np.array(model.predict(x).labels) == "2"
    assert found["measured"] == pytest.approx(
        {"recall": is_called[y == 2].mean(), "precision": (y == 2)[is_called].mean()}
    )
    assert model.record.metrics["false_discovery"].bound == ("ratio" if which == "draw" else "binomial")
    assert len(model.record.classes) == 3
    succeed(pbb, "verify", folder / "export")

    manifest = folder / "export" / "export.json"
    honest = manifest.read_text()
    for forge in (
        lambda record: record["metrics"]["false_discovery"].update(value=0.001),
        lambda record: record["scoring"].update(threshold=0.7),
    ):
        forge(record := json.loads(honest))
        manifest.write_text(json.dumps(record))
        assert_fails(pbb("verify", folder / "export"), "The export")
    with pytest.raises(api.InputError, match="not this export's network"):
        api.load_export(folder / "export").predict(x)


def prices(count, seed=0):
    generator = np.random.default_rng(seed)
    size = generator.uniform(20, 200, count).round(1)
    return pd.DataFrame(
        {"size": size, "price": (1000 * size - 50_000 + generator.normal(0, 5000, count)).round(2)}
    )


def test_regression_is_certified_predicted_and_exported_in_the_targets_units(pbb, train):
    frame, new = prices(600), prices(400, seed=1)
    new.to_csv("new.csv", index=False)
    settings = [*save_table(Path("t.csv"), frame), "dataset.regression=true", "dataset.test_path=new.csv"]
    result = train(
        *settings, "prior.epochs=15", "certify.cap=40000", "certify.metrics=[absolute_error,squared_error]"
    )
    folder = result["folder"]
    run = api.load(folder)
    error = np.abs(run.predict(new).values - new.price)
    assert (
        3000 < error.mean() < run.limits["absolute_error"] < 12_000
        and (error**2).mean() < run.limits["squared_error"]
    )
    assert 40_000 * result["test"]["stochastic"]["absolute_error"] == pytest.approx(error.mean(), rel=0.1)
    assert "An error larger than 40,000 counts as 40,000" in flat(result["out"])

    succeed(pbb, "export", folder)
    succeed(pbb, "predict", folder / "export", "new.csv", "--out", "out.csv")
    written, record = pd.read_csv("out.csv"), api.load_export(folder / "export").record
    alone = standalone.open_network(folder / "export", record.layers)(new[["size"]].to_numpy())[:, 0]
    np.testing.assert_allclose(written.prediction, alone, rtol=1e-4, atol=1)
    predictions = api.load_export(folder / "export").predict(new)
    assert list(map(float, predictions.labels)) == predictions.values.tolist()
    assert np.abs(written.prediction - new.price).mean() < 8000
    assert (
        "Training again gave the same prior" in succeed(pbb, "verify", folder, "--full", "--draws=1000").out
    )
    succeed(pbb, "check", folder, "new.csv")
    new.assign(price=new.price * 1.5).to_csv("new.csv", index=False)
    assert pbb("check", folder, "new.csv").status == 1
    succeed(pbb, "report", folder)
    assert "is off by at most" in Path("report.html").read_text()
    assert "certificate_absolute_error" in succeed(pbb, "table", folder, "--format=csv").out


def test_v2_the_cap_and_the_targets_scale_come_from_the_prior_set(train):
    frame = prices(200)
    first = train(*save_table(Path("a.csv"), frame), "dataset.regression=true")
    frame.loc[shuffled_rows(200, 0, "split")[100:], "price"] *= 50
    second = train(*save_table(Path("b.csv"), frame), "dataset.regression=true")
    assert first["scoring"] == second["scoring"] and first["data"]["form"] == second["data"]["form"]
    assert same_tensors(*(stored_tensors(run, "prior.", "fixed.") for run in (first, second)))
    assert second["certificate"]["absolute_error"]["value"] > 0.8


def test_v11_short_rows_at_the_top_of_a_regression_are_kept(train):
    rows = [f"{index},,{index + 0.5}" for index in range(5)] + [
        f"{index},{index % 7},{index + 0.5}" for index in range(5, 60)
    ]
    Path("t.csv").write_text("\n".join(rows))
    assert train("dataset=table", "dataset.path=t.csv", "dataset.regression=true")["data"]["n_train"] == 60


@pytest.mark.parametrize(
    "settings",
    [
        ["prior=random"],
        ["certify.enabled=false", "train.epochs=0"],
        ["objective=kl", "certify.method=blocks", "certify.tolerance=20000", "distribution=laplace"],
    ],
)
def test_regression_works_with_other_settings(pbb, train, settings):
    result = train(*save_table(Path("t.csv"), prices(200)), "dataset.regression=true", *settings)
    assert bool(result["certificate"]) == ("certify.enabled=false" not in settings)
    assert any(metric in result["out"] for metric in ("absolute_error", "within"))
    succeed(pbb, "report", result["folder"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ([], "To predict a number, set dataset.regression=true"),
        (["dataset.regression=true", "method=svm"], "predicts classes only"),
        (["dataset.regression=true", "certify.metrics=[recall]"], "is for classes"),
        (["dataset.regression=true", "certify.metrics=[within]"], "needs a tolerance"),
        (["dataset.regression=true", "dataset.target=note"], "column note must hold numbers"),
        (["certify.metrics=[absolute_error]"], "Set dataset.regression=true"),
        (["certify.metrics=[recall]", "method=recursive"], "Use method=auto or method=backprop"),
        (["certify.metrics=[coverage]"], "Set certify.abstain"),
        (["certify.threshold=2"], "is no probability"),
        (["dataset.target=note", "certify.metrics=[recall]"], "Set certify.positive to one of a, b"),
        (["method=erm", "--require", "error<=0.1"], "needs a certificate"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(pbb, settings, words):
    frame = prices(60).assign(note=["a", "b"] * 30)[["note", "size", "price"]]
    assert_refused(pbb("train", *TINY, *save_table(Path("t.csv"), frame), *settings), words)


def test_a_tuning_run_with_metrics_shows_its_validation_error(train, data):
    tuning = train(
        *data, "certify.metrics=[recall]", "certify.positive=1", "certify.enabled=false", "train.epochs=0"
    )
    assert f"Validation, prior mean {tuning['validation']['mean']['zero_one']:.4f}" in flat(tuning["out"])


def test_a_damaged_scoring_is_named(pbb, train, data):
    result = train(
        *data, "certify.positive=1", "certify.threshold=0.3", "certify.costs=[[0,1,1],[1,0,1],[1,1,0]]"
    )
    file = result["folder"] / "result.json"
    honest = json.loads(file.read_text())
    for damage in (
        {"threshold": 1},
        {"positive": "9"},
        {"costs": [[1]]},
        {"metrics": ["recall"]},
        {"metrics": []},
    ):
        file.write_text(json.dumps(honest | {"scoring": honest["scoring"] | damage}))
        assert_refused(pbb("predict", result["folder"], "blobs.npz"), "is damaged")
