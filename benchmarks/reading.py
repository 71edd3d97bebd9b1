"""Times the table reader beside `pandas.read_csv`, and `pbb assess` beside a script of pandas and SciPy."""

import argparse
import compileall
import logging
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks import ROOT, commands

SHAPES = ("5 short columns", "10 mixed columns", "25 numeric columns")
_SCRIPT = """\
import sys, pandas, scipy.stats
rows = pandas.read_csv(sys.argv[1])
errors = int((rows.label != rows.prediction).sum())
print(scipy.stats.beta.ppf(0.965, errors + 1, len(rows) - errors))"""


def write_table(path: Path, shape: str, rows: int) -> None:
    import numpy as np
    import pandas as pd

    random = np.random.default_rng(rows)
    labels = random.integers(2, size=rows)
    scores = (0.3 + 0.4 * labels + random.normal(0, 0.2, rows)).clip(0, 1).round(6)
    columns: dict[str, Any] = {
        "id": np.arange(rows),
        "region": random.choice(["north", "south", "east"], rows),
    }
    if shape == "10 mixed columns":
        columns["customer"] = pd.Series(random.permutation(rows)).map("C{:08}".format)
        columns["day"] = np.datetime64("2020-01-01") + random.integers(1500, size=rows)
        columns["town"] = random.choice(["Köln", "Århus", "Paris, Texas"], rows)
        columns["income"] = np.where(
            random.random(rows) < 0.1, np.nan, random.lognormal(10, 1, rows).round(2)
        )
        columns["age"] = random.integers(18, 90, rows)
    if shape == "25 numeric columns":
        columns |= {f"x{index}": random.normal(size=rows).round(5) for index in range(20)}
    columns |= {"score": scores, "prediction": (scores > 0.5).astype(int), "label": labels}
    pd.DataFrame(columns).to_csv(path, index=False)


def _medians(*contenders: Callable[[], object], repeats: int = 5) -> list[float]:
    """Return each one's median time. They take turns, since a shared machine's speed drifts."""
    seconds: list[list[float]] = [[] for _ in contenders]
    for _ in range(repeats):
        for times, contender in zip(seconds, contenders, strict=True):
            started = time.perf_counter()
            contender()
            times.append(time.perf_counter() - started)
    return list(map(statistics.median, seconds))


def time_reading(path: Path) -> list[float]:
    import pandas as pd

    from pbb_cli.config.compose import plan
    from pbb_cli.data.table.labelled import read_training_table

    logging.disable()
    settings: Any = (
        plan(["dataset=table", f"dataset.path={path}", "dataset.target=label"]).jobs[0].config.dataset
    )
    return _medians(lambda: read_training_table(path, settings), lambda: pd.read_csv(path))


def time_assessing(path: Path) -> list[float]:
    """Return the seconds of the command and of the script, and the command's peak memory."""
    peaks = []

    def assess() -> None:
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--label=label", "--prediction=prediction", f"--out={folder}/run"]
            peaks.append(commands.run("assess", str(path), *flags)["peak_gib"])

    script = [sys.executable, "-c", _SCRIPT, str(path)]
    return [*_medians(assess, lambda: subprocess.run(script, check=True, capture_output=True)), max(peaks)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reading", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    sizes = parser.parse_args().rows
    compileall.compile_dir(ROOT / "src", quiet=1)  # as an installed package is
    print("| Table | Rows | MB | Reading | `read_csv` | Ratio | `pbb assess` | Script | Ratio | Peak GiB |")
    print("|---|" + "--:|" * 9)
    # A child starts with its parent's peak memory, so the tables are made and read in another process.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as worker:
        path = Path(folder, "table.csv")
        for shape in SHAPES:
            for rows in sizes:
                worker.submit(write_table, path, shape, rows).result()
                reading, pandas = worker.submit(time_reading, path).result()
                command, script, peak = time_assessing(path)
                print(
                    f"| {shape} | {rows:,} | {path.stat().st_size / 1e6:.0f} | {reading:.3f} s | {pandas:.3f} s | "
                    f"{reading / pandas:.1f}× | {command:.2f} s | {script:.2f} s | {command / script:.1f}× | "
                    f"{peak:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
