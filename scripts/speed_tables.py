"""The docs' tables of the times that the benchmarks of commands, encoding and versions recorded."""

import json
from collections.abc import Callable
from typing import Any

from pbb_cli.report.numbers import rounded_up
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
    def cells(runs: Figures) -> list[str]:
        seconds = [
            f"{runs[who]['seconds']:.2f}" if who in runs else "" for who in ("command", "api", "plain")
        ]
        ratio = f"{runs['command']['seconds'] / runs['plain']['seconds']:.1f}×" if "plain" in runs else ""
        peaks = [f"{runs[who]['peak_gib']:.2f}" if who in runs else "" for who in ("command", "plain")]
        return [*seconds, ratio, *peaks]

    record = _read("commands")
    header = ("Command", "pbb, s", "API, s", "Plain, s", "pbb ÷ plain", "pbb, GiB", "Plain, GiB")
    table = markdown_table(header, ([name, *cells(runs)] for name, runs in record["rows"].items()))
    return f"{table}\n\n{_hardware(record)}"


def text_encoding_times() -> str:
    rows = (
        (name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}×")
        for name, runs in _read("encoding")["rows"].items()
        for ours, theirs in [(runs["pbb"]["seconds"], runs["peer"]["seconds"])]
    )
    return markdown_table(("Input", "pbb, s", "sentence-transformers, s", "Ratio"), rows)


def release_times() -> str:
    """Return a table in which each cell has the earlier commit's figure, and then the present one."""

    def cells(earlier: Figures, now: Figures) -> list[str]:
        def both(key: str, shown: Callable[[float], str]) -> str:
            return f"{shown(earlier[key])} → {shown(now[key])}"

        def timed(key: str) -> list[str]:
            return [both(key, "{:.1f}".format), f"{earlier[key] / now[key]:.1f}×"]

        sampling = [*timed("certify_seconds"), both("slack", "{:.4f}".format)] if "slack" in now else [""] * 3
        return [
            *timed("seconds"),
            *sampling,
            both("certificate", rounded_up),
            both("peak_gib", "{:.2f}".format),
        ]

    record = _read("versions")
    header = ("Run", "Whole, s", "Gain", "Certifying, s", "Its gain", "Slack", "Certificate", "Peak GiB")
    table = markdown_table(header, ([name, *cells(**runs)] for name, runs in record["rows"].items()))
    return f"{table}\n\nEach pair is {record['terms']['earlier']} → now. {_hardware(record)}"
