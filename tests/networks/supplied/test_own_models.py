"""`architecture=custom`."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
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
from torch import distributions

from pbb_cli.runtime.seeds import shuffled_rows

MODELS = '''
import torch
from torch import nn

open("imported", "w").close()


class Transformer(nn.Module):
    def __init__(self, input_shape, classes):
        super().__init__()
        self.embed = nn.Embedding(classes + 2, 8)
        self.position = nn.Parameter(torch.zeros(input_shape[0], 8))
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.out = nn.Linear(8, classes + 2, bias=False)
        self.out.weight = self.embed.weight
        self.classes = classes

    def forward(self, tokens):
        return self.out(self.encoder(self.embed(tokens) + self.position).mean(1))[:, : self.classes]


class Padded(nn.Module):
    """Token 0 pads the end of a sequence, which has at least two tokens."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(99, 8, padding_idx=0), nn.Linear(8, 2)
        self.encode = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)

    def forward(self, tokens):
        assert tokens[:, :2].all() and ((tokens[:, 1:] == 0) >= (tokens[:, :-1] == 0)).all()
        return self.head(self.encode(self.embed(tokens), src_key_padding_mask=tokens == 0)[:, 0])


class MixesOnlyRealTokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(5, 2)

    def forward(self, tokens):
        return self.head(tokens - (tokens > 1).float().mean(0))


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(1, 4, (1, 3)), nn.BatchNorm2d(4), nn.LazyLinear(3)
        self.conv.bias.requires_grad_(False)
        self.constant = torch.randn(3)

    def forward(self, x):
        return self.head(self.norm(self.conv(x)).view(len(x), -1)) + self.constant


class Remembers(nn.Module):
    """Keeps the labels that the gradient reveals, where no KL sees them."""

    def __init__(self):
        super().__init__()
        self.linear, self.seen = nn.Linear(6, 3), {}

    def forward(self, x):
        keys = [tuple(row) for row in x.tolist()]
        logits = self.linear(x)
        if logits.requires_grad:
            logits.register_hook(lambda grad: self.seen.update(zip(keys, grad.argmin(1).tolist())))
            return logits
        return logits + torch.tensor([[50.0 * (self.seen.get(key) == k) for k in range(3)] for key in keys])


def mixes_the_batch():
    return nn.Sequential(nn.Linear(6, 3), nn.BatchNorm1d(3, track_running_stats=False))


def dense():
    return nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3))


def wrong_outputs():
    return nn.Linear(6, 1)
'''
BRIEF = [setting for setting in TINY if "widths" not in setting]


@pytest.fixture(autouse=True)
def models():
    Path("my_models.py").write_text(MODELS)
    yield
    sys.modules.pop("my_models", None)


def custom(name):
    return ["architecture=custom", f"architecture.target=my_models:{name}"]


def padded_tokens():
    generator = np.random.default_rng(0)
    tokens = generator.integers(1, 99, (200, 5)) * (np.arange(5) < generator.integers(2, 6, (200, 1)))
    return tokens, save_arrays("a.npz", tokens, generator.integers(2, size=200))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("prior", [[], ["prior=random", "dataset.classes=[0,1]"]])
def test_a_model_that_refuses_empty_sequences_is_certified_and_exported(pbb, train, prior):
    tokens, data = padded_tokens()
    folder = train(*data, *custom("Padded"), "architecture.inputs=integers", *prior)["folder"]
    succeed(pbb, "export", folder, "--allow-code")
    assert "checks out" in succeed(pbb, "verify", folder, "--allow-code").out
    shipped = json.loads((folder / "export" / "examples.json").read_text())["inputs"]
    assert not any(row in tokens.tolist() for row in shipped)  # V14
    Path("a.npz").rename("new.npz")
    succeed(pbb, "predict", folder / "export", "new.npz", "--allow-code")


def test_a_fault_that_only_real_examples_show_is_found_before_training(pbb, monkeypatch):
    monkeypatch.setattr("pbb_cli.networks.prior._prior_numbers", None)
    settings = [*padded_tokens()[1], *custom("MixesOnlyRealTokens"), "architecture.inputs=raw"]
    assert_refused(pbb("train", *BRIEF, *settings), "changes with the rest of its batch", status=1)


@pytest.mark.parametrize("method", ["auto", "per_example"])
def test_v3_a_transformer_learns_with_every_weight_in_the_kl_once(train, tmp_path, method):
    tokens = np.random.default_rng(0).integers(4, size=(400, 5))
    data = save_arrays(tmp_path / "a.npz", tokens, (tokens == 3).any(1))
    result = train(
        *data,
        *custom("Transformer"),
        "architecture.inputs=integers",
        "prior.epochs=12",
        f"certify.method={method}",
    )
    tensors = {name: value.double() for name, value in stored_tensors(result).items()}
    names = [name.removeprefix("prior.mean.") for name in tensors if name.startswith("prior.mean.")]
    laws = [
        [
            distributions.Normal(tensors[f"{who}.mean.{name}"], tensors[f"{who}.scale.{name}"])
            for who in ("posterior", "prior")
        ]
        for name in names
    ]
    (term,) = result["certificate"]["zero_one"]["terms"]
    assert len(names) == 14 and term["kl"] == pytest.approx(
        sum(float(distributions.kl_divergence(*pair).sum()) for pair in laws)
    )
    assert term["empirical"] < 0.1 and term["monte_carlo"]["method"] == method.replace("auto", "blocks")
    assert (
        "without seeing the bound set" in " ".join(result["assumptions"][3:]) and "Assumed:" in result["out"]
    )


def test_torchvisions_resnet18_is_certified(train, tmp_path):
    data = save_arrays(tmp_path / "a.npz", *blobs(42, shape=(3, 8, 8)))
    settings = [
        "architecture=custom",
        "architecture.target=torchvision.models:resnet18",
        "architecture.stochastic=[fc,'*.bn2']",
        "prior.trains=stochastic",
    ]
    result = train(
        *data,
        *settings,
        "prior.epochs=1",
        "prior.batch_size=20",
        "train.epochs=1",
        "certify.draws=4",
        "test.ensemble=1",
    )
    assert len(stored_tensors(result, "posterior.mean.")) == 2 + 2 * 8 and result["certificate"]


def test_starting_weights_and_frozen_parameters_are_kept(pbb, train, tmp_path):
    (x, y), start = (
        blobs(200, shape=(1, 3, 4)),
        {"conv.weight": torch.randn(4, 1, 1, 3), "conv.bias": torch.arange(4.0)},
    )
    start |= {f"norm.{name}": torch.ones(4) for name in ("weight", "bias", "running_mean", "running_var")}
    save_file(start | {"head.weight": torch.zeros(1000, 24)}, "start.safetensors")
    torch.save({"state_dict": start}, "start.pt")
    settings = [
        *custom("Plain"),
        "architecture.stochastic=[head]",
        "prior.trains=stochastic",
        "dataset.channels=first",
    ]
    first = train(*save_arrays(tmp_path / "a.npz", x, y), *settings, "architecture.weights=start.safetensors")
    for name in ("conv.weight", "conv.bias"):
        assert torch.equal(stored_tensors(first)[f"fixed.model.net.{name}"], start[name])
    x[shuffled_rows(200, 0, "split")[100:]] *= 3  # V2
    second = train(*save_arrays(tmp_path / "b.npz", x, y), *settings, "architecture.weights=start.pt")
    assert same_tensors(*(stored_tensors(run, "prior.", "fixed.") for run in (first, second)))
    Path("start.safetensors").unlink()
    assert pbb("certify", first["folder"], "--allow-code", "hydra.run.dir=again").status == 0
    assert read_result(tmp_path / "again")["certificate"] == first["certificate"]


@pytest.mark.parametrize("method", [[], ["method=sensitivity", "method.sgd_epochs=1", "certify.draws=50"]])
def test_v3_a_module_that_remembers_outside_its_tensors_is_refused(pbb, tmp_path, method):
    generator = np.random.default_rng(0)
    data = save_arrays(tmp_path / "a.npz", generator.normal(size=(100, 6)), generator.integers(3, size=100))
    outcome = pbb("train", *BRIEF, *data, *custom("Remembers"), "prior=random", *method)
    assert_refused(outcome, "remembers", status=1)


def test_v6_a_model_whose_code_has_changed_is_refused(pbb, train, data):
    folder = train(*data, "architecture=custom", "architecture.target=my_models.py:dense")["folder"]
    Path("my_models.py").write_text(MODELS.replace("nn.Tanh()", "nn.Softplus()"))
    assert_refused(pbb("certify", folder, "--allow-code"), "no longer gives the outputs")


def test_a_stored_run_imports_nothing_without_consent(pbb, train, data, tmp_path):
    folder = train(*data, "architecture=custom", "architecture.target=my_models.py:dense")["folder"]
    Path("imported").unlink()
    assert pbb("table", folder).status == pbb("report", folder).status == pbb("resume", folder).status == 0
    assert_refused(pbb("certify", folder), "--allow-code")
    (folder / "result.json").unlink()
    assert_refused(pbb("resume", folder), "--allow-code")
    assert not Path("imported").exists()
    assert pbb("resume", folder, "--allow-code").status == 0 and Path("imported").exists()


class Explodes:
    def __reduce__(self):
        return Path.touch, (Path("exploded"),)


@pytest.mark.parametrize(
    ("overrides", "words", "status"),
    [
        (custom("absent"), "Cannot import", 2),
        (custom("wrong_outputs"), "each of the 3 classes", 2),
        (custom("Plain"), "fails on a batch of shape (2, 6)", 2),
        (custom("mixes_the_batch"), "rest of its batch", 1),
        ([*custom("Remembers"), "architecture.weights=pickled.pt"], "state_dict()", 2),
        ([*custom("Remembers"), "architecture.weights=other.pt"], "fits only 0", 2),
    ],
)
def test_a_bad_model_is_refused(pbb, data, overrides, words, status):
    torch.save({"w": Explodes()}, "pickled.pt")
    torch.save({"w": torch.ones(1)}, "other.pt")
    assert_refused(
        pbb("train", *BRIEF, *data, *overrides),
        words,
        status=status,
    )
    assert not Path("exploded").exists()
