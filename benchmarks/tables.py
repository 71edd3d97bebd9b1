"""The benchmark's figures as Markdown."""

from collections.abc import Callable, Sequence
from typing import Any

_CONTENDERS = ("baseline", "pbb", "limit")


def _duration(seconds: float) -> str:
    for unit, size, most in (("ms", 1e-3, 1000), ("s", 1, 200), ("min", 60, 200), ("h", 3600, 200)):
        if seconds / size < most - 0.5:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 86400:.0f} days"


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return f"**{title}**\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _timings(title: str, cases: dict[str, Any], key: str, over_limit: Callable[[Any], float]) -> str:
    rows = []
    for name, case in cases.items():
        times = [
            _duration(case[who][key]) + ("†" if key in case[who]["extrapolated"] else "")
            for who in _CONTENDERS
        ]
        gain = case["baseline"][key] / case["pbb"][key]
        rows.append([name, *times, f"{gain:,.{2 * (gain < 100)}f}×", f"{over_limit(case):.2f}×"])
    return _table(title, ["", *_CONTENDERS, "baseline / pbb", "pbb / limit"], rows)


def _speeds(figures: dict[str, Any]) -> list[str]:
    kernels = list(dict.fromkeys(kernel for speeds in figures["kernels"].values() for kernel in speeds))
    layers = [
        [name, *(f"{speeds[kernel]:,.0f}" if kernel in speeds else "" for kernel in kernels)]
        for name, speeds in figures["kernels"].items()
    ]
    columns = [("pbb", "step"), ("limit", "step"), ("limit", "certificate")]
    networks = [
        [name, *(f"{case['gflop'][work] / case[who][work]:,.0f}" for who, work in columns)]
        for name, case in figures["cases"].items()
    ]
    return [
        _table("One layer with its gradients, GFLOP/s", ["", *kernels], layers),
        _table(
            "Achieved GFLOP/s", ["", "pbb's step", "the limit's step", "the limit's predictions"], networks
        ),
    ]


def as_markdown(figures: dict[str, Any]) -> str:
    cases, machine, programs = figures["cases"], figures["machine"], _CONTENDERS[:2]
    memory = [[name, *(f"{case[who]['peak_gib']:.2f}" for who in programs)] for name, case in cases.items()]
    parts = [
        f"{machine['device']}, {'with' if machine['bfloat16'] else 'without'} bfloat16, "
        f"{machine['threads']} threads, torch {machine['torch']}. † is extrapolated.",
        _timings("Training step, batch of 250", cases, "step", lambda case: case["pbb"]["step_over_limit"]),
        _timings("Epoch", cases, "epoch", lambda case: case["pbb"]["epoch"] / case["limit"]["epoch"]),
        _timings(
            f"Certificate with the slack of {figures['draws']:,} draws",
            cases,
            "certificate",
            lambda case: case["pbb"]["certificate"] / case["limit"]["certificate"],
        ),
        _table("Peak memory, GiB", ["", *programs], memory),
        *_speeds(figures),
    ]
    return "\n\n".join(parts)
