"""`dataset.encoder`, frozen or with adapters."""

import importlib.util
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import (
    TINY,
    assert_fails,
    assert_refused,
    contents,
    flat,
    labels,
    read_result,
    read_table_split,
    run_script,
    stored_tensors,
    succeed,
)
from tickets import save_encoder, save_tickets, tickets

from pbb_cli.config.compose import plan
from pbb_cli.networks.stochastic.network import Chunker
from pbb_cli.networks.text_encoder import EncodeTexts, TextEncoder
from pbb_cli.store.run_folder import sha256_of

transformers = pytest.importorskip("transformers")
hub = pytest.importorskip("huggingface_hub")
pytest.importorskip("peft")
pytest.importorskip("onnxscript")

KINDS = {
    "network": ["prior.epochs=10"],
    "auto": ["method=auto"],
    "lora": ["architecture.adapter=lora", "architecture.widths=[]", "architecture.rank=2", "prior.epochs=6"],
}
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture
def exported(pbb, once):
    """Leaves a run in `run`, its export in `out`, and labelled tickets in new.csv."""

    def of(kind):
        def build():
            tickets(200, seed=1).to_csv("new.csv", index=False)
            succeed(pbb, "train", *TINY, *save_tickets(), *save_encoder(), *KINDS[kind], "hydra.run.dir=run")
            succeed(pbb, "export", "run", "--out", "out")

        once(f"encoder-{kind}", build)

    return of


@pytest.fixture
def own_hub(tmp_path, monkeypatch):
    """Returns a function that puts a revision of `some/model` into the hub's cache, which is all that is read."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    model = tmp_path / "hub" / "models--some--model"

    def publish(seed):
        save_encoder(model / "snapshots" / (commit := str(seed) * 40), seed)
        (model / "refs").mkdir(exist_ok=True)
        (model / "refs" / "main").write_text(commit)

    return publish


def embeddings_in(frame, *overrides):
    split = read_table_split(frame.to_csv(index=False), "dataset.target=team", *overrides)
    return split.train.inputs[np.argsort(split.rows.positions)][:, 1:]


def test_an_embedding_is_the_mean_of_the_models_last_states_whatever_the_padding():
    frame = tickets(40)
    found = embeddings_in(frame, *save_encoder())
    model = transformers.AutoModel.from_pretrained("encoder")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file="encoder/tokenizer.json")
    with torch.no_grad():
        due = [model(**tokenizer(text, return_tensors="pt"))[0].mean(1) for text in frame.message]
    torch.testing.assert_close(found, torch.cat(due), rtol=1e-4, atol=1e-5)


def test_embeddings_are_computed_once_for_each_encoder(monkeypatch, tmp_path):
    calls, forward = [], TextEncoder.forward
    monkeypatch.setattr(TextEncoder, "forward", lambda *both: calls.append(1) or forward(*both))
    first, count = embeddings_in(tickets(40), *save_encoder()), len(calls)
    assert embeddings_in(tickets(40), "dataset.encoder=encoder", "prior.fraction=0.7").equal(first)
    assert len(calls) == count > 0
    (file,) = (tmp_path / "cache" / "text-cache").iterdir()
    assert file.stat().st_mode & 0o077 == 0
    file.write_bytes(b"damaged")
    assert embeddings_in(tickets(40), "dataset.encoder=encoder").equal(first)
    assert not embeddings_in(tickets(40), *save_encoder(seed=1)).allclose(first, atol=0.01)


def test_a_run_says_how_many_texts_were_cut_short_and_what_it_assumes(pbb):
    frame = tickets(100)
    cut = (frame.message.str.split().map(len) > 9).sum()
    outcome = succeed(pbb, "train", *TINY, *save_tickets(frame), *save_encoder(), "dataset.tokens=9")
    assert f"{cut} of 100 texts are cut short at 9 tokens" in flat(outcome.err)
    assert "The encoder never saw these rows" in flat(outcome.out)


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_and_its_export_work_from_raw_sentences(pbb, exported, kind):
    exported(kind)
    assert read_result(Path("run"))["certificate"]["zero_one"]["value"] < 0.5
    due = pd.read_csv("new.csv").team
    assert (labels(pbb, "run", "new.csv") == due).mean() > 0.7
    succeed(pbb, "check", "run", "new.csv")
    assert "encoder.onnx is the certified encoder" in flat(succeed(pbb, "verify", "out").out)
    assert not any(str(Path.cwd()).encode() in file for file in contents("out").values())
    shutil.rmtree("encoder")
    found = labels(pbb, "out", "new.csv")
    assert (found == due).mean() > 0.7
    assert run_script("out", "new.csv").stdout.split() == found and run_script("out").returncode == 0
    succeed(pbb, "check", "out", "new.csv")
    assert_refused(pbb("predict", "run", "new.csv"), "does not exist")
    assert_refused(pbb("verify", "out"), "does not exist")


def test_only_the_adapters_and_the_head_are_stochastic_or_stored(exported):
    exported("lora")
    stored = stored_tensors({"folder": Path("run")})
    stochastic = {name: each for name, each in stored.items() if name.startswith("posterior.mean.")}
    # Four projections have two factors of 2 × 32 each, and the head has 3 × 33 weights.
    assert sum(each.numel() for each in stochastic.values()) == 4 * 2 * 64 + 99
    assert all(each.any() for each in stochastic.values())
    fixed = [each for name, each in stored.items() if name.startswith("fixed.") and each.is_floating_point()]
    assert fixed and all(each.dim() < 2 for each in fixed)


@pytest.mark.parametrize("kind", ["auto", "lora"])
def test_a_changed_encoder_is_noticed(pbb, exported, kind):
    exported(kind)
    shutil.move("encoder", "moved")
    succeed(pbb, "verify", "run", "dataset.encoder=moved")
    save_encoder(seed=1)
    for command in (["predict", "run", "new.csv"], ["export", "run"], ["certify", "run"]):
        assert_refused(pbb(*command), "has changed")
    assert pbb("verify", "run").status != 0


@pytest.mark.parametrize("name", ["encoder.onnx", "tokenizer.json"])
def test_an_export_with_other_files_for_its_encoder_fails(pbb, exported, name):
    exported("lora")
    if name == "tokenizer.json":
        tokenizer = json.loads(Path("out", name).read_text())
        tokenizer["model"]["vocab"]["secret"] = 1
        Path("out", name).write_text(json.dumps(tokenizer))
    else:
        onnx = pytest.importorskip("onnx")
        graph = onnx.load("out/encoder.onnx")
        table = next(each for each in graph.graph.initializer if "word_embeddings" in each.name)
        values = onnx.numpy_helper.to_array(table).copy()
        values[0] *= -1  # for unknown words, which no training row has
        table.raw_data = values.tobytes()
        onnx.save(graph, "out/encoder.onnx")
    record = json.loads(Path("out/export.json").read_text())
    record["files"][name] = sha256_of(Path("out", name))
    Path("out/export.json").write_text(json.dumps(record))
    assert_fails(pbb("verify", "out"), f"{name} is not")


def test_a_run_keeps_to_the_revision_that_it_recorded(pbb, train, own_hub):
    own_hub(1)
    result = train(*save_tickets(), "dataset.encoder=some/model", "method=auto")
    assert "1" * 40 in (result["folder"] / "result.json").read_text()
    before = labels(pbb, result["folder"], "tickets.csv")
    own_hub(2)
    assert labels(pbb, result["folder"], "tickets.csv") == before
    succeed(pbb, "verify", result["folder"])


def test_a_sweep_compares_the_frozen_encoder_with_adapters():
    arguments = [
        "dataset=table",
        "dataset.path=a.csv",
        "dataset.encoder=a/b",
        "architecture.adapter=null,lora",
    ]
    frozen, adapted = (job.config for job in plan(arguments, sweep=True).jobs)
    assert (frozen.has_adapters, adapted.has_adapters) == (False, True)
    assert adapted.certify.draws < frozen.certify.draws


def test_short_texts_go_through_adapters_in_larger_chunks():
    sizes = []
    for load in (1.0, 0.25):
        Chunker(4).run(32, lambda chunks: sizes.append(len(chunks)), load)
    split = read_table_split(tickets(40).to_csv(index=False), *save_encoder(), "architecture.adapter=lora")
    layer, rows = EncodeTexts("encoder", split.schema), split.train.inputs
    assert sizes == [8, 2] and 2 * layer.load_of(rows) < layer.load_of(torch.ones_like(rows)) <= 1


def edit_config(**changes):
    path = Path("encoder/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_no_code_of_a_models_is_run(pbb):
    settings = [*TINY, *save_tickets(tickets(100)), *save_encoder()]
    Path("encoder/own.py").write_text("open('ran', 'w')\nclass Model: pass")
    edit_config(auto_map={"AutoModel": "own.Model"}, attn_implementation="some/kernel")
    succeed(pbb, "train", *settings)
    edit_config(model_type="own")
    assert_refused(pbb("train", *settings), "runs no other code")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (
            lambda: Path("encoder/model.safetensors").rename("encoder/pytorch_model.bin"),
            "no model.safetensors",
        ),
        (lambda: Path("encoder/model.safetensors").write_text("?"), "cannot encode texts"),
        (lambda: save_file(dict([*load_file(f := "encoder/model.safetensors").items()][1:]), f), "lacks"),
        (lambda: Path("encoder/tokenizer.json").write_text("?"), "damaged"),
        (lambda: Path("encoder/config.json").write_text("?"), "damaged"),
        (lambda: save_tickets(tickets(100).assign(message=np.arange(100) % 7)), "no column is read as text"),
    ],
)
def test_an_encoder_that_cannot_be_used_is_refused(pbb, damage, words):
    settings = [*save_tickets(tickets(100)), *save_encoder()]
    damage()
    assert_refused(pbb("train", *TINY, *settings), words)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("dataset.encoder=some/other", "Check its name and the network"),
        ("dataset.encoder=./absent", "does not exist"),
        ("dataset.encoder=a/b/c", "neither a folder nor a model"),
        ("architecture.adapter=lora", "Set dataset.encoder"),
        ("dataset.tokens=64", "without dataset.encoder"),
    ],
)
def test_a_wrong_name_or_setting_gets_its_remedy(pbb, own_hub, override, words):
    assert_refused(pbb("train", *save_tickets(), override), words)


@pytest.mark.parametrize(("module", "extra"), [("transformers", "text"), ("peft", "lora")])
def test_a_missing_extra_is_named(pbb, monkeypatch, module, extra):
    settings, find = [*save_tickets(), *save_encoder(), "architecture.adapter=lora"], importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == module else find(name))
    assert_refused(pbb("train", *settings), f"pip install '.[{extra}]'")


def test_the_real_minilm_reads_meaning(pbb, train, monkeypatch):
    monkeypatch.delenv("no_proxy")
    try:
        hub.hf_hub_download(MINILM, "model.safetensors")
    except Exception as error:
        pytest.skip(f"{MINILM} is out of reach: {error}")
    folder = train(*save_tickets(tickets(150)), f"dataset.encoder={MINILM}", "method=auto")["folder"]
    # The training rows have none of these words.
    Path("new.txt").write_text("I want my money back\nI cannot sign in\nMy package has not arrived\n")
    assert labels(pbb, folder, "new.txt") == ["billing", "login", "shipping"]
