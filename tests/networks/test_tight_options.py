"""The options that tighten a certificate, through the whole command."""

import json
import math

import numpy as np
import pytest
import torch
from support import (
    TINY,
    assert_refused,
    blobs,
    read_result,
    same_tensors,
    save_arrays,
    stored_tensors,
    succeed,
)

from pbb_cli.bounds.pac_bayes import catoni_bound
from pbb_cli.networks.architectures.compact import Whiten
from pbb_cli.runtime.seeds import shuffled_rows

ALL_IN_N = ["dataset.classes=[0,1,2]", "dataset.mean=0", "dataset.std=1"]
RECURSIVE = [
    "method=recursive",
    "method.stages=3",
    "prior=random",
    "prior.sigma=0.2",
    "optimizer=adam",
    "optimizer.lr=0.03",
    *ALL_IN_N,
]


def test_catonis_bound_is_tighter_near_a_learnt_prior_and_follows_from_its_parts(train, data):
    same = [*data, "prior.validation=0.3", "prior.epochs=10"]
    usual, entry = (
        train(*same, f"certify.bound={bound}")["certificate"]["zero_one"] for bound in ("kl", "catoni")
    )
    (term,) = entry["terms"]
    assert term == usual["terms"][0] and entry["value"] < usual["value"]
    parts = {"empirical_risk": term["empirical_upper"], "kl_divergence": term["kl"], "n": 200, "delta": 0.025}
    assert entry["value"] == catoni_bound(**parts, c=entry["parameters"]["c"])


def test_v9_with_no_validation_slice_catonis_constant_comes_from_a_paid_grid(pbb, train, data, tmp_path):
    folder = train(*data, "certify.enabled=false")["folder"]
    assert pbb("certify", folder, "certify.bound=catoni", "hydra.run.dir=again").status == 0
    assert read_result(tmp_path / "again")["certificate"]["zero_one"]["terms"][0]["log_union"] == math.log(23)


def test_v9_prior_scales_lie_on_their_grid_and_are_paid_for(pbb, train, data):
    settings = [
        *data,
        "prior=zero",
        "architecture.widths=[]",
        "prior.sigma=0.02",
        "optimizer=adam",
        "optimizer.lr=0.05",
        "train.epochs=60",
    ]
    result = train(*settings, "prior.scale_grid=true")
    for scales in stored_tensors(result, "prior.scale.").values():
        step = 100 * math.log(scales.max() / 0.02)
        assert (
            scales.min() == scales.max()
            and step == pytest.approx(round(step), abs=1e-3)
            and 0 < abs(step) <= 500
        )
    entry = result["certificate"]["zero_one"]
    assert entry["terms"][0]["log_union"] == pytest.approx(2 * math.log(1001))
    assert entry["value"] < train(*settings)["certificate"]["zero_one"]["value"]

    stored = read_result(result["folder"])
    stored["config"]["prior"]["scale_grid"] = False
    (result["folder"] / "result.json").write_text(json.dumps(stored))
    assert_refused(pbb("certify", result["folder"]), "prior.scale_grid")


def test_v2_a_grid_of_scales_leaves_the_mean_and_the_validation_figures_to_the_prior_set(train, tmp_path):
    (x, y), settings = (
        blobs(400),
        [
            "prior.scale_grid=true",
            "prior.validation=0.2",
            "certify.bound=catoni",
            "optimizer=adam",
            "optimizer.lr=0.1",
        ],
    )
    first = train(*save_arrays(tmp_path / "a.npz", x, y), *settings)
    x[shuffled_rows(400, 0, "split")[200:]] *= -1
    second = train(*save_arrays(tmp_path / "b.npz", x, y), *settings)
    assert not same_tensors(*(stored_tensors(run, "prior.scale.") for run in (first, second)))
    assert same_tensors(*(stored_tensors(run, "prior.mean.", "fixed.") for run in (first, second)))
    assert first["validation"] == second["validation"]
    assert first["certificate"]["zero_one"]["parameters"] == second["certificate"]["zero_one"]["parameters"]


def test_the_automatic_scale_costs_few_errors_where_ten_times_as_much_costs_many(train, tmp_path):
    x, y = blobs(3000)
    settings = [
        *save_arrays(tmp_path / "a.npz", x + np.random.default_rng(0).normal(size=x.shape), y),
        "prior.validation=0.6",
        "train.epochs=0",
        "prior.epochs=10",
    ]
    result = train(*settings, "prior.sigma=auto")
    chosen = result["validation"]
    larger = train(*settings, f"prior.sigma={10 * chosen['sigma']}")["validation"]
    assert (
        chosen["stochastic"]["zero_one"] < 1.1 * chosen["mean"]["zero_one"] < larger["stochastic"]["zero_one"]
    )
    assert stored_tensors(result)["prior.scale.output.bias"][0] == pytest.approx(chosen["sigma"])


def test_v4_the_kl_objective_trains_on_the_bound_set_and_tracks_the_certificate(train, tmp_path):
    x, y = blobs(400)
    y[shuffled_rows(400, 0, "split")[:200]] = 0  # a posterior that trained on these would be much worse
    settings = [
        "objective=kl",
        "objective.loss=zero_one",
        "architecture.widths=[]",
        "prior.sigma=1",
        "prior.epochs=0",
    ]
    settings += ["optimizer=adam", "optimizer.lr=0.2", "train.epochs=80", "certify.draws=2000000", *ALL_IN_N]
    result = train(*save_arrays(tmp_path / "a.npz", x, y), *settings)
    last_objective = float((result["folder"] / "history.csv").read_text().splitlines()[-1].split(",")[2])
    assert result["certificate"]["zero_one"]["value"] == pytest.approx(last_objective, abs=0.004)


def test_the_principal_basis_tightens_the_certificate_on_correlated_features(train, tmp_path):
    x, y = blobs(1500, shape=(30,))
    x += 6 * np.random.default_rng(0).normal(size=(1500, 1))
    settings = [
        *save_arrays(tmp_path / "a.npz", x, y),
        "architecture.widths=[]",
        "prior=zero",
        "prior.sigma=0.5",
    ]
    settings += [
        "objective=kl",
        "objective.loss=zero_one",
        "optimizer=adam",
        "optimizer.lr=0.05",
        "train.epochs=25",
    ]
    plain, turned = (train(*settings, f"train.basis={basis}") for basis in ("weights", "principal"))
    assert turned["certificate"]["zero_one"]["value"] < 0.75 * plain["certificate"]["zero_one"]["value"]
    assert stored_tensors(turned)["posterior.basis.output.weight"].shape == (30, 30)


def test_v3_batchnorms_statistics_are_learnt_by_the_prior_and_then_frozen(train, tmp_path):
    settings = [*save_arrays(tmp_path / "a.npz", *blobs(200, shape=(1, 6, 6))), "architecture=compact"]
    settings += ["architecture.widths=[4]", "certify.draws=100"]
    untrained, trained = (train(*settings, f"train.epochs={epochs}") for epochs in (0, 3))
    assert same_tensors(stored_tensors(untrained, "fixed."), stored_tensors(trained, "fixed."))
    assert stored_tensors(trained)["fixed.body.norm1.running_mean"].abs().max() > 0
    assert "posterior.scale.body.norm1.weight" in stored_tensors(trained)


def test_jobs_of_a_sweep_share_no_prior_across_architecture_settings(pbb, train, tmp_path, in_process):
    settings = [
        "dataset=digits",
        "dataset.limit=100",
        "architecture=gabor",
        "architecture.cells=2",
        "train.epochs=0",
    ]
    assert (
        pbb(
            "train", "-m", *TINY, *settings, "architecture.upright=false,true", "hydra.sweep.dir=sweep"
        ).status
        == 0
    )
    alone = train(*settings, "architecture.upright=true")
    assert read_result(tmp_path / "sweep" / "1")["weights_sha256"] == alone["weights_sha256"]


def test_whitening_decorrelates_the_patches():
    images = torch.randn(300, 2, 6, 6, generator=torch.Generator().manual_seed(0)).cumsum(-1)
    layer = Whiten(2)
    layer.measure(images)
    outputs = layer(images)[:, :8].transpose(0, 1).flatten(1)
    torch.testing.assert_close(outputs @ outputs.T / outputs.shape[1], torch.eye(8), atol=0.02, rtol=0)


@pytest.mark.parametrize("chunk", [1, 2])
def test_v2_a_stage_ignores_the_chunks_after_its_own(train, tmp_path, chunk):
    x, y = blobs(400)
    first = train(*save_arrays(tmp_path / "a.npz", x, y), *RECURSIVE, "prior.scale_grid=true")
    x[shuffled_rows(400, 0, "split")[100 * chunk :]] *= -1
    second = train(*save_arrays(tmp_path / "b.npz", x, y), *RECURSIVE, "prior.scale_grid=true")
    unchanged = [
        same_tensors(*(stored_tensors(run, role) for run in (first, second)))
        for role in ("prior.", "stage1.", "stage2.", "posterior.")
    ]
    assert unchanged == [True, True, chunk == 2, False]
    terms = first["certificate"]["zero_one"]["terms"]
    assert [term["n"] for term in terms] == [400, *[300] * 3, *[200] * 3]
    assert [term["log_union"] > 0 for term in terms] == [True, *[False] * 6]


def test_v4_v6_a_stage_is_measured_on_the_chunks_that_its_prior_has_not_seen(pbb, train, tmp_path):
    x, y = blobs(400)
    y[shuffled_rows(400, 0, "split")[:100]] = 9  # the whole first chunk is wrong, whatever the weights
    settings = [
        *RECURSIVE,
        "train.epochs=40",
        "objective.kl_penalty=0",
        "certify.method=per_example",
        "certify.draws=300",
    ]
    result = train(*save_arrays(tmp_path / "a.npz", x, y), *settings)
    entry = result["certificate"]["zero_one"]
    assert "optimizer and train settings" in " ".join(result["out"].split())
    for method in ("blocks", "full"):
        succeed(pbb, "certify", result["folder"], f"certify.method={method}", f"hydra.run.dir={method}")
    for each in (result, read_result(tmp_path / "blocks"), read_result(tmp_path / "full")):
        terms = each["certificate"]["zero_one"]["terms"]
        assert (
            list(each["certificate"]) == ["zero_one"]
            and each["certificate"]["zero_one"]["confidence"] == 0.965
        )
        assert (
            terms[0]["empirical"] > 0.25 > terms[-2]["empirical"]
            and terms[-1]["kl"] == entry["terms"][-1]["kl"]
        )
    tensors = {name: value.double() for name, value in stored_tensors(result).items()}
    names = ("dense1.weight", "dense1.bias", "output.weight", "output.bias")
    laws = [
        [
            torch.distributions.Normal(tensors[f"{role}.mean.{name}"], tensors[f"{role}.scale.{name}"])
            for role in ("posterior", "stage2")
        ]
        for name in names
    ]
    assert entry["terms"][-1]["kl"] == pytest.approx(
        sum(float(torch.distributions.kl_divergence(*pair).sum()) for pair in laws)
    )
    assert "96.5%" in pbb("table", result["folder"], "--best").out


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["prior.sigma=big"], "auto, or a number"),
        (["prior.sigma=0"], "auto, or a number"),
        (["prior.sigma=auto", "prior=random"], "learnt prior"),
        (["prior.sigma=auto", "prior.noise=true"], "scale of its own"),
        (["prior.sigma=auto", "prior.validation=0"], "validation slice"),
        (["prior.noise=-1"], "prior.noise"),
        (["prior.flip=true"], "need images"),
        (["architecture=gabor"], "needs images"),
        (["architecture.stochastic=[head]"], "dense1, output"),
        (["architecture.stochastic=[dense1]", "objective.loss=zero_one"], "stochastic dense layer"),
        (["train.basis=principal", "distribution=laplace"], "dense and Gaussian"),
        (["method=recursive", "method.stages=12"], "fewer stages"),
        (["method=recursive", "method.gamma=1"], "method.gamma"),
        (["method=recursive", "certify.bound=catoni"], "bound of its own"),
        (["method=recursive", "train.basis=principal"], "later chunks"),
    ],
)
def test_a_bad_combination_is_refused_before_training(pbb, data, tmp_path, overrides, words):
    assert_refused(pbb("train", *TINY, *data, *overrides, "hydra.run.dir=run"), words)
    assert not (tmp_path / "run").exists()
