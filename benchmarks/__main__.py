"""Times a research-style baseline, pbb and the limit of the hardware side by side."""

import argparse
import importlib.util
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks import ROOT, commands, versions
from benchmarks.tables import as_markdown


def _worker(target: str, *arguments: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.worker", target, json.dumps(arguments)]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--device", default="auto")
    for option, choices in (
        ("architectures", ["fcn", "cnn4", "cnn15"]),
        ("distributions", ["gaussian", "laplace"]),
    ):
        parser.add_argument(f"--{option}", nargs="+", choices=choices, default=choices)
    parser.add_argument("--no-commands", action="store_true", help="skip the timings of whole commands")
    parser.add_argument(
        "--against", metavar="COMMIT", help="also time whole runs beside those of this commit"
    )
    parser.add_argument("--quick", action="store_true", help="tiny sizes, whose timings mean nothing")
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "benchmark.json")
    options = parser.parse_args()

    machine = _worker("machine", options.device)
    device = machine.pop("device_name")
    cases: dict[str, Any] = {}
    for architecture in options.architectures:
        for distribution in options.distributions:
            print(f"Timing {architecture}, {distribution}", file=sys.stderr, flush=True)
            case = (architecture, distribution, device, options.quick)
            # A whole cnn15 certificate takes a CPU a quarter of an hour. At one risk, it needs cnn4's blocks.
            like = cases.get(f"cnn4, {distribution}") if (architecture, device) == ("cnn15", "cpu") else None
            figures = {"baseline": _worker("baseline.measure", case)}
            figures |= _worker("contenders.pbb_and_limit", case, like and like["pbb"]["terms"])
            cases[f"{architecture}, {distribution}"] = figures

    installed = all(importlib.util.find_spec(name) for name in ("hydra", "pydantic", "safetensors"))
    whole = commands.measure(device) if installed and not (options.quick or options.no_commands) else None
    against = None
    if options.against:  # those runs are on the CPU, whatever the device
        against = versions.measure(options.against, has_bfloat16=_worker("machine", "cpu")["bfloat16"])
    results = {
        "machine": machine,
        "draws": 500 if options.quick else 150_000,
        "kernels": _worker("limit.kernel_speeds", ("fcn", "gaussian", device, options.quick)),
        "cases": cases,
        "commands": whole,
        "against": against,
    }
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.write_text(json.dumps(results, indent=2) + "\n")
    print(as_markdown(results))
    print(f"\nFigures: {options.out}", file=sys.stderr)


main()
