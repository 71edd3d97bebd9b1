"""One measurement in a process of its own, so that its peak memory and its allocator are its own."""

import importlib
import json
import sys

import torch

from benchmarks.problem import Case
from pbb_cli.runtime import processor
from pbb_cli.runtime.devices import describe, has_bfloat16, resolve_device


def machine(name: str) -> dict[str, object]:
    device = resolve_device(name)
    return {
        "device_name": str(device),
        "device": processor.name() if device.type == "cpu" else describe(device),
        "bfloat16": has_bfloat16(device),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }


if __name__ == "__main__":
    target = sys.argv[1]
    first, *rest = json.loads(sys.argv[2])
    if target == "machine":
        print(json.dumps(machine(first)))
    else:
        module, function = target.split(".")
        print(
            json.dumps(
                getattr(importlib.import_module(f"benchmarks.{module}"), function)(Case(*first), *rest)
            )
        )
