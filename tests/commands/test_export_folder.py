"""V12: an export stands alone, with one network, one number and one page."""

import hashlib
import json
import math
import re
import shlex
import shutil
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file, save_file
from scipy import stats
from support import (
    TINY,
    assert_fails,
    assert_refused,
    customers,
    flat,
    labels,
    read_result,
    run_script,
    save_table,
    succeed,
)

from pbb_cli import __version__
from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.runtime.seeds import shuffled_rows


def manifest_of(folder):
    return json.loads(Path(folder, "export.json").read_text())


def forge(folder, change=None):
    """Records the files' hashes as they now are, as a careful forger would."""
    manifest = manifest_of(folder)
    for files in (manifest["files"], manifest["companions"]):
        files.update({name: hashlib.sha256(Path(folder, name).read_bytes()).hexdigest() for name in files})
    if change:
        change(manifest)
    Path(folder, "export.json").write_text(json.dumps(manifest))


@pytest.fixture
def shop(train, once, tmp_path):
    def build():
        frame = customers(600)
        table = save_table(tmp_path / "a.csv", pd.concat([frame, frame[:5]]))
        train(*table, "prior.epochs=25", "certify.per_class=true")

    once("shop with classes", build)
    return read_result(tmp_path / "run0") | {"folder": tmp_path / "run0"}


@pytest.fixture
def exported(pbb, shop, once):
    once("exported shop", lambda: succeed(pbb, "export", shop["folder"]))
    return shop["folder"] / "export"


HANDING_OVER = (
    "train method=auto dataset=table dataset.path=customers.xlsx dataset.target=churned hydra.run.dir=runs/churn",
    "export runs/churn",
    "verify runs/churn/export",
    "report runs/churn/export",
    "predict runs/churn/export new.csv --out predictions.csv",
)


def main_certificates(manifest):
    return manifest["certificate"], manifest["metrics"]["zero_one"]


def test_five_commands_end_with_one_model_that_a_stranger_can_verify(pbb, monkeypatch, tmp_path):
    train, *rest = map(shlex.split, HANDING_OVER)
    customers(400).rename(columns={"bought": "churned"}).to_excel("customers.xlsx", index=False)
    customers(50, seed=1).drop(columns="bought").to_csv("new.csv", index=False)
    customers(50, seed=2).rename(columns={"bought": "churned"}).to_csv("test.csv", index=False)
    succeed(pbb, *train, *TINY, "dataset.test_path=test.csv")
    said = {command[0]: succeed(pbb, *command) for command in rest}
    assert list(said) == ["export", "verify", "report", "predict"]

    manifest, page = manifest_of("runs/churn/export"), Path("report.html").read_text()
    number = f"{math.ceil(1e4 * manifest['certificate']['value']) / 100:.2f}%"
    digest = hashlib.sha256(Path("runs/churn/export/model.safetensors").read_bytes()).hexdigest()
    for text in (said["export"].out, said["verify"].out, said["predict"].err, unescape(page)):
        assert (
            set(re.findall(r"wrong at most (?:<b>)?([\d.]+%)", flat(text))) == {number}
            and digest[:16] in text
        )
        assert all(condition in flat(text) for condition in manifest["assumptions"] + manifest["warnings"])
    assert page == Path("runs/churn/export/certificate.html").read_text() and digest in page
    assert "the column churned" in page and f"on {manifest['created']}, by pbb 0." in page
    assert set(pd.read_csv("predictions.csv").predictor) == {"exported model"}

    sent = shutil.copytree("runs/churn/export", tmp_path / "stranger" / "export")
    shutil.move("customers.xlsx", sent.parent)
    shutil.rmtree("runs")
    Path("test.csv").unlink()
    monkeypatch.chdir(sent.parent)
    assert number in succeed(pbb, "verify", "export", "dataset.path=customers.xlsx", "--full").out
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in sent.rglob("*.*"))


def test_a_runs_page_points_to_its_export_which_is_no_further_run(pbb, shop, exported):
    assert "another model" in succeed(pbb, "report", shop["folder"]).err
    assert "in export/certificate.html" in Path("report.html").read_text()
    assert "divided by the 1 runs" in flat(succeed(pbb, "table", shop["folder"], "--best").out)
    assert_refused(pbb("export", exported), "is an export")
    assert_refused(pbb("predict", exported, "a.csv", "--predictor=mean"), "one fixed network")
    assert "replaces an export of another" in succeed(pbb, "export", shop["folder"], "--predictor=draw").err


@pytest.mark.parametrize("which", ["draw", "prior"])
def test_v9_each_class_has_its_own_n_and_a_share_of_delta_and_the_runs_warnings_stay(pbb, shop, which):
    said = flat(succeed(pbb, "export", shop["folder"], f"--predictor={which}", "--out=out").out)
    rows = pd.read_csv("a.csv").assign(found=labels(pbb, "out", "a.csv"))
    bound_set = rows.iloc[shuffled_rows(605, 0, "split")[shop["data"]["n_prior"] :]]
    for name, limit in manifest_of("out")["classes"].items():
        wrong = bound_set.found[bound_set.bought == name] != name
        n, due = len(wrong), stats.beta.isf(0.035 / 2, wrong.sum() + 1, (~wrong).sum())
        if which == "draw":
            due = kl_inverse(
                wrong.mean(), (limit["parameters"]["log_ratio"] + math.log(4 * n**0.5 / 0.035)) / n
            )
        assert limit["value"] == pytest.approx(due, abs=1e-6) and f"{name} {n}" in said
    assert len(manifest_of("out")["classes"]) == 2
    assert all(text in said for text in shop["warnings"] + shop["assumptions"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda manifest: [each.update(value=0.01) for each in main_certificates(manifest)],
            "its value is 0.01",
        ),
        (lambda manifest: manifest["classes"]["no"].update(value=0.01), "zero_one/no: its value is 0.01"),
        (lambda manifest: manifest["classes"].pop("no"), "zero_one/no"),
        (lambda manifest: manifest["assumptions"].pop(), "assumptions and warnings"),
        (lambda manifest: manifest["form"].update(classes=["yes", "no"]), "form is not"),
        (lambda manifest: manifest["companions"].pop("predict.py"), "not listed"),
        (lambda manifest: manifest["layers"].pop("relu1"), "other layers"),
        (lambda manifest: manifest["layers"].update(relu1="Identity()"), "other layers"),
    ],
)
def test_an_altered_claim_is_caught(pbb, exported, change, words):
    forge(exported, change)
    assert_fails(pbb("verify", exported), words)


def test_an_altered_file_is_caught_with_or_without_its_new_hash(pbb, exported):
    page = exported / "certificate.html"
    page.write_text(re.sub(r"<b>[\d.]+%", "<b>1.00%", page.read_text()))
    assert_fails(pbb("verify", exported), "certificate.html does not have its recorded hash")
    forge(exported)
    assert_fails(pbb("verify", exported), "certificate.html has other figures")

    tensors = load_file(exported / "model.safetensors")
    save_file(tensors | {"output.bias": tensors["output.bias"] + 0.01}, exported / "model.safetensors")
    for command in (["predict", exported, "a.csv"], ["report", exported]):
        assert_refused(pbb(*command), "recorded hash")
    forge(exported)
    assert_fails(pbb("verify", exported), "not the one that the run gives")


@pytest.mark.parametrize(
    ("name", "pattern", "replacement"),
    [
        ("certificate.html", r"<b>([\d.]+%)</b>", r"<b>96.5%</b><!-- \1 -->"),
        ("certificate.html", r"[\d.]+%</td></tr>", "0.01%</td></tr>"),  # a class's limit
        ("certificate.html", r"<samp>\w+", "<samp>" + "a" * 64),
        ("export.json", r"at most ([\d.]+%)", r"at most 0.01% (\1)"),
    ],
)
def test_a_false_figure_fails_whichever_version_is_named(pbb, exported, name, pattern, replacement):
    forge(exported, lambda manifest: manifest["environment"].update(pbb="9.0"))
    succeed(pbb, "report", exported, "--out=page.html")
    shutil.copy("page.html", exported / "certificate.html")
    forge(exported)
    succeed(pbb, "verify", exported)
    (exported / name).write_text(re.sub(pattern, replacement, (exported / name).read_text(), count=1))
    forge(exported)
    assert_fails(pbb("verify", exported), "other figures" if name.endswith("html") else "does not state")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("predict.py", "import csv", "open('ran', 'w')"),
        ("certificate.html", "Risk certificate", "Proof of safety"),
        ("export.json", "if its assumptions hold", "whatever the data"),
        ("export.json", "are independent draws", "need not be independent draws"),
    ],
)
def test_other_words_or_code_fail_unless_another_version_wrote_them(pbb, exported, name, old, new):
    def alter(version):
        forge(exported, lambda manifest: manifest["environment"].update(pbb=version))
        manifest = exported / "export.json"
        manifest.write_text(manifest.read_text().replace(old, new))
        succeed(pbb, "report", exported)  # a page to match
        shutil.copy("report.html", exported / "certificate.html")
        (exported / name).write_text((exported / name).read_text().replace(old, new))
        forge(exported)

    alter(__version__)
    assert_fails(pbb("verify", exported), "is not what pbb")
    alter("9.0")
    doubts = flat(succeed(pbb, "verify", exported).out.partition("Not established")[2])
    assert "check it with pbb 9.0" in doubts and "are independent draws" in doubts
    assert "are independent draws" in json.loads(pbb("verify", exported, "--json").out)["assumptions"][0]
    assert labels(pbb, exported, "a.csv") and not Path("ran").exists()


def test_rewording_needs_no_new_version_and_a_missing_assumption_is_told_by_its_id(pbb, exported):
    def reword(manifest):
        manifest["environment"]["source"] = "another checkout"
        manifest["assumptions"][0] = "independent draws"

    def drop(manifest):
        manifest["assumptions"][0], manifest["assumption_ids"][0] = (
            manifest["assumptions"][1],
            "settings_unseen",
        )

    forge(exported, reword)
    said = flat(succeed(pbb, "verify", exported).out)
    assert (
        "examples are independent draws from the source" in said
        and "the page that `pbb report` writes" in said
    )
    forge(exported, drop)
    assert_fails(pbb("verify", exported), "The list of assumptions and warnings is not")


def test_another_version_excuses_no_other_figure_in_the_claim_or_on_the_page(pbb, exported):
    forge(exported, lambda manifest: manifest["environment"].update(pbb="9.0"))
    page = exported / "certificate.html"
    page.write_text(re.sub(r"<b>[\d.]+%", "<b>1.00%", page.read_text()))
    forge(
        exported,
        lambda manifest: manifest.update(claim=re.sub(r"most [\d.]+%", "most 1.00%", manifest["claim"])),
    )
    outcome = pbb("verify", exported)
    assert_fails(outcome, "certificate.html has other figures")
    assert_fails(outcome, "claim does not state its certificate")


def test_a_profile_that_would_never_warn_is_caught(pbb, shop, exported):
    for folder, run in ((exported, exported / "run"), (shop["folder"], shop["folder"])):
        result = json.loads((run / "result.json").read_text())
        for profile in (None, result["profile"] | {"strange": [1] * len(result["profile"]["low"])}):
            (run / "result.json").write_text(json.dumps(result | {"profile": profile}))
            assert_fails(pbb("verify", folder), "The profile that `predict`")
        (run / "result.json").write_text(json.dumps(result))


def test_swapped_labels_are_caught(pbb, exported):
    examples = json.loads((exported / "examples.json").read_text())
    examples["labels"] = [{"yes": "no", "no": "yes"}[label] for label in examples["labels"]]
    (exported / "examples.json").write_text(json.dumps(examples))
    forge(exported)
    assert_fails(pbb("verify", exported), "examples.json does not hold")
    forge(exported, lambda manifest: manifest["form"].update(classes=["yes", "no"]))
    assert_refused(pbb("predict", exported, "a.csv"), "other columns or classes")


def test_altered_outputs_are_caught_by_the_script_and_by_verify(pbb, exported):
    examples = json.loads((exported / "examples.json").read_text())
    examples["logits"][0][0] += 1
    (exported / "examples.json").write_text(json.dumps(examples))
    assert (
        checked := run_script(exported)
    ).returncode == 1 and "not those in examples.json" in checked.stderr
    forge(exported)
    assert_fails(pbb("verify", exported), "examples.json does not hold")


def test_model_onnx_must_be_the_certified_network(pbb, shop):
    onnx, graph = pytest.importorskip("onnx"), Path("out/model.onnx")
    succeed(pbb, "export", shop["folder"], "--onnx", "--out=out")
    assert "model.onnx is the certified network" in succeed(pbb, "verify", "out").out
    assert run_script("out", "a.csv").stdout.split() == labels(pbb, "out", "a.csv")
    honest = graph.read_bytes()

    succeed(pbb, "export", shop["folder"], "--onnx", "--predictor=draw", "--out=other")
    shutil.copy("other/model.onnx", graph)
    forge("out")
    assert_fails(pbb("verify", "out"), "it gives other outputs")

    # This one differs only on inputs that no probe will meet.
    model = onnx.load_from_string(honest)
    (limit,) = (each for each in model.graph.initializer if np.all(onnx.numpy_helper.to_array(each) > 1e17))
    limit.CopyFrom(onnx.numpy_helper.from_array(np.array(1e9, np.float32), limit.name))
    onnx.save(model, graph)
    forge("out")
    assert_fails(pbb("verify", "out"), "gives another graph")

    forge("out", lambda manifest: manifest["files"].pop("model.onnx"))
    assert_fails(pbb("verify", "out"), "model.onnx is not listed")


def test_a_copy_in_another_format_is_known_by_its_hash(pbb, train):
    texts = ["well\nor rather", *["good", "bad", "fair"] * 30]
    frame = pd.DataFrame({"text": texts, "ok": np.resize(["yes", "no"], len(texts))})
    frame.to_excel("a.xlsx", index=False)
    frame.to_csv("a.csv", index=False)
    folder = train("dataset=table", "dataset.path=a.xlsx", "dataset.target=ok")["folder"]
    succeed(pbb, "export", folder)
    for each in (folder, folder / "export"):
        assert "checks out" in succeed(pbb, "verify", each, "dataset.path=a.csv").out
