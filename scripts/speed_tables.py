"""The docs' tables of the times that the benchmarks of commands and of encoding recorded."""

import itertools
import json
import re
from typing import Any

from scripts.doc_tables import RESULTS, markdown_table

Figures = dict[str, Any]


def _read(name: str) -> Figures:
    return json.loads((RESULTS / f"benchmark-{name}.json").read_text(encoding="utf-8"))


def _hardware(record: Figures) -> str:
    machine = record["terms"]["machine"]
    return (
        f"Processor: {machine['device']}, {'with' if machine['bfloat16'] else 'without'} bfloat16. "
        f"Threads: {machine['threads']}. torch: {machine['torch']}."
    )


def command_times() -> str:
    """Return a row for each command that takes data. The record has its usual size first, and then ten times that."""
    record, rows = _read("commands"), []
    for _, sizes in itertools.groupby(record["rows"].items(), key=lambda row: re.sub(r"[\d,]+", "", row[0])):
        names, runs = zip(*sizes, strict=True)
        seconds = [
            "/".join(f"{each[who]['seconds']:.1f}" for each in runs if who in each)
            for who in ("command", "api", "plain")
        ]
        if runs[1:]:
            rows.append([names[0], *seconds, f"{runs[-1]['command']['peak_gib']:.2f}"])
    return f"{markdown_table(('Command', 'pbb', 'API', 'Plain', 'GiB'), rows)}\n\n{_hardware(record)}"


def text_encoding_times() -> str:
    rows = (
        (name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}×")
        for name, runs in _read("encoding")["rows"].items()
        for ours, theirs in [(runs["pbb"]["seconds"], runs["peer"]["seconds"])]
    )
    return markdown_table(("Input", "pbb, s", "sentence-transformers, s", "Ratio"), rows)
