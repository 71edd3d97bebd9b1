"""Times the `pbb` command as a whole process: start-up, memory, and growth with the data."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks import ROOT, resident_gib


def run(*arguments: str, expect: int = 0, environment: Mapping[str, str] | None = None) -> dict[str, float]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "pbb_cli", *arguments]
    variables = {**os.environ, "PYTHONPATH": str(ROOT / "src"), **(environment or {})}
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=variables)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != expect:
        raise RuntimeError(f"{' '.join(command)} ended with status {process.returncode}")
    return {"seconds": time.perf_counter() - started, "peak_gib": resident_gib(usage.ru_maxrss)}


def random_images(path: Path, examples: int, shape: tuple[int, ...]) -> list[str]:
    """Write random images to `path`, and return the overrides that read them."""
    # A child starts with its parent's peak memory, so the images are not made in this process.
    make = (
        "import sys, numpy; r = numpy.random.default_rng(0); "
        f"numpy.savez(sys.argv[1], x=r.integers(256, size={(examples, *shape)}, dtype='uint8'), "
        f"y=r.integers(10, size={examples}))"
    )
    subprocess.run([sys.executable, "-c", make, path], check=True)
    return ["dataset=arrays", f"dataset.path={path}"]


def _train(examples: int, shape: tuple[int, ...], *overrides: str) -> dict[str, float]:
    """Time a run on random images, with one epoch each for the prior and the posterior, and the certificate."""
    with tempfile.TemporaryDirectory() as folder:
        data = random_images(Path(folder) / "data.npz", examples, shape)
        figures = run(
            "train", *data, f"hydra.run.dir={folder}/run", "prior.epochs=1", "train.epochs=1", *overrides
        )
    return figures | {"data_gib": examples * math.prod(shape) / 2**30}


def measure(device: str) -> dict[str, Any]:
    grey, colour, on = (1, 28, 28), (3, 32, 32), f"device={device}"
    return {
        "help_seconds": statistics.median(run("--help")["seconds"] for _ in range(7)),
        "config_error_seconds": statistics.median(
            run("train", "objectve=quad", expect=2)["seconds"] for _ in range(7)
        ),
        "runs": {
            "fcn, 60,000 examples, 150,000 draws": _train(60_000, grey, on),
            "fcn, 60,000 examples, 600,000 draws": _train(60_000, grey, on, "certify.draws=600000"),
            "fcn, 600,000 examples, 150,000 draws": _train(600_000, grey, on),
            "cnn15, 500 examples, 200 draws": _train(
                500, colour, on, "architecture=cnn15", "certify.draws=200"
            ),
            "cnn15, 500 examples, 2,000 draws": _train(
                500, colour, on, "architecture=cnn15", "certify.draws=2000"
            ),
        },
    }
