import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from omegaconf import OmegaConf
from support import PBB, TINY, assert_refused, read_result, run_process

from pbb_cli.cli import launch
from pbb_cli.config.compose import plan
from pbb_cli.errors import InputError


def priors_trained(folder):
    return sum("prior epoch 1/" in log.read_text() for log in folder.glob("*/log.txt"))


def test_a_failed_job_stops_no_other_and_is_listed_and_counted(pbb, data, tmp_path, in_process):
    outcome = pbb(
        "train", *TINY, *data, "optimizer.lr=1e6,0.01", "-m", "objective=quad,bbb", "hydra.sweep.dir=s"
    )
    assert outcome.status == 1
    assert "[4/4]" in outcome.err and "2 of 4 jobs did not finish" in outcome.err
    for name in (
        "job 0 (optimizer.lr=1000000.0 objective=quad)",
        "job 1 (optimizer.lr=1000000.0 objective=bbb)",
    ):
        assert f"{name}: Training the posterior diverged" in outcome.err
    assert (tmp_path / "s" / "table.txt").read_text().strip() in outcome.out
    rows = [line.split()[:2] for line in outcome.out.splitlines() if line.startswith(("quad ", "bbb "))]
    assert rows == [["quad", "2"], ["bbb", "3"]]  # with the numbers of their jobs
    for path in ("s", "s/2"):
        assert ",zero_one,4," in pbb("table", path, "--best", "--format", "csv").out
    assert_refused(pbb("certify", "s"), "is a sweep")
    again = pbb("resume", "s")
    assert again.status == 1 and "2 to run" in again.err


def test_jobs_share_a_prior_and_end_as_they_would_alone(pbb, train, data, tmp_path, in_process):
    swept = ["objective=quad,classic", "prior.sigma=0.01,0.02", "distribution=gaussian,laplace"]
    assert pbb("train", "-m", *TINY, *data, *swept, "hydra.sweep.dir=s").status == 0
    alone = train(*data, "objective=classic", "prior.sigma=0.02", "distribution=laplace")
    assert priors_trained(tmp_path / "s") == 1 and not (tmp_path / "s" / "priors").exists()
    assert read_result(tmp_path / "s" / "7")["certificate"] == alone["certificate"]


@pytest.mark.parametrize(
    "swept",
    [
        "seed=0,1",
        "dataset.split_seed=0,1",
        "dataset.limit=100,200",
        "dataset.classes=[0,1,2],[0,1,2,3]",
        "dataset.binary=[[0],[1,2]],[[0,1],[2]]",
        "dataset.std=1,2",
        "architecture.widths=[8],[9]",
        "prior.fraction=0.5,0.6",
        "prior.validation=0,0.1",
        "prior.epochs=2,3",
        "prior.batch_size=50,60",
        "prior.optimizer=sgd,adam",
        "prior.lr=0.01,0.02",
        "prior.momentum=0.8,0.9",
        "prior.schedule=constant,cosine",
        "prior.dropout=0.1,0.2",
        "train.precision=float32,bfloat16",
    ],
)
def test_v2_whatever_the_prior_depends_on_gives_it_another_key(pbb, data, tmp_path, in_process, swept):
    fixed = [
        it for it in (*TINY, "dataset.mean=0", "dataset.std=1") if it.split("=")[0] != swept.split("=")[0]
    ]
    untested = ["certify.enabled=false", "dataset.test_limit=0"]
    assert pbb("train", "-m", *fixed, *data, swept, *untested, "hydra.sweep.dir=s").status == 0
    assert priors_trained(tmp_path / "s") == 2


def test_a_bad_job_is_refused_before_any_starts(pbb, data, tmp_path):
    assert_refused(pbb("train", "-m", *data, "prior.sigma=0.1,-1"), "prior.sigma=-1")
    assert_refused(pbb("train", "-m", *data, "seed=range(0,1000000)"), "10,000 jobs")
    assert_refused(pbb("train", "-m", *data, "hydra/launcher=ray"), "not installed")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    ("swept", "words"),
    [
        ("objective=quad,qaud", "objective=qaud does not exist"),
        ("prior.epoks=1,2", "Did you mean prior.epochs"),
        ("dataset=digits,table", "dataset.path has no value"),
        ("seed=1,${nothing}", "Cannot resolve seed"),
    ],
)
def test_a_mistake_in_a_later_job_is_explained(swept, words):
    with pytest.raises(InputError, match=words):
        plan([swept], sweep=True)


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("architecture.target", "m.py:a,m.py:b", ["m.py:a", "m.py:b"]),
        ("architecture.target", "a,b.py:make", ["a,b.py:make"]),
        ("dataset.path", "one (1).csv,é.csv", ["one (1).csv", "é.csv"]),
        ("dataset.path", "a,b.csv", ["a,b.csv"]),
        ("dataset.test_path", "null,Price, net,size (w,h)", [None, "Price, net", "size (w,h)"]),
        ("dataset.group", "a,b", ["a,b"]),
        ("dataset.group", "'a','b'", ["a", "b"]),
        ("dataset.separator", ",", [","]),
    ],
)
def test_paths_and_names_can_be_swept_and_may_hold_commas(tmp_path, key, text, expected):
    for name in ("a,b.py", "a,b.csv"):
        (tmp_path / name).touch()
    fixed = ["dataset=table", "dataset.path=t.csv", "architecture=custom", "architecture.target=m:f"]
    section, name = key.split(".")
    found = [
        getattr(getattr(job.config, section), name)
        for job in plan([*fixed, f"{key}={text}"], sweep=True).jobs
    ]
    assert [value and value.removeprefix(f"{tmp_path}{os.sep}") for value in found] == expected


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal to a group of processes")
@pytest.mark.parametrize("launcher", [[], ["hydra/launcher=joblib"]], ids=["serial", "joblib"])
def test_ctrl_c_while_a_job_starts_gives_only_the_command_to_resume(data, tmp_path, launcher):
    (tmp_path / "sitecustomize.py").write_text(
        "import pathlib, sys, time\n"
        "if {'pbb_cli.cli.job', '--process-name'} & set(sys.orig_argv):  # a job, or a worker of joblib's\n"
        "    pathlib.Path('starting').touch()\n"
        "    time.sleep(60)\n"
    )
    with subprocess.Popen(
        [*PBB, "train", "-m", *data, "device=cpu", "seed=0,1", "hydra.sweep.dir=my sweep", *launcher],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])},
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background test ignores it
    ) as process:
        while process.poll() is None and not (tmp_path / "starting").exists():
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=30)[1]
    assert process.returncode == 130 and "Traceback" not in errors
    assert errors.endswith(" ".join(["pbb resume", f'"{tmp_path / "my sweep"}"', *launcher]) + "\n")


def test_a_job_is_given_no_pipe_to_wait_on(tmp_path, monkeypatch):
    """On Windows, a thread that reads one keeps scipy from loading."""
    interpreter = tmp_path / "python"
    interpreter.write_text("#!/bin/sh\n[ -p /dev/stdin ] || echo {} > $4/result.json\n")
    interpreter.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(interpreter))
    launch.run_in_process_of_its_own(folder := launch.RunFolder(tmp_path), quiet=True, environment={})
    assert folder.finished


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_parallel_jobs_share_the_prior_and_survive_a_failure(train, data, tmp_path, launcher):
    swept = ["optimizer.lr=0.005,1e6", "prior.epochs=100", "hydra.sweep.dir=s (1),é"]
    process = run_process("train", "-m", *TINY, *data, *swept, f"hydra/launcher={launcher}")
    folder = tmp_path / "s (1),é"
    assert process.returncode == 1 and "job 1 (optimizer.lr=1000000.0): Training" in process.stderr
    assert priors_trained(folder) == 1
    assert read_result(folder / "0")["environment"]["threads"] <= max(1, launch.usable_cores() // 2)
    expected = train(*data, "prior.epochs=100")["certificate"]["zero_one"]["value"]
    assert read_result(folder / "0")["certificate"]["zero_one"]["value"] == pytest.approx(expected, abs=0.005)


def test_launchers_get_safe_defaults_and_keep_the_users_choices(monkeypatch):
    def shared_out(*overrides, wants_gpus=True):
        tree = plan(overrides).tree
        settings = OmegaConf.create(tree["hydra"]["launcher"])
        return launch.Launcher(tree)._share_out(settings, 10, wants_gpus=wants_gpus), settings

    monkeypatch.setattr(launch, "usable_cores", lambda: 16)
    for gpus, overrides, expected in [
        (0, [], (4, 4)),
        (2, [], (8, 2)),
        (2, ["hydra.launcher.n_jobs=8"], (2, 8)),
    ]:
        monkeypatch.setattr(launch, "_gpus", lambda gpus=gpus: list(range(gpus)))
        threads, settings = shared_out("hydra/launcher=joblib", *overrides)
        assert (threads, settings.n_jobs) == expected
    assert shared_out("hydra/launcher=joblib", wants_gpus=False)[1].n_jobs == 4
    threads, settings = shared_out("hydra/launcher=submitit_slurm")
    assert (threads, settings.timeout_min, settings.max_num_timeout) == (None, 1440, 20)
    assert shared_out("hydra/launcher=submitit_slurm", "hydra.launcher.timeout_min=60")[1].timeout_min == 60


def test_a_sweep_shares_out_only_the_cores_of_a_containers_quota(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # which joblib counts as it does a quota
    tree = plan(["hydra/launcher=joblib"]).tree
    settings = OmegaConf.create(tree["hydra"]["launcher"])
    assert launch.Launcher(tree)._share_out(settings, 1, wants_gpus=False) == settings.n_jobs == 1


@pytest.mark.parametrize(
    ("visible", "extra", "expected"),
    [(None, [], "0,1"), ("5,7", [], "5,7"), (None, ["hydra.launcher.gpus_per_node=1"], "0")],
)
def test_submitits_local_jobs_see_the_gpus(pbb, data, tmp_path, monkeypatch, visible, extra, expected):
    interpreter = tmp_path / "python"
    interpreter.write_text("#!/bin/sh\necho $CUDA_VISIBLE_DEVICES > $4/seen\n")
    interpreter.chmod(0o755)

    def launch_as_submitit_would(self, context, task, config):
        monkeypatch.setattr(sys, "executable", str(interpreter))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0" if extra else "")
        return SimpleNamespace(launch=lambda jobs, initial_job_idx: task(SimpleNamespace(job_number=0)))

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(launch, "_gpus", lambda: [0, 1])
    monkeypatch.setattr(launch.Plugins, "instantiate_launcher", launch_as_submitit_would)
    pbb("train", "-m", *data, "seed=0,1", "hydra/launcher=submitit_local", *extra, "hydra.sweep.dir=s")
    assert (tmp_path / "s" / "0" / "seen").read_text().strip() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="finds the job's process in /proc")
def test_a_sweep_outlives_a_killed_job_and_resumes_after_being_killed_itself(pbb, data, tmp_path, in_process):
    command = [
        *PBB,
        "train",
        "-m",
        *TINY,
        *data,
        "prior.epochs=150",
        "objective=quad,bbb",
        "hydra.sweep.dir=s",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("prior epoch 2/" in line for line in process.stderr)
        candidates = (
            path for path in Path("/proc").glob("[0-9]*/cwd") if os.path.realpath(path) == str(tmp_path)
        )
        (job,) = (path.parent for path in candidates if b"cli.job" in (path.parent / "cmdline").read_bytes())
        os.kill(int(job.name), signal.SIGKILL)
        assert any("epochs are already done" in line for line in process.stderr)  # job 1 took over the prior
        process.kill()
        process.stderr.read()  # ends when job 1 has followed its parent
    assert "SIGKILL" in (tmp_path / "s" / "0" / "error.txt").read_text()
    assert not list(tmp_path.glob("s/*/result.json"))
    assert pbb("resume", "s").status == 0
    assert len(list(tmp_path.glob("s/*/result.json"))) == 2


def test_a_job_under_slurm_survives_the_warning_of_preemption(tmp_path, monkeypatch):
    interpreter = tmp_path / "python"
    interpreter.write_text("#!/bin/sh\nkill -TERM $$\nkill -USR2 $$\necho {} > $4/result.json\n")
    interpreter.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(interpreter))
    (tmp_path / "0").mkdir()
    launch._Task(tmp_path, threads=None)(SimpleNamespace(job_number=0))
    assert [file.name for file in (tmp_path / "0").iterdir()] == ["result.json"]


def test_a_sweep_with_a_damaged_result_does_not_pass(pbb, data, tmp_path, in_process):
    assert pbb("train", "-m", *TINY, *data, "seed=0,1", "hydra.sweep.dir=s").status == 0
    (tmp_path / "s" / "1" / "result.json").write_text("{")
    outcome = pbb("resume", "s")
    assert outcome.status == 1 and "Job 1 is left out" in outcome.err
