import json
import os
import pty
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import get_args

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support import PBB, TINY, assert_refused, blobs, contents, read_result, save_arrays

from pbb_cli import components
from pbb_cli.config.compose import plan
from pbb_cli.config.overrides import groups
from pbb_cli.settings.schema import Config
from pbb_cli.store.run_folder import RunFolder


def test_a_run_learns_and_writes_the_promised_folder(train):
    result = train("dataset=digits", "architecture.widths=[64]", "prior.epochs=15")
    files = {file.name for file in result["folder"].iterdir()} - {".lock"}
    assert files == {
        "config.json",
        "result.json",
        "weights.safetensors",
        "fingerprints.npy",
        "history.csv",
        "table.txt",
        "log.txt",
    }
    assert (result["format"], result["method"]) == (3, "backprop")
    assert [result["data"][f"n_{part}"] for part in ("train", "prior", "bound", "test")] == [
        1500,
        750,
        750,
        297,
    ]
    assert set(result["test"]) == {"stochastic", "mean", "ensemble", "prior"}
    assert set(result["seconds"]) == {"prior", "posterior", "certify", "total"}
    for loss, entry in result["certificate"].items():
        assert max(risks[loss] for risks in result["test"].values()) < entry["value"] < 0.15
    assert (result["folder"] / "table.txt").read_text() in result["out"]
    assert str(result["folder"]) in result["out"]
    assert "posterior epoch 2/2" in (result["folder"] / "log.txt").read_text()


@pytest.mark.parametrize("objective", sorted({*components.names("objective")} - {"custom"}))
@pytest.mark.parametrize(
    "others", [["optimizer.lr=0.05"], ["distribution=laplace", "optimizer=adam", "optimizer.lr=0.01"]]
)
def test_each_objective_learns_from_a_random_prior(train, data, objective, others):
    settings = [
        *data,
        "prior=random",
        "prior.sigma=0.3",
        "train.batch_size=25",
        f"objective={objective}",
        *others,
    ]
    before, after = (train(*settings, f"train.epochs={epochs}") for epochs in (0, 10))
    assert before["certificate"]["zero_one"]["terms"][0]["kl"] == 0 and before["holdout"] is None
    assert after["certificate"]["zero_one"]["value"] < before["certificate"]["zero_one"]["value"] - 0.1


# test_own_models.py has the two that need a model from outside.
@pytest.mark.parametrize(
    "architecture", sorted({*components.names("architecture")} - {"custom", "pretrained"})
)
def test_each_architecture_trains_and_certifies(train, tmp_path, architecture):
    data = save_arrays(tmp_path / "a.npz", *blobs(20, shape=(3, 16, 16)))
    brief = ["prior.epochs=1", "prior.lr=1e-4", "train.epochs=1", "certify.draws=1", "certify.method=full"]
    (term,) = train(*data, f"architecture={architecture}", *brief)["certificate"]["zero_one"]["terms"]
    assert term["n"] == 10 and term["kl"] > 0


@pytest.mark.parametrize("preset", sorted({*groups()["experiment"]} - {"text"}))
def test_each_preset_composes_and_runs_briefly(train, preset):
    jobs = plan([f"experiment={preset}"], sweep=True).jobs
    configs = {job.config for job in jobs}
    with_published_settings = {"study": 16, "paper_mnist": 16, "paper_cifar10": 24}
    tables = {"paper_table1": 8, "paper_table4": 4, "paper_table5": 24}
    assert len(configs) == with_published_settings.get(preset, tables.get(preset[:12], 1))
    if preset in with_published_settings:
        assert {(config.optimizer.name, config.train.relative) for config in configs} == {("sgd", False)}
        assert {(config.prior.sigma, config.optimizer.lr) for config in configs} == {(0.03, 0.001)}
    smaller = ["architecture=fcn"] if len(configs) > 1 or "cnn" in preset else []
    smaller = [*jobs[0].swept, *smaller]  # a single run must be told which of the preset's values to take
    if preset.endswith("_pretrained"):
        save_file(pytest.importorskip("timm").create_model("test_resnet").state_dict(), "w.safetensors")
        smaller = [
            "architecture.backbone=test_resnet",
            "architecture.weights=w.safetensors",
            "architecture.resolution=16",
        ]
    if vars(jobs[0].config.architecture).get("opponent"):  # the digits are grey
        smaller = ["architecture.opponent=false"]
    result = train(
        f"experiment={preset}", "dataset=digits", "dataset.limit=500", "dataset.test_limit=20", *smaller
    )
    assert result["certificate"]["zero_one"]["terms"][0]["kl"] > 0
    assert result["certificate"]["zero_one"]["confidence"] == 0.965


def test_every_component_has_its_config_file():
    for group in groups().keys() - {"experiment", "logger", "recipe", "architecture.adapter"}:
        assert groups()[group] == components.names(group)
    assert groups()["logger"] == sorted(get_args(Config.__annotations__["logger"]))


def test_a_seed_fixes_the_result_whatever_torchs_global_state(train, data):
    first = train(*data)
    torch.manual_seed(123)
    again, other = train(*data), train(*data, "seed=1")
    for key in ("weights_sha256", "certificate", "test", "holdout"):
        assert first[key] == again[key]
    assert first["weights_sha256"] != other["weights_sha256"] and first["data"] == other["data"]


def test_certifying_later_gives_the_same_certificate_and_leaves_the_run_alone(pbb, train, data, tmp_path):
    direct, postponed = train(*data), train(*data, "certify.enabled=false")
    before = contents(postponed["folder"])
    (tmp_path / "blobs.npz").rename(tmp_path / "moved.npz")
    assert_refused(pbb("certify", postponed["folder"]), "dataset.path")
    assert pbb("certify", postponed["folder"], "dataset.path=moved.npz", "hydra.run.dir=a").status == 0
    for key in ("weights_sha256", "certificate", "holdout", "test"):
        assert read_result(tmp_path / "a")[key] == direct[key]
    assert before == contents(postponed["folder"])
    assert pbb("certify", "a", "certify.method=full", "certify.draws=7", "hydra.run.dir=b").status == 0
    monte_carlo = read_result(tmp_path / "b")["certificate"]["zero_one"]["terms"][0]["monte_carlo"]
    assert (monte_carlo["method"], monte_carlo["draws"]) == ("full", 7)
    assert_refused(pbb("certify", "a", "prior.fraction=0.1"), "cannot be set")
    assert_refused(pbb("certify", "nowhere"), "not a run folder")


def test_a_stored_config_is_never_interpolated(pbb, train, data, tmp_path, monkeypatch):
    folder = train(*data)["folder"]
    result = read_result(folder)
    monkeypatch.setenv("WHERE", result["config"]["dataset"]["path"])
    result["config"]["dataset"]["path"] = "${oc.env:WHERE}"
    (folder / "result.json").write_text(json.dumps(result))
    assert_refused(pbb("certify", folder), "${oc.env:WHERE}")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("objectve=quad", "Did you mean objective?"),
        ("+objectve=quad", "Did you mean objective?"),
        ("train.epoch=3", "Did you mean train.epochs?"),
        ("+train.epoch=3", "Did you mean train.epochs?"),
        ("objective=fquad", "Choose from bbb, classic, custom, kl, lambda, quad"),
        ("objective=quad,bbb", "Add -m"),
        ("dataset=arrays", "dataset.path"),
        ("dataset.path=a.npz", "only to dataset=arrays"),
        ("prior.sigma=nan", "prior.sigma"),
        ("prior.sigma=0", "prior.sigma"),
        ("prior.fraction=1", "less than 1"),
        ("prior.fraction=0", "prior=random"),
        ("train.epochs=2.5", "whole number"),
        ("train.epochs=true", "whole number"),
        ("optimizer.name=adam", "as in optimizer=adam"),
        ("certify.delta=0.995", "sum must be below 1"),
        ("certify.method=fast", "it should be 'auto', 'per_example'"),
        ("architecture.widths=[0]", "between 1 and"),
        ("architecture.widths=[60000,60000]", "limit"),
        ("architecture=cnn15", "at least 16×16"),
        ("dataset.limit=10", "Too few examples"),
        ("dataset.limit=9999", "exceeds"),
        ("dataset.binary=[1,7]", "two groups"),
        ("dataset.binary=[[1],[1]]", "repeats"),
        ("dataset.binary=[[1],[11]]", "label 11"),
        ("dataset.classes=[a,b]", "No example has a label"),
        ("train.batch_size=99999999999999999999", "train.batch_size"),
        ("device=gpu", "Choose from auto"),
        ("device=cuda:99", "cuda:99"),
        ("seed=${nothing}", "seed"),
        ("quad", "quad"),
        ("seed=(", "Cannot read"),
        ("--frobnicate", "--help"),
        ("hydra.run.dir=/dev/null/run", "Cannot write"),
    ],
)
def test_bad_input_is_refused_in_a_line_and_leaves_no_run(pbb, tmp_path, override, words):
    assert_refused(pbb("train", "dataset=digits", override), words)
    assert not [file for file in tmp_path.rglob("*") if file.is_file()]


def test_a_folder_in_use_is_not_overwritten(pbb, train, data):
    result = train(*data)
    assert_refused(pbb("train", *data, f"hydra.run.dir={result['folder']}"), "not empty")
    assert read_result(result["folder"])["certificate"] == result["certificate"]


def test_runs_started_together_get_folders_of_their_own():
    config = plan([]).jobs[0].config
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: RunFolder.create(config, None).path, range(8)))) == 8


def test_awkward_paths_work(pbb, tmp_path):
    folder = tmp_path / "données (1)"
    folder.mkdir()
    x, y = blobs(60)
    np.savez(folder / "a,b=c's ~.npz", x=x, y=y)
    paths = ["dataset.path=données (1)/a,b=c's ~.npz", "hydra.run.dir=données (1)/r,u=n"]
    assert pbb("train", *TINY, "dataset=arrays", *paths).status == 0
    assert read_result(folder / "r,u=n")["data"]["n_train"] == 60


def test_a_users_configs_are_found_and_never_hidden(pbb, tmp_path):
    presets = tmp_path / "mine" / "experiment"
    presets.mkdir(parents=True)
    (presets / "long.yaml").write_text("# @package _global_\ntrain:\n  epochs: 77\n")
    assert "epochs: 77" in pbb("train", "--config-dir", "mine", "experiment=long", "--cfg", "job").out
    (presets / "study.yaml").write_text("")
    assert_refused(pbb("train", "--config-dir", "mine"), "study.yaml", "Rename")


def test_help_config_errors_plans_and_tables_do_not_import_torch(train, data):
    commands = [
        ["--help"],
        ["train", "--help"],
        ["train", "--help", "all"],
        ["train", "prior.sigma=-1"],
        ["train", "method=svm", "method.tau=0"],
        ["plan", "--error=0", "--limit=0.01"],
        ["table", str(train(*data)["folder"]), "--best"],
    ]
    script = (
        "import sys, contextlib; from pbb_cli.cli.main import main\n"
        f"for command in {commands}:\n"
        "    with contextlib.suppress(SystemExit): main(command)\n"
        "assert 'torch' not in sys.modules"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "usage: pbb train" in output and "candidates" in output


def test_a_run_on_built_in_data_does_not_load_pandas():
    script = (
        "import sys; from pbb_cli.cli.main import main; assert not main() and 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, "train", "dataset=synthetic", *TINY], check=True)


def test_a_terminal_gets_a_bar_with_time_left_and_ctrl_c_exits_cleanly(data):
    reader, terminal = pty.openpty()
    command = [*PBB, "train", *TINY, *data, "prior.epochs=1000000", "hydra.run.dir=run"]
    environment, shown = os.environ | {"TERM": "xterm"}, b""

    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background ignores it

    with subprocess.Popen(command, stderr=terminal, env=environment, preexec_fn=hear_ctrl_c) as process:
        os.close(terminal)
        while b"epoch 3/" not in shown:
            shown += os.read(reader, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):
            while block := os.read(reader, 4096):
                shown += block
    os.close(reader)
    assert process.returncode == 130
    assert b"left" in shown and b"pbb resume" in shown and b"Traceback" not in shown


def test_layers_of_one_unit_and_counts_in_scientific_notation_work(train, data):
    result = train(*data, "architecture.widths=[1,1]", "certify.draws=1e3")
    assert result["certificate"]["zero_one"]["terms"][0]["monte_carlo"]["draws"] == 1000
