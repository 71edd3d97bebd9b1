"""Runs the GPU path from end to end, with no network, and records what happened in `results/gpu.json`.

`--device cpu` rehearses the same steps at a small size. That checks this script, and says nothing about a GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from pbb_cli.data.sources import cifar10, fmnist, mnist
from pbb_cli.errors import InputError
from pbb_cli.runtime import devices
from pbb_cli.runtime.devices import environment_of
from pbb_cli.store.run_folder import RunFolder

ROOT = Path(__file__).resolve().parent.parent
RECORD = ROOT / "results" / "gpu.json"

_ALLOWED_SECONDS = 460  # for all the steps together
_GPU_TESTS = ("tests/runtime/test_devices.py", "tests/runtime/test_card.py")
_LINES_OF_A_FAILURE = 15


@dataclass
class Check:
    """A step that fails does not stop the others, and the record is written after each."""

    scratch: Path
    out: Path
    record: dict[str, Any]
    deadline: float = field(default_factory=lambda: time.monotonic() + _ALLOWED_SECONDS)

    def run(self, name: str, *arguments: object) -> dict[str, Any]:
        print(f"{name} …", flush=True)
        started, command = time.monotonic(), [sys.executable, "-m", *map(str, arguments)]
        paths = os.pathsep.join([str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])])
        try:
            process = subprocess.run(
                command,
                cwd=ROOT,
                env=os.environ | {"PYTHONPATH": paths},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=max(0.0, self.deadline - started),
            )
            passed, printed = process.returncode == 0, process.stdout
        except subprocess.TimeoutExpired:
            passed, printed = False, f"The {_ALLOWED_SECONDS} s for all the steps ran out."
        step: dict[str, Any] = {"passed": passed, "seconds": round(time.monotonic() - started, 1)}
        if not passed:
            print(printed, file=sys.stderr)
            step["output"] = printed.splitlines()[-_LINES_OF_A_FAILURE:]
        self.record["steps"][name] = step
        self.save()
        return step

    def tests(self) -> None:
        report = self.scratch / "tests.xml"
        step = self.run("tests", "pytest", "--quiet", f"--junitxml={report}", *_GPU_TESTS)
        if report.exists() and (suite := ElementTree.parse(report).find("testsuite")) is not None:
            step |= {count: int(suite.attrib[count]) for count in ("tests", "failures", "errors", "skipped")}
            step["passed"] &= self.record["rehearsal"] or not step["skipped"]

    def train(self, name: str, *overrides: str) -> Path:
        folder = self.scratch / name
        step = self.run(name, "pbb_cli", "train", *overrides, f"hydra.run.dir={folder}")
        if step["passed"]:
            result = RunFolder(folder).read_result()
            step |= {
                "data": "made-up images" if result.data.name == "arrays" else result.data.name,
                "examples": result.data.n_train,
                "certificate": result.main_certificate.value,
                "test_error": result.test_error(),
                "stages": result.seconds,
                "precision": result.trained_with["precision"],
            }
        return folder

    def save(self) -> None:
        self.out.parent.mkdir(parents=True, exist_ok=True)
        self.out.write_text(json.dumps(self.record, indent=2) + "\n", encoding="utf-8")


def _made_up_images(path: Path, count: int, shape: tuple[int, ...]) -> list[str]:
    """Stand in for a data set that is not here, with a noisy pattern for each class and a tenth of labels wrong."""
    generator = np.random.default_rng(0)
    classes = generator.integers(10, size=count)
    images = generator.integers(64, size=(10, *shape), dtype=np.uint8)[classes]
    images += generator.integers(192, size=images.shape, dtype=np.uint8)
    labels = np.where(generator.random(count) < 0.1, (classes + 1) % 10, classes)
    np.savez(path, x=images, y=labels)
    return ["dataset=arrays", f"dataset.path={path}"]


def _run_steps(check: Check, device: str) -> None:
    grey, colour = ["dataset=fmnist"], ["dataset=cifar10"]
    if not mnist.find_files(fmnist.SOURCE, None):
        grey = _made_up_images(check.scratch / "grey.npz", 60_000, (1, 28, 28))
    if not cifar10.find_files(None):
        colour = _made_up_images(check.scratch / "colour.npz", 50_000, (3, 32, 32))
    default = [*grey, "objective=quad", f"device={device}"]
    deep = [*colour, "architecture=cnn15", "prior.epochs=1", "train.epochs=1", f"device={device}"]
    data_free = [*grey, "architecture=cnn4", "prior=random", "train.epochs=2", f"device={device}"]
    if check.record["rehearsal"]:
        data_free += ["dataset.limit=200", "dataset.test_limit=0", "certify.draws=200"]
        default += ["dataset.limit=3000", "certify.draws=10000"]
        deep += ["dataset.limit=200", "dataset.test_limit=0", "certify.draws=200"]

    check.tests()
    folder = check.train("default_run", *default)
    check.run("verify_on_cpu", "pbb_cli", "verify", folder, "device=cpu", "--full")
    check.train("cnn15", *deep)
    check.train("data_free", *data_free)
    check.train("default_run_with_cuda_graph", *default, "train.cuda_graph=true")


def _holds_a_gpus_record(path: Path) -> bool:
    return path.exists() and not json.loads(path.read_text(encoding="utf-8"))["rehearsal"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="make gpu-check", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, default=RECORD)
    options = parser.parse_args()
    try:
        device = devices.resolve_device(options.device)
    except InputError as error:
        parser.exit(2, f"{error} `make gpu-check device=cpu` rehearses the check.\n")
    is_rehearsal, out = device.type == "cpu", options.out
    if is_rehearsal and _holds_a_gpus_record(out):
        out = ROOT / "runs" / "gpu-rehearsal.json"
    record: dict[str, Any] = {
        "rehearsal": is_rehearsal,
        "created": date.today().isoformat(),
        "environment": environment_of(device),
        "steps": {},
    }
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(Path(scratch), out, record)
        _run_steps(check, str(device))
    failed = [name for name, step in record["steps"].items() if not step["passed"]]
    record |= {"passed": not failed, "seconds": round(time.monotonic() - started, 1)}
    check.save()
    outcome = f"Failed: {', '.join(failed)}." if failed else "Every step passed."
    print(f"{outcome}{' This was a rehearsal on the CPU.' if is_rehearsal else ''} The record is {out}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
