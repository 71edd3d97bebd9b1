"""Hydra's flags mean what they mean in Hydra, and each of its settings either works or is refused."""

import logging
import re

import pytest
import yaml
from support import TINY, assert_refused, read_result

from pbb_cli.cli.launch import Launcher
from pbb_cli.config.compose import plan

PRESET = """\
# @package _global_
defaults:
  - override /hydra/sweeper: own
dataset:
  root: ${hydra:runtime.cwd}/data
hydra:
  mode: MULTIRUN
  callbacks: {note: {_target_: pathlib.Path.touch, _args_: [called]}}
  job: {chdir: true, name: named, env_set: {A: b}}
  run: {dir: "out/${hydra.job.name}"}
  sweeper: {params: {seed: "3,4"}}
"""


@pytest.fixture
def own(tmp_path):
    for name, text in {"experiment/own": PRESET, "hydra/sweeper/own": "_target_: my.Sweeper"}.items():
        file = tmp_path / "mine" / f"{name}.yaml"
        file.parent.mkdir(parents=True)
        file.write_text(text)
    return ["--config-dir", "mine", "experiment=own"]


def ignored(warnings):
    named = (
        line.partition("pbb does not use ")[2].partition(". ")[0]
        for line in warnings
        if "pbb does not use" in line
    )
    return {name for names in named for name in names.split(", ")}


def test_cfg_job_can_be_narrowed_to_a_package(pbb):
    section = pbb("train", "test.ensemble=${train.most_epochs}", "-c", "job", "-p", "test", "--resolve").out
    assert section == "# @package test\nensemble: 5\nvote: probabilities\n"
    assert pbb("train", "-m", "seed=1,2", "-c", "job", "-p", "seed").out == "1\n---\n2\n"
    assert_refused(pbb("train", "-c", "job", "-p", "tset"), "Did you mean test?")
    assert_refused(pbb("train", "method=svm", "-c", "job", "-p", "prior.lr"), "method=svm ignores prior.lr")
    assert_refused(pbb("train", "--resolve"), "Add --cfg")


def test_cfg_all_and_hydra_show_the_composition_unchecked(pbb, own, tmp_path):
    whole = yaml.safe_load(pbb("train", *own, "train.epochs=-1", "--cfg", "all").out)
    assert (whole["train"]["epochs"], whole["dataset"]["root"]) == (-1, "${hydra:runtime.cwd}/data")
    assert pbb("train", *own, "--cfg=all", "--resolve", "-p", "dataset.root").out == f"{tmp_path}/data\n"
    (hydra,) = yaml.safe_load(pbb("train", *own, "--cfg=hydra", "--resolve").out).values()
    assert (hydra["run"]["dir"], hydra["sweep"]["subdir"], hydra["mode"]) == ("out/named", "???", "MULTIRUN")
    assert_refused(pbb("train", "seed=${nothing}", "--cfg=all", "--resolve"), "Cannot resolve seed")


def test_info_shows_the_files_that_a_run_would_use_and_leaves_logging_alone(pbb):
    before = logging.root.level, list(logging.root.handlers)
    tree = pbb("train", "prior=random", "train.epochs=3", "--info", "defaults-tree").out
    assert "prior: random" in tree and "optimizer: damped" in tree and "auto/random_damped" in tree
    assert (logging.root.level, logging.root.handlers) == before


def test_a_users_preset_sweeps_by_its_mode_once_all_of_it_is_used(pbb, own, data, tmp_path, in_process):
    outcome = pbb("train", *own, *TINY, *data)
    unused = {"hydra.sweeper", "hydra.callbacks", "hydra.job.chdir", "hydra.job.env_set"}
    assert_refused(outcome, "pbb tune", "logger=", *unused)
    assert not (tmp_path / "called").exists() and not (tmp_path / "out").exists()

    lines = [line for line in PRESET.splitlines() if not re.search("defaults|override|callbacks", line)]
    text = "\n".join(lines).replace("chdir: true, name: named, env_set: {A: b}", "name: named")
    (tmp_path / "mine" / "experiment" / "own.yaml").write_text(text)
    assert pbb("train", *own, *TINY, *data).status == 0
    assert [read_result(tmp_path / "out" / "named" / job)["config"]["seed"] for job in "01"] == [3, 4]


def test_a_caller_that_wants_one_run_gets_one_whatever_the_mode(own, tmp_path):
    planned = plan(["experiment=own"], config_dir=tmp_path / "mine")
    assert len(planned.jobs) == 1 and {"hydra.mode", "hydra.sweeper.params"} < ignored(
        planned.unused_by_hydra
    )
    assert not plan(["hydra.mode=MULTIRUN"], sweep=None).is_sweep  # there is nothing to sweep


@pytest.mark.parametrize(
    ("sweep", "unused", "used"),
    [
        (
            False,
            "hydra/launcher=joblib hydra/job_logging=disabled hydra.verbose=true hydra.sweep.dir=s "
            "hydra.output_subdir=.hydra hydra.help.header=x hydra.job.name=x +hydra.novel=1",
            "hydra.run.dir=r hydra.job.chdir=false hydra.mode=RUN hydra/sweeper=basic hydra.job.env_copy=[PATH]",
        ),
        (
            True,
            "hydra.mode=RUN hydra.run.dir=r hydra.sweep.subdir=x hydra.launcher.batch_size=4",
            "hydra.sweep.dir=s hydra/launcher=joblib hydra.launcher.n_jobs=2",
        ),
        (False, "", "~hydra/launcher"),
    ],
)
def test_exactly_the_settings_without_effect_are_named(sweep, unused, used):
    faults = plan([*unused.split(), *used.split()], sweep=sweep).unused_by_hydra
    keys = {each.lstrip("+").partition("=")[0].replace("/", ".") for each in unused.split()}
    assert ignored(faults) == {key.removesuffix(".header") for key in keys}


def test_a_launchers_settings_may_refer_to_the_users(tmp_path):
    arguments = ["hydra/launcher=submitit_slurm", "hydra.job.name=study-${seed}", "seed=7"]
    planned = plan([*arguments, "hydra/job_logging=none"], sweep=True)
    launcher = Launcher(planned.tree)
    settings = launcher._resolved_settings(tmp_path)
    assert (settings["name"], settings["submitit_folder"]) == ("study-7", f"{tmp_path}/.submitit/%j")
    assert launcher.arguments == ["hydra/launcher=submitit_slurm"] and not planned.unused_by_hydra


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["prior.lr=tag(log,interval(0.001,0.1))"], "pbb tune"),
        (["-m", "hydra/sweeper=absent"], "pbb tune"),
        (["-m", "hydra.sweeper.n_trials=5"], "pbb tune"),
        (["hydra/callbacks=absent"], "logger="),
        (["hydra.job.env_copy=[PBB_ABSENT]"], "PBB_ABSENT"),
        (["+hydra.sweeper.params.seed=1"], "-m seed="),
    ],
)
def test_what_cannot_be_composed_says_what_to_use(pbb, arguments, words):
    assert_refused(pbb("train", *arguments), words)


def test_config_dir_keeps_a_search_path_that_is_given(own, tmp_path):
    (tmp_path / "other").mkdir()
    arguments = ["experiment=own", f"hydra.searchpath=['file://{tmp_path}/mine']"]
    assert plan(arguments, config_dir=tmp_path / "other").folder == tmp_path / "out" / "named"


def test_a_folder_is_interpolated_if_it_is_quoted_and_otherwise_says_so():
    quoted = plan(['hydra.run.dir="${hydra.job.name}"', "hydra.job.name=x"])
    assert quoted.folder.name == "x" and not quoted.unused_by_hydra
    literal = plan(["hydra.run.dir=${seed}"])
    assert literal.folder.name == "${seed}" and "quote the value" in literal.unused_by_hydra[0]
