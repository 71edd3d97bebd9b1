import io
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file
from scipy import stats
from sklearn.datasets import load_digits
from support import FAMILIES, assert_refused, contents, customers, read_result, save_table, stored_tensors
from torch import distributions

from pbb_cli import components
from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.bounds.pac_bayes import single_draw_bound
from pbb_cli.networks.stochastic.basis import Basis, ExplicitAxes, LayerAxes
from pbb_cli.networks.stochastic.network import Matrix
from pbb_cli.networks.stochastic.weights import WeightDistribution, draw_with_log_ratio
from pbb_cli.runtime.randomness import Stream
from pbb_cli.runtime.seeds import shuffled_rows


def predicted(pbb, *arguments):
    outcome = pbb("predict", *arguments)
    assert outcome.status == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


@pytest.fixture
def shop(train, once, tmp_path):
    settings = ("prior.epochs=25", "certify.draws=20000")
    once("shop", lambda: train(*save_table(tmp_path / "a.csv", customers(600)), *settings))
    return read_result(tmp_path / "run0") | {"folder": tmp_path / "run0"}


def test_rows_are_predicted_in_order_whatever_the_columns_order(pbb, shop):
    new = customers(400, seed=1)
    new.to_csv("new.csv", index=False)
    found = predicted(pbb, shop["folder"], "new.csv")
    assert list(found) == ["row", "customer_id", "label", "p(no)", "p(yes)", "predictor"]
    assert found.customer_id.tolist() == new.customer_id.tolist() and set(found.predictor) == {"stochastic"}
    assert (found.label != new.bought).mean() < shop["certificate"]["zero_one"]["value"] < 0.3
    mean = predicted(pbb, shop["folder"], "new.csv", "--predictor=mean")
    assert set(mean.predictor) == {"mean (not certified)"}

    new[["city", "income", "age"]].assign(extra="x").to_csv("other.csv", index=False, sep=";", decimal=",")
    assert predicted(pbb, shop["folder"], "other.csv", "--predictor=mean")["p(yes)"].equals(mean["p(yes)"])
    new[5:6].drop(columns="bought").to_csv("one.csv", index=False, header=False)
    assert predicted(pbb, shop["folder"], "one.csv", "--predictor=mean")["p(yes)"].tolist() == pytest.approx(
        [mean["p(yes)"][5]], abs=2e-6
    )
    Path("odd.csv").write_text("customer_id,age,income,city\n=1+1,30,9000,Lima\n,,,\n7,,5,\n")
    odd = predicted(pbb, shop["folder"], "odd.csv", "--predictor=ensemble")
    assert (odd.row.tolist(), odd.label.tolist(), odd.customer_id[0]) == ([1, 3], ["yes", "no"], "'=1+1")
    new.drop(columns="age").to_csv("short.csv", index=False)
    assert_refused(pbb("predict", shop["folder"], "short.csv", "--out=out.csv"), "lacks the column age")
    assert_refused(pbb("predict", shop["folder"], "new.csv", "--out=new.csv"), "overwrite")
    assert (
        pbb("predict", shop["folder"], "new.csv", "--out=out.csv").status == 0
        and len(pd.read_csv("out.csv")) == 400
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_v7_each_example_and_each_call_gets_a_draw_of_its_own(pbb, train, data, family):
    folder = train(*data, "prior.sigma=0.05", f"distribution={family}")["folder"]
    np.save("same.npy", np.zeros((50, 6)))
    first, second, seeded, again = (
        predicted(pbb, folder, "same.npy", *seed)["p(0)"] for seed in ([], [], ["--seed=1"], ["--seed=1"])
    )
    assert first.nunique() > 45 and not first.equals(second) and seeded.equals(again)
    np.savez("wide.npz", x=np.zeros((3, 7)))
    assert_refused(pbb("predict", folder, "wide.npz"), "N×6")


def test_numbers_as_names_are_a_header_and_a_column_keeps_its_decimal_mark(pbb, train, tmp_path):
    values = np.random.default_rng(0).uniform(0, 10, (300, 2)).round(3)
    frame = pd.DataFrame(
        {2019: [f"{x:.3f}" for x in values[:, 0]], 2020: [f"{x:.1f}".replace(".", ",") for x in values[:, 1]]}
    )
    folder = train(*save_table(tmp_path / "a.csv", frame.assign(y=values[:, 0] > 5)))["folder"]
    frame[values[:, 0] >= 1][[2020, 2019]].to_csv("some.csv", index=False)
    whole, some = (
        predicted(pbb, folder, name, "--predictor=mean")["p(True)"] for name in ("a.csv", "some.csv")
    )
    np.testing.assert_allclose(some, whole[values[:, 0] >= 1], atol=1e-5)


def test_images_are_predicted_like_their_arrays(pbb, train):
    folder = train("dataset=digits", "dataset.limit=600", "prior.epochs=10")["folder"]
    pixels = load_digits().images[:6]
    Path("new").mkdir()
    for index, image in enumerate(pixels):
        Image.fromarray((image * 255 / 16).round().astype(np.uint8)).convert("RGB").save(f"new/{index}.png")
    np.savez("new.npz", x=pixels)
    Path("list.csv").write_text("file\nnew/3.png\nnew/1.png\n")
    arrays, images, listed, one = (
        predicted(pbb, folder, name, "--predictor=mean")
        for name in ("new.npz", "new", "list.csv", "new/2.png")
    )
    np.testing.assert_allclose(images.filter(like="p("), arrays.filter(like="p("), atol=0.02)
    assert [*listed.label, *one.label] == images.label[[3, 1, 2]].tolist()


def by_the_manifest(folder, frame):
    """The exported network, from export.json's description and NumPy alone."""
    manifest, tensors = (
        json.loads((folder / "export.json").read_text()),
        load_file(folder / "model.safetensors"),
    )
    columns = []
    for column in manifest["form"]["table"]["columns"]:
        if column["kind"] == "number":
            columns.append(frame[column["name"]])
        elif column["kind"] == "category":
            columns.append(
                [column["categories"].index(cell.lower()) for cell in frame[column["name"]].fillna("")]
            )
    rows, part = (
        np.array(columns, np.float32).T,
        {name.removeprefix("input."): value for name, value in tensors.items()},
    )
    numbers = np.nan_to_num(np.arcsinh((rows[:, part["numbers"]] - part["centre"]) / part["spread"]))
    hidden = np.hstack([numbers, np.isnan(rows[:, part["gaps"]]), rows[:, part["owners"]] == part["codes"]])
    hidden = np.maximum(hidden @ tensors["dense1.weight"].T + tensors["dense1.bias"], 0)
    return manifest, rows, hidden @ tensors["output.weight"].T + tensors["output.bias"]


def test_an_exported_draw_works_without_pbb_and_its_certificate_follows_from_its_weights(pbb, shop):
    onnxruntime, out = pytest.importorskip("onnxruntime"), shop["folder"] / "export"
    assert pbb("export", shop["folder"], "--onnx", "--predictor=draw").status == 0
    frame = customers(600).iloc[shuffled_rows(600, 0, "split")[300:]]
    manifest, rows, logits = by_the_manifest(out, frame)
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(out / "model.onnx").run(None, {"inputs": rows})[0], logits, atol=1e-4
    )
    stored, log_ratio = {name: value.double() for name, value in stored_tensors(shop).items()}, 0.0
    for name, drawn in load_file(out / "model.safetensors").items():
        for who, sign in (("posterior", 1), ("prior", -1)) if f"prior.mean.{name}" in stored else ():
            law = distributions.Normal(stored[f"{who}.mean.{name}"], stored[f"{who}.scale.{name}"])
            log_ratio += sign * float(law.log_prob(torch.from_numpy(drawn)).sum())
    entry, error = manifest["certificate"], np.mean(logits.argmax(1) != (frame.bought == "yes"))
    assert (entry["parameters"]["log_ratio"], entry["confidence"]) == (
        pytest.approx(log_ratio, abs=1e-3),
        0.965,
    )
    assert entry["value"] == pytest.approx(
        kl_inverse(error, (log_ratio + math.log(2 * 300**0.5 / 0.035)) / 300), abs=1e-5
    )

    assert pbb("export", shop["folder"], "--predictor=draw", "--out=again").status == 0  # there is only one
    assert Path("again/model.safetensors").read_bytes() == (out / "model.safetensors").read_bytes()
    assert (
        pbb("export", shop["folder"], "--predictor=prior").status == 0 and not (out / "model.onnx").exists()
    )
    assert by_the_manifest(out, frame)[0]["certificate"] == shop["holdout"]
    assert_refused(pbb("export", shop["folder"], f"--out={shop['folder']}"), "holds other files")
    customers(600, seed=1).to_csv("a.csv", index=False)
    assert_refused(pbb("export", shop["folder"]), "the data that the run used")


@pytest.mark.parametrize(
    "overrides",
    [
        ["architecture=gabor", "architecture.upright=true", "architecture.cells=3"],
        ["architecture=compact", "architecture.whiten=true", "architecture.mirror=true"],
    ],
)
def test_a_network_on_images_gives_the_same_errors_in_onnxruntime(pbb, train, overrides):
    pytest.importorskip("onnxruntime")
    result = train("dataset=digits", "dataset.limit=400", "train.epochs=0", *overrides)
    assert pbb("export", result["folder"], "--onnx", "--predictor=prior").status == 0
    exported = json.loads((result["folder"] / "export" / "export.json").read_text())["certificate"]
    assert exported["errors"] <= result["holdout"]["errors"] + 1 < 170


def test_v4_v9_an_exported_draw_pays_for_a_grid_and_keeps_to_unseen_examples(pbb, train, data):
    def term(*overrides):
        folder = train(*data, "prior=random", "prior.scale_grid=true", *overrides)["folder"]
        assert_refused(pbb("export", folder, "--predictor=prior"), "saw no data")
        assert pbb("export", folder).status == 0
        (only,) = json.loads((folder / "export" / "export.json").read_text())["certificate"]["terms"]
        return only["n"], only["log_union"]

    assert term() == (380, pytest.approx(4 * math.log(1001)))
    assert term("method=recursive", "method.stages=3") == (190, 0)


def test_the_log_ratio_of_a_correlated_draw_is_that_of_the_full_covariance():
    family, axes = components.load("distribution", "gaussian"), torch.tensor([[1.0, 0.5], [-0.2, 2.0]])
    prior = WeightDistribution(family, torch.tensor([0.1, 0.2, 0.3]), torch.tensor([1.0, 2.0, 0.5]))
    posterior = WeightDistribution(
        family,
        torch.ones(3),
        torch.tensor([0.3, 0.6, 0.4]),
        Basis({}, ((Matrix(0, 1, len(axes)), LayerAxes(ExplicitAxes(axes))),)),
    )
    weights, log_ratio = draw_with_log_ratio(posterior, prior, Stream(0, "test"))
    root = torch.block_diag(axes, torch.ones(1, 1)) * posterior.scale
    expected = distributions.MultivariateNormal(posterior.mean, root @ root.T).log_prob(weights)
    assert log_ratio == pytest.approx(
        float(expected - distributions.Normal(prior.mean, prior.scale).log_prob(weights).sum()), abs=1e-4
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_the_single_draw_bound_fails_no_more_often_than_delta(family):
    """A linear classifier overfits 60 points in 40 dimensions, and its true risk has a closed form."""
    generator, stream, delta = np.random.default_rng(0), Stream(0, "test"), 0.2
    prior = WeightDistribution.around(torch.zeros(40), components.load("distribution", family), 1.0)
    failures = {"with the ratio": 0, "without": 0}
    for _ in range(300):
        signed = generator.normal(size=(60, 40)) + 0.3 * np.eye(40)[0]  # each example times its label
        fitted = np.linalg.lstsq(signed, np.ones(60))[0]
        posterior = WeightDistribution.around(
            torch.tensor(8 * fitted / np.linalg.norm(fitted)).float(), prior.family, 0.7
        )
        weights, log_ratio = draw_with_log_ratio(posterior, prior, stream)
        risk, parts = (
            stats.norm.sf(0.3 * weights[0] / weights.norm()),
            {"empirical_risk": np.mean(signed @ weights.numpy() <= 0), "n": 60, "delta": delta},
        )
        failures["with the ratio"] += single_draw_bound(log_ratio=log_ratio, **parts) < risk
        failures["without"] += single_draw_bound(log_ratio=0, **parts) < risk
    assert failures["with the ratio"] <= 300 * delta < failures["without"]


def test_one_run_gets_a_page_in_plain_words_on_which_text_stays_text(pbb, train, tmp_path):
    frame = customers(300).replace({"yes": "<script>yes</script>"})
    result = train(*save_table(tmp_path / "<b>.csv", frame), "certify.per_class=true")
    assert pbb("report", result["folder"]).status == 0
    sheet = Path("report.html").read_text().partition("<details>")[0]
    value = math.ceil(1e4 * result["certificate"]["zero_one"]["value"]) / 100
    for words in (
        f"at most <b>{value:.2f}%",
        "96.5% confidence",
        "independent draws",
        "run0/weights.safetensors",
        "&lt;script&gt;yes",
        f">{result['data']['class_counts'][0]}<",
    ):
        assert words in sheet
    assert (
        result["weights_sha256"] in sheet
        and result["data"]["sha256"] in sheet
        and "<script>" not in sheet
        and "<b>.csv" not in sheet
    )


@pytest.mark.parametrize(
    "names",
    [
        ["model.onnx"],
        ["model.safetensors", "predict.py"],
        ["export.json"],
        ["model.onnx", "run/config.json", "run/weights.safetensors"],
    ],
)
def test_an_export_never_overwrites_a_users_own_model(pbb, shop, names):
    for file in (Path("theirs", name) for name in names):
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    before = contents("theirs")
    assert_refused(pbb("export", shop["folder"], "--out=theirs"), "holds other files")
    assert contents("theirs") == before


def test_an_export_spares_what_a_user_put_into_an_earlier_one(pbb, shop):
    assert pbb("export", shop["folder"], "--out=out").status == 0
    Path("out/model.onnx").write_text("mine")
    assert_refused(pbb("export", shop["folder"], "--out=out"), "holds other files")
    assert Path("out/model.onnx").read_text() == "mine"

    Path("out/model.onnx").unlink()
    shutil.rmtree("out/run")
    before = contents(other := shutil.copytree(shop["folder"], Path("other").absolute()))
    Path("out/run").symlink_to(other)
    assert_refused(pbb("export", shop["folder"], "--out=out"), "holds other files")
    assert contents(other) == before


def test_an_export_that_was_cut_short_is_finished_by_the_next(pbb, shop, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("pbb_cli.commands.export.write_document", interrupt)
        assert pbb("export", shop["folder"], "--out=out").status == 130
    assert not Path("out/export.json").exists()
    assert pbb("export", shop["folder"], "--out=out").status == 0
    assert pbb("verify", "out").status == 0 and not Path("out/.unfinished-export").exists()


def test_v12_verify_names_the_graph_only_if_it_has_checked_it(pbb, shop, monkeypatch):
    pytest.importorskip("onnxruntime")
    assert pbb("export", shop["folder"], "--onnx", "--out=out").status == 0
    hashes = json.loads(Path("out/export.json").read_text())["files"]
    assert json.loads(pbb("verify", "out", "--json").out)["sha256"] == hashes["model.onnx"]
    monkeypatch.setattr("pbb_cli.commands.export.onnx_file.has_extra", lambda: False)
    assert json.loads(pbb("verify", "out", "--json").out)["sha256"] == hashes["model.safetensors"]
