"""Runs, or resumes, the 16 runs of the Fashion-MNIST study, and writes their tables and report."""

import argparse
import subprocess
import sys
from pathlib import Path

from pbb_cli.cli.main import main as pbb
from pbb_cli.report.tables import render
from pbb_cli.report.tables.columns import read_published
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.store.collection import collect
from scripts.jobs import SIDE_BY_SIDE, run_sweep

ROOT = Path(__file__).resolve().parent.parent
STUDY = ROOT / "results" / "reproduce" / "study.csv"
QUICK = [
    "dataset.limit=2000",
    "dataset.test_limit=500",
    "prior.epochs=3",
    "train.epochs=2",
    "certify.draws=2000",
    "test.ensemble=3",
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use 2,000 examples and 2 epochs")
    parser.add_argument("launcher", nargs="*", default=[SIDE_BY_SIDE], help="launcher overrides")
    options = parser.parse_args()
    sweep = ROOT / "runs" / ("reproduce-quick" if options.quick else "reproduce")

    duration = "3 minutes; the figures will not be the study's" if options.quick else "90 minutes"
    print(f"From the start, on 2 CPU cores, this takes about {duration}.")
    print("Stop it whenever you like: the same command carries on from there.", flush=True)
    programs = [str(Path(sys.executable).with_name("pbb")), sys.executable]
    if subprocess.run(["sh", ROOT / "scripts" / "get_fmnist.sh", *programs], check=False).returncode:
        print("The study needs Fashion-MNIST. Set PBB_DATA to a folder that holds it.", file=sys.stderr)
        return 2

    overrides = ["experiment=study", *QUICK] if options.quick else ["experiment=study"]
    status = run_sweep(sweep, overrides, options.launcher)
    if status not in (0, 1) or not (runs := collect([sweep]).runs):
        return status
    for form in ("md", "tex", "csv"):
        write_atomically(sweep / f"tables.{form}", render(runs, form, read_published(STUDY)) + "\n")
    print(f"\nTables, with the study's figures beside ours: {sweep}/tables.md, .tex and .csv")
    return pbb(["report", str(sweep), f"--beside={STUDY}", f"--out={sweep}/report.html"]) or status


if __name__ == "__main__":
    sys.exit(main())
