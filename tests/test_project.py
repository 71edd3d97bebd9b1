"""The wheel, the Makefile and the benchmark."""

import json
import os
import subprocess
import sys
import zipfile

import pytest
from support import ROOT, TINY, read_result

from benchmarks import commands, timing, versions
from scripts import gpu_check, speed_tables

# The benchmark with its workers in one process, which imports torch only once.
BENCHMARK = """
import contextlib, io, runpy, subprocess, sys

start_process = subprocess.run

def run(command, **options):
    if "benchmarks.worker" not in command:
        return start_process(command, **options)
    sys.argv = command[2:]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_module(command[2], run_name="__main__")
    return subprocess.CompletedProcess(command, 0, printed.getvalue())

subprocess.run = run
runpy.run_module("benchmarks", run_name="__main__")
"""


def test_the_wheel_trains_without_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    script = (
        "import sys; from pbb_cli.config.compose import CONF; from pbb_cli.cli.main import main\n"
        f"assert CONF.is_relative_to({str(site)!r}); sys.exit(main())"
    )
    command = [sys.executable, "-c", script, "train", "dataset=digits", *TINY, "hydra.run.dir=run"]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(site)}, check=True, capture_output=True)
    assert read_result(tmp_path / "run")["certificate"]["zero_one"]["value"] < 0.6


@pytest.mark.parametrize(
    ("on_disk", "apt", "dataset"),
    [(True, False, "fmnist"), (False, True, "fmnist"), (False, False, "digits")],
)
def test_make_run_falls_back_to_the_debian_package_and_then_to_digits(tmp_path, on_disk, apt, dataset):
    programs, cache = tmp_path / "venv" / "bin", tmp_path / "cache"
    programs.mkdir(parents=True)
    (programs.parent / ".installed").touch()
    unpacked = "unpacked/usr/share/datasets/fashion-mnist"
    stand_ins = {
        "pbb": f'[ "$1" = train ] && echo "$@" || {str(on_disk).lower()} || [ -e {cache}/fmnist/a.gz ]',
        "python": f"echo {cache}",
        "apt-get": str(apt).lower(),
        "dpkg-deb": f"mkdir -p {unpacked} && touch {unpacked}/a.gz",
    }
    for name, body in stand_ins.items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    environment = {"PATH": f"{programs}:{os.environ['PATH']}"}
    command = ["make", "-C", ROOT, "run", f"VENV={programs.parent}"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert f"train dataset={dataset}\n" in process.stdout
    assert ("uses the bundled digits" in process.stderr) == (dataset == "digits")


def test_the_benchmark_runs_with_torch_and_torchvision_alone(tmp_path):
    for name in (
        "hydra",
        "omegaconf",
        "pydantic",
        "rich",
        "safetensors",
        "scipy",
        "sklearn",
        "pandas",
        "platformdirs",
    ):
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError(__name__, name=__name__)")
    arguments = [
        "--quick",
        "--device=cpu",
        "--architectures=fcn",
        "--distributions=gaussian",
        f"--out={tmp_path}/b.json",
    ]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", BENCHMARK, *arguments], cwd=ROOT, env=environment, check=True)
    figures = json.loads((tmp_path / "b.json").read_text())["cases"]["fcn, gaussian"]
    assert figures["pbb"]["terms"] == [500, 1] and 0.05 < figures["pbb"]["empirical"] < 0.2
    assert figures["gflop"]["certificate"] == pytest.approx(500 * 2 * 600 * (784 + 600 + 600 + 10) / 1e9)


@pytest.fixture
def timed(tmp_path, monkeypatch):
    """Runs a benchmark of whole commands, and returns its exit status and its recorded rows."""
    machine = {"device": "Abacus", "bfloat16": False, "threads": 1, "torch": "2"}
    monkeypatch.setattr(timing, "worker", lambda *_: machine)
    monkeypatch.setattr(timing, "_MOST_ROUNDS", 1)
    monkeypatch.setattr(speed_tables, "RESULTS", tmp_path)

    def run(benchmark, *arguments):
        out = tmp_path / f"benchmark-{benchmark.__name__.rpartition('.')[2]}.json"
        monkeypatch.setattr(sys, "argv", ["", *arguments, f"--out={out}"])
        return benchmark.main(), json.loads(out.read_text())["rows"]

    return run


def test_a_benchmark_goes_on_after_a_failed_row_and_later_measures_only_what_it_lacks(timed, monkeypatch):
    def failing_when_small(size):
        return commands.Row(["-c", f"exit({size} == 1)"], plain=["-c", ""])

    monkeypatch.setattr(commands, "_CASES", [("row of {}", 1, failing_when_small)])
    status, first = timed(commands, "row")
    assert (status, list(first)) == (1, ["row of 10"])

    monkeypatch.setattr(commands, "_CASES", [("row of {}", 1, lambda size: commands.Row(["-c", ""]))])
    status, second = timed(commands)
    assert (status, list(second)) == (0, ["row of 1", "row of 10", "help", "a misspelt key"])
    assert second["row of 10"] == first["row of 10"]
    assert f"/{first['row of 10']['command']['seconds']:.1f} |" in speed_tables.command_times()


def test_the_comparison_of_versions_records_the_limits_beside_the_times(timed, monkeypatch):
    monkeypatch.setattr(versions, "_checkout_of", lambda commit: ROOT)
    status, rows = timed(versions, "--against=this", "assess")
    earlier, now = rows["assess, 1,000 rows"].values()
    assert status == 0 and 0.15 < earlier["certificate"] == now["certificate"] < 0.21


def test_the_gpu_check_records_a_failed_step_and_goes_on(tmp_path, monkeypatch, pbb, data):
    def run_in_this_process(command, **_):
        outcome = pbb(*command[command.index("pbb_cli") + 1 :])
        return subprocess.CompletedProcess(command, outcome.status, outcome.out)

    def steps(check, device):
        check.train("broken", "objectve=quad")
        with monkeypatch.context() as patch:  # which saves importing torch again
            patch.setattr(subprocess, "run", run_in_this_process)
            check.train("sound", *TINY, *data)

    monkeypatch.setattr(gpu_check, "_run_steps", steps)
    monkeypatch.setattr(gpu_check, "ROOT", tmp_path)
    monkeypatch.setattr(sys, "argv", ["gpu_check", "--device=cpu", "--out=gpu.json"])
    (tmp_path / "gpu.json").write_text('{"rehearsal": false}')
    assert gpu_check.main() == 1
    assert (tmp_path / "gpu.json").read_text() == '{"rehearsal": false}'  # a rehearsal must not replace it
    record = json.loads((tmp_path / "runs" / "gpu-rehearsal.json").read_text())
    broken, sound = record["steps"].values()
    assert record["rehearsal"] and not record["passed"] and "objectve" in broken["output"][-1]
    assert sound["passed"] and 0 < sound["certificate"] < 0.5
