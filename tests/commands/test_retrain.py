"""`verify --full` fails a prior only if the run's own arithmetic gives another."""

import shutil
from dataclasses import replace

import pytest
import torch
from support import ROOT, TINY, assert_fails, flat, read_result, rewrite_weights, succeed

from pbb_cli import fitting
from pbb_cli.networks.training import loop
from pbb_cli.networks.training.schedule import Timetable
from pbb_cli.runtime import environment, processor
from pbb_cli.store.documents import write_document
from pbb_cli.store.run_folder import RunFolder

SAME = "Training again gave the same prior"


def not_established(outcome):
    assert outcome.status == 0 and SAME not in flat(outcome.out), outcome
    assert flat(outcome.out).endswith("--full did not confirm the prior.")
    return flat(outcome.out.partition("Not established")[2])


def move_to_another_machine(monkeypatch):
    monkeypatch.setattr(processor, "rounding", lambda: "other")
    rate = Timetable.rate
    monkeypatch.setattr(Timetable, "rate", lambda *arguments: rate(*arguments) * (1 + 1e-5))


def test_another_processor_is_no_alteration(pbb, train, data, monkeypatch):
    folder = train(*data)["folder"]
    move_to_another_machine(monkeypatch)
    assert "(here other)" in not_established(pbb("verify", folder, "--full", "--draws=200"))


def test_other_code_under_the_same_version_number_is_no_alteration(pbb, train, data, monkeypatch, tmp_path):
    folder = train(*data)["folder"]
    edited = shutil.copytree(ROOT / "src" / "pbb_cli", tmp_path / "edited")
    (edited / "networks" / "training" / "loop.py").write_text("")
    monkeypatch.setattr(environment, "__file__", str(edited / "runtime" / "environment.py"))
    monkeypatch.setattr(environment, "_source_hash", environment._source_hash.__wrapped__)
    monkeypatch.setattr(Timetable, "rate", lambda *arguments: 0.5)
    assert "trained with source" in not_established(pbb("verify", folder, "--full", "--draws=200"))


def test_equal_priors_settle_it_on_any_processor(pbb, train, data, monkeypatch):
    folder = train(*data)["folder"]
    monkeypatch.setattr(processor, "name", lambda: "another")
    assert SAME in flat(succeed(pbb, "verify", folder, "--full", "--draws=200").out)


def test_a_run_is_trained_again_in_the_precision_that_auto_chose(pbb, train, data, monkeypatch):
    folder = train(*data)["folder"]
    monkeypatch.setattr(processor, "has_bfloat16", lambda: True)
    assert SAME in flat(succeed(pbb, "verify", folder, "--full", "--draws=200").out)
    folder = train(*data)["folder"]
    assert SAME in flat(succeed(pbb, "verify", folder, "--full", "--draws=200").out)
    monkeypatch.setattr(processor, "has_bfloat16", lambda: False)
    monkeypatch.setattr(processor, "name", lambda: "an older one")
    assert "cannot be repeated here" in not_established(pbb("verify", folder, "--full", "--draws=200"))


def test_a_gpus_run_is_not_trained_again_on_a_cpu(pbb, train, data, monkeypatch):
    with monkeypatch.context() as patch:
        real = fitting.environment_for
        patch.setattr(fitting, "environment_for", lambda *arguments: real(*arguments) | {"device": "H100"})
        folder = train(*data)["folder"]
    assert "device H100 (here cpu)" in not_established(pbb("verify", folder, "--full", "--draws=200"))


def test_a_run_that_was_resumed_on_another_machine_is_no_alteration(pbb, data, monkeypatch):
    save = loop.Trainer._state

    def interrupt(trainer):
        if len(trainer._history) > 1:
            raise KeyboardInterrupt
        return save(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(loop.Trainer, "_state", interrupt)
        move_to_another_machine(patch)
        assert pbb("train", *TINY, *data, "hydra.run.dir=run").status == 130
    succeed(pbb, "resume", "run")
    assert "Parts of the run were trained" in not_established(pbb("verify", "run", "--full", "--draws=200"))


def test_a_prior_that_another_machine_shared_is_no_alteration(pbb, data, monkeypatch, in_process, tmp_path):
    train_job = fitting._train

    def first_job_elsewhere(context, split, folder):
        with monkeypatch.context() as patch:
            if folder.path.name == "0":
                move_to_another_machine(patch)
                context = replace(context, environment=context.environment | {"rounding": "other"})
            train_job(context, split, folder)

    monkeypatch.setattr(fitting, "_train", first_job_elsewhere)
    succeed(pbb, "train", "-m", *TINY, *data, "objective=quad,bbb", "hydra.sweep.dir=s")
    assert "resumed_from" in read_result(tmp_path / "s" / "1")["trained_with"]
    assert "Parts of the run were trained" in not_established(pbb("verify", "s/1", "--full", "--draws=200"))


def test_a_copy_that_was_certified_with_another_delta_is_no_alteration(pbb, train, data):
    folder = train(*data, "method=recursive", "method.stages=3")["folder"]
    succeed(pbb, "certify", folder, "certify.delta=0.001", "hydra.run.dir=copy")
    assert "certify.delta=0.025" in not_established(pbb("verify", "copy", "--full", "--draws=200"))


def test_supplied_code_that_draws_its_own_random_numbers_is_no_alteration(pbb, train, data, tmp_path):
    (tmp_path / "own.py").write_text(
        "import random, torch\n"
        "class Shaken(torch.nn.Linear):\n"
        "    def forward(self, x): return super().forward(x + self.training * random.random())\n"
        "def make(): return Shaken(6, 3)"
    )
    folder = train(*data, "architecture=custom", "architecture.target=own.py:make")["folder"]
    assert "supplied code, which" in not_established(
        pbb("verify", folder, "--full", "--allow-code", "--draws=200")
    )


def test_editing_the_results_record_does_not_excuse_an_altered_prior(pbb, train, data):
    folder = train(*data)["folder"]

    def move_both(tensors):
        for role in ("prior", "posterior"):
            tensors[f"{role}.mean.dense1.bias"] += torch.tensor(1e-6)

    rewrite_weights(folder, move_both)
    result = RunFolder(folder).read_result()
    elsewhere = {"processor": "another", "torch": "2.9"}
    write_document(folder / "result.json", replace(result, environment=result.environment | elsewhere))
    assert_fails(pbb("verify", folder, "--full", "--draws=200"), "The prior was altered")
    write_document(folder / "result.json", replace(result, trained_with=result.trained_with | elsewhere))
    assert_fails(pbb("verify", folder), "trained_with")


@pytest.mark.parametrize("name", ["backprop", "images"])
def test_a_run_of_format_1_is_never_called_altered(pbb, tmp_path, name):
    shutil.copytree(ROOT / "tests" / "released" / "47cb102", tmp_path, dirs_exist_ok=True)
    printed = flat(succeed(pbb, "verify", name, "--full", "--draws=200").out)
    assert SAME in printed or "does not record the processor" in printed
