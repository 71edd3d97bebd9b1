"""Ways to a certificate below the true risk. Each test needs only the commands and `api`."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file
from scipy import stats
from support import CASES, TINY, assert_fails, assert_refused, save_arrays, save_table, succeed
from torch import nn

from pbb_cli import api
from pbb_cli.loading import load_split
from pbb_cli.methods.auto import Auto
from pbb_cli.networks.training import sampler
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU, Stream
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.weights_file import read_weights_file, write_weights_file
from scripts.made_up_tables import slow_series

BRIEF = [setting for setting in TINY if "widths" not in setting]
META = ["method=meta", "method.draws=5", "train.epochs=5"]


@pytest.fixture(autouse=True)
def small_pool_of_noise(monkeypatch):
    """Drawing the usual pool would take longer than an epoch here."""
    monkeypatch.setattr(sampler, "_SPARE", 1 << 15)


def test_v7_an_export_that_is_trained_further_and_exported_again_gets_new_noise():
    """The classes are Gaussians two deviations apart, so a linear network's risk has a closed form."""
    settings = {"prior": "random", "prior.sigma": 0.3, "architecture.inputs": "raw", "certify.enabled": False}
    settings |= {"dataset.classes": [0, 1], "dataset.mean": 0, "dataset.std": 1, "train.batch_size": 1000}
    settings |= {"optimizer": "adam", "optimizer.lr": 0.02, "objective": "bbb", "objective.kl_penalty": 3}
    for trial in range(4):
        generator, module = np.random.default_rng(trial), nn.Linear(100, 2, bias=False)
        module.weight.data.zero_()[1, 0] = 3
        for epochs in (0, 30):
            x, y = generator.normal(size=(1000, 100)), generator.integers(2, size=1000)
            x[:, 0] += 2 * y - 1
            run = api.train_on(x, y, settings | {"train.epochs": epochs}, module=module)
            certificate = run.export().certificate
            module.weight.data = load_file(run.folder / "export" / "model.safetensors")["model.net.weight"]
        direction = module.weight.data[1] - module.weight.data[0]
        assert certificate.value > stats.norm.sf(direction[0] / direction.norm())
        assert certificate.parameters["log_ratio"] > math.log(1e-3)  # as 999 in 1,000 honest draws are


@pytest.mark.parametrize(
    "method",
    [
        [],
        ["certify.per_class=true"],
        ["method=recursive", "method.stages=2"],
        ["method=pbgnet", "method.sampled=true"],
        ["method=lifelong", "architecture.widths=[]", "dataset.group=task", "method.draws=3"],
    ],
)
def test_v7_other_weights_under_the_same_seed_are_certified_with_other_noise(
    train, monkeypatch, method, any_keys
):
    starts, begin = [], Stream.__init__

    def recording(stream, seed, purpose, *rest):
        begin(stream, seed, purpose, *rest)
        if purpose.startswith("certify"):
            starts[-1].add(str(stream.state()))

    monkeypatch.setattr(Stream, "__init__", recording)
    x = np.random.default_rng(0).normal(size=400)
    table = save_table(Path("a.csv"), pd.DataFrame({"task": np.arange(400) // 10, "x": x, "y": x > 0}))
    for sigma, rate in ((0.1, 0.01), (0.1, 0.01), (0.2, 0.02)):
        starts.append(set())
        train(*table, *method, f"prior.sigma={sigma}", f"prior.lr={rate}")
    first, repeated, other = starts
    assert first and first == repeated and not first & other


@pytest.mark.parametrize("method", [[*META, "method.epochs=1"], ["method=lifelong", "method.draws=5"]])
def test_v4_a_meta_bound_states_that_it_counts_rows_and_stops_if_they_are_dependent(pbb, train, method):
    generator = np.random.default_rng(0)
    cases = pd.DataFrame({"task": np.arange(360) // 9, "x": generator.normal(size=360)})
    cases["y"] = generator.integers(2, size=360)
    settings = ["dataset.group=task", "architecture=linear", "architecture.widths=[]", *method]
    honest = train(*save_table(Path("a.csv"), cases), *settings)
    assert any("rows within each task are independent" in text for text in honest["assumptions"])
    assert honest["warnings"] == []

    logged = save_table(Path("b.csv"), cases.loc[cases.index[::3].repeat(20)])
    assert_refused(pbb("train", *logged, *settings), "Within a task, 2,280 of 2,400 examples repeat")
    remeasured = save_table(
        Path("c.csv"), cases.assign(case_id=cases.index // 3)[["task", "case_id", "x", "y"]]
    )
    assert_refused(pbb("train", *remeasured, *settings), "Within a task, column case_id")
    series = save_table(
        Path("d.csv"), pd.concat(slow_series(300, 3, 0.99, task).assign(task=task) for task in range(20))
    )
    assert_refused(pbb("train", *series, "dataset.target=y", *settings), "Within a task, in the file's order")


@pytest.mark.parametrize(
    "method",
    [
        [],
        ["method=recursive", "method.stages=2"],
        ["method=dziugaite_roy", "method.sgd_epochs=1", "objective.loss=cross_entropy"],
        ["method=sensitivity", "method.sgd_epochs=1"],
        [*META, "method.epochs=1"],
        [*META, "method.epochs=0"],  # only the base learner's trials can teach it then
    ],
)
def test_v3_every_method_that_runs_a_users_model_refuses_one_that_remembers_its_inputs(pbb, method):
    generator = np.random.default_rng(0)
    data = save_arrays(Path("a.npz"), generator.normal(size=(200, 4)), generator.integers(2, size=200))
    if "method=meta" in method:
        data += ["dataset.classes=[0,1]", "dataset.family=permuted_labels", "dataset.task_size=10"]
    source = (CASES / "remembers_inputs.py").read_text()
    if "method=sensitivity" in method:  # it runs the model 70 times for each weight
        source = source.replace("1024", "4")
    Path("memo.py").write_text(source)
    model = ["architecture=custom", "architecture.target=memo.py:Memo"]
    assert_refused(pbb("train", *BRIEF, *data, *model, *method), "remembers", status=1)


def test_v3_what_a_model_hides_from_the_probe_does_not_reach_a_meta_bound(train):
    """It answers from memory only in batches of the size that is measured, and the probe's is another."""
    Path("shy.py").write_text(
        "import torch\n"
        "class Shy(torch.nn.Linear):\n"
        "    def __init__(self):\n"
        "        super().__init__(4, 2)\n"
        "        self.seen = {}\n"
        "    def forward(self, x):\n"
        "        logits, keys = super().forward(x), [tuple(row) for row in x.tolist()]\n"
        "        if logits.requires_grad:\n"
        "            logits.register_hook(lambda grad: self.seen.update(zip(keys, -1e9 * grad)))\n"
        "        elif len(x) == 32:\n"
        "            return torch.stack([self.seen.get(key, row) for key, row in zip(keys, logits)])\n"
        "        return logits\n"
    )
    generator = np.random.default_rng(0)
    data = save_arrays(Path("a.npz"), generator.normal(size=(1280, 4)), generator.integers(2, size=1280))
    data += ["dataset.classes=[0,1]", "dataset.family=permuted_labels", "dataset.task_size=64"]
    result = train(*data, "architecture=custom", "architecture.target=shy.py:Shy", *META, "method.epochs=0")
    assert result["certificate"]["zero_one"]["terms"][0]["empirical"] > 0.35


def test_v11_sparse_rows_at_the_top_of_a_sorted_file_stay_in_the_sample(train):
    """A sixth of its rows have no features and a coin flip for a label."""
    result = train("dataset=table", f"dataset.path={CASES / 'sorted_sparse.csv'}", "prior.epochs=20")
    assert result["data"]["n_train"] == 700
    assert 0.09 < result["certificate"]["zero_one"]["value"] < 0.2


@pytest.mark.parametrize("method", ["subsample", "svm"])
def test_v5_a_kernel_on_huge_unscaled_values_does_not_depend_on_the_batch(method, any_keys):
    """One column is a constant timestamp, which changes no distance."""
    generator = np.random.default_rng(0)
    x = np.c_[np.zeros(300), generator.normal(size=300)].astype(np.float32)
    settings = {
        "method": method,
        "method.hypotheses": 20,
        "dataset.mean": 0,
        "dataset.std": 1,
        "dataset.classes": [0, 1],
    }
    labels, stamped = (x[:, 1] > 0).astype(int), x + np.float32([1.7e12, 0])
    plain, run = api.train_on(x, labels, settings), api.train_on(stamped, labels, settings)
    assert run.certificate == pytest.approx(plain.certificate, rel=1e-4)
    together, few = (run.predict(rows, predictor="mean").probabilities for rows in (stamped, stamped[:5]))
    np.testing.assert_allclose(together[:5], few, atol=1e-6)


def test_verify_notices_a_bound_set_that_holds_rows_which_auto_learnt_from(pbb, train, data, monkeypatch):
    monkeypatch.setattr(Auto, "prior_set_size", lambda self, prior_set, units: 200)
    folder = train(*data, "method=auto", "method.learners=[linear]")["folder"]
    stored, run = read_weights_file(folder / "weights.safetensors"), RunFolder(folder)
    first = load_split(run.read_config(), CPU, Progress())
    header = replace(stored.header, prior_units=0, split_sha256=first.sha256)
    write_weights_file(run.weights, replace(stored, header=header))
    (folder / "result.json").unlink()
    succeed(pbb, "resume", folder)
    assert run.read_result().data.n_bound == 280
    assert_fails(pbb("verify", folder, "--full"), "a prior set of another size")
