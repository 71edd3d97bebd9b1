"""Times this checkout beside an earlier commit, as whole commands on a CPU. It needs git and Fashion-MNIST."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import ROOT
from benchmarks.commands import random_images, run

DEFAULT_RUN = ("dataset=fmnist", "objective=quad")
_ROUNDS = 3
_TRAINING_ONLY = ("certify.enabled=false", "dataset.test_limit=0")


@dataclass(frozen=True)
class _Contender:
    checkout: Path
    overrides: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)

    def train(self, overrides: Sequence[str]) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "run"
            arguments = [*overrides, *self.overrides, "device=cpu", f"hydra.run.dir={folder}"]
            environment = {"PYTHONPATH": str(self.checkout / "src"), **self.environment}
            figures = run("train", *arguments, environment=environment)
            result = json.loads((folder / "result.json").read_text(encoding="utf-8"))
        figures |= {stage: result["seconds"][stage] for stage in ("prior", "posterior", "certify")}
        if result["certificate"]:
            figures["certificate"] = result["certificate"]["zero_one"]["value"]
        return figures


def _in_turns(contenders: Mapping[str, _Contender], *overrides: str) -> dict[str, dict[str, float]]:
    """Return the median of each figure. Every other round is in reverse, since a shared machine's speed drifts."""
    print(f"Timing {' '.join(overrides)}", file=sys.stderr, flush=True)
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in contenders}
    for turn in range(_ROUNDS):
        for name in reversed(list(contenders)) if turn % 2 else contenders:
            runs[name].append(contenders[name].train(overrides))
    return {
        name: {key: statistics.median(one[key] for one in each) for key in each[0]}
        | {"fastest_seconds": min(one["seconds"] for one in each)}
        | {"slowest_seconds": max(one["seconds"] for one in each)}
        for name, each in runs.items()
    }


@contextmanager
def _busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def measure(commit: str, *, has_bfloat16: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive.stdout, check=True)
        both = {"earlier": _Contender(Path(scratch)), "now": _Contender(ROOT)}
        in_float32 = {"float32": _Contender(ROOT, ["train.precision=float32"])} if has_bfloat16 else {}
        colour = random_images(Path(scratch) / "images.npz", 1500, (3, 32, 32))
        networks = {
            "fmnist_best": ("experiment=fmnist_best", "dataset.limit=12000"),
            "cnn4": ("dataset=fmnist", "architecture=cnn4", "dataset.limit=8000"),
            "cnn15": (*colour, "architecture=cnn15"),
        }
        one_epoch = ("prior.epochs=1", "train.epochs=1", *_TRAINING_ONLY)
        figures: dict[str, Any] = {
            "commit": commit,
            "epochs": {name: _in_turns(both, *settings, *one_epoch) for name, settings in networks.items()},
            "default": _in_turns(both | in_float32, *DEFAULT_RUN),
        }
        one_thread = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        crowded = both | {"one_thread": _Contender(ROOT, environment=one_thread)}
        with _busy_process():
            figures["busy"] = _in_turns(
                crowded, *DEFAULT_RUN, "prior.epochs=2", "train.epochs=1", *_TRAINING_ONLY
            )
    return figures
