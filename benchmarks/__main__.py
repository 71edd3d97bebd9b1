"""Times a research-style baseline, pbb and the limit of the hardware side by side."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from benchmarks import ROOT
from benchmarks.tables import as_markdown
from benchmarks.timing import worker


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", default="auto")
    for option, choices in (
        ("architectures", ["fcn", "cnn4", "cnn15"]),
        ("distributions", ["gaussian", "laplace"]),
    ):
        parser.add_argument(f"--{option}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, whose timings mean nothing")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "benchmark.json")
    options = parser.parse_args()

    machine = worker("machine", options.device)
    device = machine.pop("device_name")
    cases: dict[str, Any] = {}
    for architecture in options.architectures:
        for distribution in options.distributions:
            print(f"Timing {architecture}, {distribution}", file=sys.stderr, flush=True)
            case = (architecture, distribution, device, options.quick)
            # A whole cnn15 certificate takes a CPU several minutes. At one risk, it needs cnn4's blocks.
            like = cases.get(f"cnn4, {distribution}") if (architecture, device) == ("cnn15", "cpu") else None
            figures = {"baseline": worker("baseline.measure", case)}
            figures |= worker("contenders.pbb_and_limit", case, like and like["pbb"]["terms"])
            cases[f"{architecture}, {distribution}"] = figures

    results = {
        "machine": machine,
        "draws": 500 if options.quick else 150_000,
        "kernels": worker("limit.kernel_speeds", ("fcn", "gaussian", device, options.quick)),
        "cases": cases,
    }
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(json.dumps(results, indent=2) + "\n")
    print(as_markdown(results))
    print(f"\nFigures: {options.out}", file=sys.stderr)


main()
