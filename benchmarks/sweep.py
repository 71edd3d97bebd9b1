"""Times how soon a large sweep shows progress, and how soon it starts its first job."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from benchmarks import ROOT

_TEN_SIGMAS = "prior.sigma=" + ",".join(str(step / 100) for step in range(1, 11))
_TEN_NETWORKS = ("architecture=fcn,cnn4,cnn9,cnn13,cnn15", "distribution=gaussian,laplace")
_TEN_TRAININGS = ("objective=quad,lambda,classic,bbb,kl", "prior=random,learnt")
_TEN_SOURCES = ("optimizer=sgd,adam,muon,sgld,suzuki", "dataset=digits,synthetic")
SWEEPS = {
    "1,000 seeds": ("dataset=digits", "seed=range(0,1000)"),
    "1,000 jobs, 10 choices of groups": ("dataset=digits", *_TEN_TRAININGS, _TEN_SIGMAS, "seed=range(0,10)"),
    "1,000 jobs, 100 choices of groups": ("dataset=digits", *_TEN_NETWORKS, *_TEN_TRAININGS, _TEN_SIGMAS),
    "1,000 choices of groups": (*_TEN_NETWORKS, *_TEN_TRAININGS, *_TEN_SOURCES),
    "10,000 seeds": ("dataset=digits", "seed=range(0,10000)"),
}


def measure(arguments: Sequence[str]) -> tuple[float, float]:
    """Return the seconds until a sweep's first line, and until its first job starts. The sweep is then stopped."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pbb_cli", "train", "-m", *arguments, f"hydra.sweep.dir={folder}"]
        started, seconds, line = time.perf_counter(), [], ""
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
            assert process.stderr
            for line in process.stderr:
                seconds.append(time.perf_counter() - started)
                if line.startswith("Starting job"):
                    process.send_signal(signal.SIGTERM)
                    process.stderr.read()  # which ends when the job has followed its parent
                    return seconds[0], seconds[-1]
    raise RuntimeError(f"{' '.join(command)} started no job: {line}")


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__).parse_args()
    print("| Sweep | First progress | First job |\n|---|--:|--:|")
    for name, arguments in SWEEPS.items():
        progress, job = measure(arguments)
        print(f"| {name} | {progress:.1f} s | {job:.1f} s |", flush=True)


if __name__ == "__main__":
    main()
