"""Times whole processes, and keeps a benchmark's figures in a file that grows row by row.

A child starts with its parent's peak memory, so the process that times must import no large library.
"""

import argparse
import compileall
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

from benchmarks import ROOT, resident_gib

Figures = dict[str, Any]
OUT = "out"  # the file or folder that a timed process may write

_MOST_ROUNDS = 5


def pbb(command: str) -> list[str]:
    return ["-m", "pbb_cli", *command.split()]


def call(function: str, *arguments: object) -> list[str]:
    """Return the arguments with which Python calls `MODULE.FUNCTION` of this package."""
    return ["-c", f"from benchmarks import {function.partition('.')[0]}; {function}(*{arguments!r})"]


def worker(target: str, *arguments: object) -> Figures:
    command = [sys.executable, "-m", "benchmarks.worker", target, json.dumps(arguments)]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


def run(arguments: Sequence[str], *, checkout: Path = ROOT, status: int = 0, until: str = "") -> Figures:
    """Return the seconds and the peak memory of a Python process. It is ended at a line that starts with `until`."""
    shutil.rmtree(OUT, ignore_errors=True)
    for suffix in ("", ".csv", ".html"):
        Path(OUT + suffix).unlink(missing_ok=True)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [checkout / "src", ROOT]))}
    started, log = time.perf_counter(), []
    with subprocess.Popen(
        [sys.executable, *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=environment,
        text=True,
    ) as process:
        for line in process.stderr or ():
            log.append(line)
            if until and line.startswith(until):
                process.terminate()
                status = 128 + signal.SIGTERM
                break
        _, ending, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(ending)
    if process.returncode != status:
        raise ChildProcessError(
            f"{' '.join(arguments)} ended with {process.returncode}:\n{''.join(log[-15:])}"
        )
    return {"seconds": seconds, "peak_gib": resident_gib(usage.ru_maxrss)}


def made(name: str, arguments: Sequence[str], *, checkout: Path = ROOT) -> str:
    """Return `name`, after making that input if it is not there. The arguments must write it as `OUT`."""
    if not Path(name).exists():
        print(f"Making {name}", flush=True)
        run(arguments, checkout=checkout)
        Path(OUT).rename(name)
    return name


def in_turns(contenders: Mapping[str, Callable[[], Figures]], *, enough_seconds: float) -> Figures:
    """Return each contender's run of median time, from rounds that go on until they have taken `enough_seconds`.

    Every other round is in reverse, since a shared machine's speed drifts.
    """
    runs: dict[str, list[Figures]] = {name: [] for name in contenders}
    started = time.perf_counter()
    for turn in range(_MOST_ROUNDS):
        for name in reversed(list(contenders)) if turn % 2 else contenders:
            runs[name].append(contenders[name]())
        if time.perf_counter() - started > enough_seconds:
            break
    return {
        name: sorted(each, key=lambda figures: figures["seconds"])[(len(each) - 1) // 2]
        | {"rounds": len(each)}
        for name, each in runs.items()
    }


def parser_for(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    parser.add_argument(
        "rows", nargs="*", help="measure the rows whose names start so; by default, all that the file lacks"
    )
    parser.add_argument("--out", type=Path, default=ROOT / "results" / f"benchmark-{name}.json")
    parser.add_argument(
        "--inputs",
        type=Path,
        metavar="DIR",
        help="keep the inputs and trained models here, and use those there",
    )
    return parser


def measure(rows: Mapping[str, Callable[[], Figures]], options: argparse.Namespace, **terms: object) -> int:
    """Measure rows into `options.out`, and return the exit status. A row that fails does not stop the others."""
    out, status = options.out.absolute(), 0
    if unknown := [start for start in options.rows if not any(name.startswith(start) for name in rows)]:
        sys.exit(f"No row starts with {unknown[0]!r}. The rows are: {'; '.join(rows)}.")
    terms = {"machine": worker("machine", "cpu"), **terms}
    record = json.loads(out.read_text(encoding="utf-8")) if out.exists() else {"terms": terms, "rows": {}}
    if record["terms"] != terms:
        sys.exit(f"{out} was measured on other terms: {record['terms']}. Delete it, or choose another --out.")
    chosen = (
        [name for name in rows if name.startswith(tuple(options.rows))]
        if options.rows
        else [name for name in rows if name not in record["rows"]]
    )
    compileall.compile_dir(ROOT / "src", quiet=1)  # as an installed package is
    with tempfile.TemporaryDirectory() as temporary:
        inputs = (
            options.inputs or Path(temporary)
        ) / "pbb-benchmark"  # so `OUT` is never a user's own folder
        inputs.mkdir(parents=True, exist_ok=True)
        for name in chosen:
            try:
                with chdir(inputs):
                    figures = rows[name]()
            except ChildProcessError as failure:
                print(f"{name} failed: {failure}", file=sys.stderr, flush=True)
                status = 1
                continue
            times = (f"{who} {each['seconds']:.2f} s" for who, each in figures.items())
            print(f"{name}: {', '.join(times)}", flush=True)
            found = record["rows"] | {name: figures}
            record["rows"] = {each: found[each] for each in rows if each in found}
            out.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    return status
