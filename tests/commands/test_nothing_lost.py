"""A command that fails leaves what was there, and the API leaves its caller as it found them."""

import errno
import random
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from support import TINY, assert_refused, blobs, contents, rewrite_weights, succeed

from pbb_cli import api
from pbb_cli.store.folders import locked


@pytest.mark.parametrize("step", range(1, 7))
def test_a_second_export_on_a_full_disk_leaves_the_first(pbb, train, data, monkeypatch, step):
    folder = train(*data)["folder"]
    succeed(pbb, "export", folder, "--out=out")
    before, calls = contents("out"), []

    def fill_the_disk(descriptor):
        calls.append(descriptor)
        if len(calls) == step:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", fill_the_disk)
    assert_refused(pbb("export", folder, "--out=out", "--predictor=prior"), "disk is full", status=1)
    assert contents("out") == before


def test_an_export_that_is_interrupted_while_it_swaps_puts_the_first_back(pbb, train, data, monkeypatch):
    folder = train(*data)["folder"]
    succeed(pbb, "export", folder, "--out=out")
    before, rename, calls = contents("out"), Path.rename, []

    def interrupting(path, target):
        calls.append(path)
        if len(calls) == 9:
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupting)
    assert pbb("export", folder, "--out=out", "--predictor=prior").status == 130
    assert contents("out") == before


def test_an_export_waits_for_another_into_the_same_folder(train, data, monkeypatch):
    run, is_waiting = api.load(train(*data)["folder"]), threading.Event()
    monkeypatch.setattr("pbb_cli.store.folders.log.info", lambda *_: is_waiting.set())
    Path("out").mkdir()
    exporter = threading.Thread(target=run.export, args=("out",))
    with locked(Path("out")):
        exporter.start()
        assert is_waiting.wait(60) and not Path("out/export.json").exists()
    exporter.join()
    assert api.load_export("out").verify().passed


def test_a_users_bound_is_tried_before_training_and_a_late_failure_keeps_the_weights(pbb, data):
    command = ["train", *TINY, *data, "prior=random", "certify.target=own.py:bound", "hydra.run.dir=run"]
    Path("own.py").write_text("def bound(risk, kl, n, delta):\n    return 1 / 0\n")
    outcome = pbb(*command)
    assert_refused(outcome, "ZeroDivisionError")
    assert "epoch" not in outcome.err and not Path("run").exists()


def test_trained_weights_outlive_a_refusal_that_comes_after_them(pbb, data):
    Path("own.py").write_text("def bound(risk, kl, n, delta):\n    return 1 if risk == 0.1 else -1\n")
    assert_refused(
        pbb("train", "method=gibbs", *data, "certify.target=own.py:bound", "hydra.run.dir=run"), "returned -1"
    )
    weights = Path("run/weights.safetensors").read_bytes()
    Path("own.py").write_text("def bound(risk, kl, n, delta):\n    return 0.75\n")

    rewrite_weights(Path("run"), lambda tensors: next(iter(tensors.values())).add_(1), rehash=False)
    assert_refused(pbb("resume", "run", "--allow-code"), "not the file that the run wrote")
    Path("run/weights.safetensors").write_bytes(weights)
    assert "0.7500" in succeed(pbb, "resume", "run", "--allow-code").out


def test_resume_prints_no_certificate_for_damaged_weights(pbb, data, in_process):
    succeed(pbb, "train", "-m", *TINY, *data, "seed=0,1", "hydra.sweep.dir=sweep")
    Path("sweep/1/weights.safetensors").write_bytes(b"damaged")
    outcome = pbb("resume", "sweep/1")
    assert_refused(outcome, "not the file that the run wrote")
    assert not outcome.out
    outcome = pbb("resume", "sweep", "--allow-code")
    assert outcome.status == 1 and "Job 1 is left out" in outcome.err


class Noisy(torch.nn.Linear):
    """It draws from every global generator, and turns a flag, as a user's code may."""

    def forward(self, x):
        random.random(), np.random.random(), torch.rand(1)
        torch.backends.cudnn.benchmark = True
        return super().forward(x)


def test_the_api_leaves_the_callers_generators_and_flags(monkeypatch):
    def state():
        flags = (
            torch.backends.cudnn.benchmark,
            torch.get_deterministic_debug_mode(),
            torch.get_num_threads(),
        )
        return random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist(), flags

    seeded = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded.append)  # which a CPU run must leave alone
    (x, y), module = blobs(100), Noisy(6, 3)
    before = state()
    run = api.train_on(x, y, {"prior.epochs": 1, "train.epochs": 1, "certify.draws": 200}, module=module)
    assert state() == before
    for call in (
        run.export,
        lambda: run.predict(x),
        lambda: run.verify(draws=200),
        lambda: api.assess(y, model=module, x=x),
    ):
        call()
        assert state() == before
    assert not seeded
