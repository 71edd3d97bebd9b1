"""Whole runs on a CUDA card: a real one if there is one, and otherwise the pretended one of `tests/card.py`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from card import CARD, pretending
from support import blobs, choosing, customers, save_arrays, save_table
from torch import nn

from pbb_cli import api, components
from pbb_cli.errors import InputError
from pbb_cli.methods import sensitivity
from pbb_cli.methods.auto import sample as auto_sample

IS_REAL = torch.cuda.is_available()


@pytest.fixture
def card(monkeypatch):
    if IS_REAL:
        yield None
    else:
        with pretending(monkeypatch) as pretended:
            yield pretended


@pytest.fixture
def on_card(card, train):
    def run(*overrides):
        result = train(*overrides, "device=cuda", "train.cuda_graph=true")
        assert result["environment"]["device"].startswith("cuda:0")
        return result

    return run


def test_the_card_refuses_a_mix_of_devices(card):
    there, here = torch.ones(3, device=CARD), torch.ones(3)
    assert (there[:2] * here.sum()).device == CARD and there.cpu().is_cpu and here.to(there).is_cuda
    for mistake in (lambda: there + here, lambda: torch.cat([here, there]), lambda: here[there.long()]):
        with pytest.raises(RuntimeError, match="device"):
            mistake()
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(there)


@pytest.mark.usefixtures("any_keys")
@pytest.mark.parametrize("method", [name for name in components.names("method") if name != "assess"])
def test_every_method_keeps_to_one_device(on_card, pbb, monkeypatch, method):
    monkeypatch.setattr(auto_sample, "FOLDS", 2)
    monkeypatch.setattr(sensitivity, "_BISECTIONS", 2)
    monkeypatch.setattr(sensitivity, "_DRAWS_FOR_SEARCH", 200)
    x = np.random.default_rng(0).normal(size=(400, 3)).round(4)
    frame = pd.DataFrame(x, columns=list("abc")).assign(unit=np.arange(400) // 8, y=(x[:, 0] > 0).astype(int))
    frame[320:].to_csv("test.csv", index=False)
    brief = ["epochs=1", "draws=4", "stages=2", "sgd_epochs=2", "hypotheses=20"]
    result = on_card(
        *choosing(method),
        *save_table(Path("a.csv"), frame[:320]),
        *("dataset.group=unit", "dataset.classes=[0,1]", "dataset.test_path=test.csv"),
        *(f"method.{setting}" for setting in brief),
        "architecture.widths=[2]",
    )
    assert bool(result["certificate"]) == (result["has_bound"] and method != "own_kl") and result["test"]
    assert bool(result["unverified"]) == (method == "own_kl")
    if result["certificate"]:
        outcome = pbb("verify", result["folder"], "device=cuda", "--allow-code")
        assert outcome.status == 0, outcome.out + outcome.err


@pytest.mark.usefixtures("any_keys")
@pytest.mark.parametrize(
    "settings",
    [
        "architecture=cnn4 prior.optimizer=muon prior.flip=true prior.shift=1 prior.erase=2 prior.sigma=auto",
        "architecture=cnn4 prior=random distribution=laplace objective=lambda optimizer=sgld",
        "architecture=cnn4 prior=random certify.method=per_example",
        "architecture=compact architecture.whiten=true train.class_weights=balanced objective=kl",
        "architecture=gabor prior=random architecture.widths=[] objective.loss=zero_one",
        "architecture=lean prior=random",
        "architecture=lean prior=random architecture.mirror=true architecture.patterns=3 architecture.detail=1",
        "prior.optimizer=entropy_sgd prior.inner_steps=2 certify.noise=0.1 certify.predictor=exact_vote",
        "certify.predictor=vote certify.voters=3 certify.unlabelled=test",
        "certify.method=full test.vote=majority train.max_kl=0.01 prior.noise=true",
        "certify.per_class=true architecture.stochastic=[output]",
    ],
)
def test_the_options_for_images_keep_to_one_device(on_card, settings):
    images, labels = blobs(200, shape=(1, 8, 8))
    data = save_arrays("images.npz", images[:160], labels[:160], test=(images[160:], labels[160:]))
    result = on_card(*data, "certify.draws=30", "train.epochs=1", "train.batch_size=50", *settings.split())
    assert result["certificate"]["zero_one"]["value"] <= 1


@pytest.mark.parametrize(
    "settings",
    [
        "certify.metrics=[precision,recall] certify.positive=yes certify.threshold=0.3",
        "certify.metrics=[error,coverage] certify.abstain=0.2",
        "dataset.target=income dataset.regression=true",
    ],
)
def test_the_metrics_of_a_table_keep_to_one_device(on_card, settings):
    assert on_card(*save_table(Path("a.csv"), customers(300)), *settings.split())["certificate"]


def test_a_comparison_of_two_runs_keeps_to_one_device(on_card, pbb, data):
    certified, other = on_card(*data), on_card(*data, "method=erm")
    arguments = (f"certify.predictor={other['folder']}", "certify.unlabelled=test", "device=cuda")
    outcome = pbb("certify", certified["folder"], *arguments)
    assert outcome.status == 0 and "on cuda" in outcome.err, outcome.err


class MovesItsInput(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.norm, self.output = nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 3)

    def forward(self, x):
        with torch.backends.cudnn.flags(enabled=False):
            return self.output(self.norm(self.hidden(x.to(CARD))).relu())


def test_a_users_forward_may_move_its_input_to_the_card(card):
    settings = {"prior.epochs": 5, "prior.lr": 0.02, "train.epochs": 1, "certify.draws": 500}
    x, y = blobs(400)
    run = api.train_on(x, y, settings, module=MovesItsInput(), folder="run")
    assert run.result.main_certificate.value < 0.3
    with pytest.raises(InputError, match="use the device of its input"):
        api.train_on(x, y, settings | {"device": "cpu"}, module=MovesItsInput(), folder="other")


def test_inputs_that_would_crowd_the_card_go_there_in_batches(on_card, card, monkeypatch):
    x, y = blobs(2000, shape=(40,))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (x.nbytes // 2, 8 << 30))
    result = on_card(*save_arrays("wide.npz", x, y))
    assert result["certificate"]["zero_one"]["value"] < 0.1
    assert IS_REAL or card.most_bytes_sent < x.nbytes
