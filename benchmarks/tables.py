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


def _spread(runs: dict[str, float]) -> str:
    return f"from {_duration(runs['fastest_seconds'])} to {_duration(runs['slowest_seconds'])}"


def _against(against: dict[str, Any]) -> str:
    def row(name: str, runs: dict[str, Any], *keys: str, now: str = "now") -> list[str]:
        earlier, later = (sum(runs[who][key] for key in keys) for who in ("earlier", now))
        peaks = (f"{runs[who]['peak_gib']:.2f}" for who in ("earlier", now))
        return [name, _duration(earlier), _duration(later), f"{earlier / later:.2f}×", *peaks]

    default, busy = against["default"], against["busy"]
    rows = [row("the default run, whole", default, "seconds")]
    if "float32" in default:
        rows.append(row("the same in float32", default, "seconds", now="float32"))
    rows.append(row("its certification", default, "certify"))
    for name, runs in against["epochs"].items():
        stages = ["prior"] if name == "fmnist_best" else ["prior", "posterior"]  # its posterior is one layer
        rows += [row(f"`{name}`, a short epoch of the {stage}", runs, stage) for stage in stages]
    rows.append(row("`fcn` training beside a busy process", busy, "prior", "posterior"))
    header = ["", against["commit"], "now", "gain", f"peak GiB, {against['commit']}", "peak GiB, now"]
    crowded, alone = (busy[who]["prior"] + busy[who]["posterior"] for who in ("now", "one_thread"))
    earlier, now = default["earlier"], default["now"]
    return (
        f"{_table('Beside an earlier commit', header, rows)}\n\n"
        f"The default run took {_spread(earlier)} at {against['commit']}, and takes {_spread(now)} now. "
        f"Its certificate was {earlier['certificate']:.4f}, and is {now['certificate']:.4f}. "
        f"Beside the busy process, training takes {crowded / alone:.2f} times as long as it does there on one thread."
    )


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
    if commands := figures["commands"]:
        rows = [
            [name, _duration(run["seconds"]), f"{run['peak_gib']:.2f}", f"{run['data_gib']:.2f}"]
            for name, run in commands["runs"].items()
        ]
        rows.append(["`pbb --help`", _duration(commands["help_seconds"]), "", ""])
        rows.append(["a misspelt key", _duration(commands["config_error_seconds"]), "", ""])
        parts.append(_table("Whole commands", ["", "time", "peak GiB", "data GiB"], rows))
    if figures["against"]:
        parts.append(_against(figures["against"]))
    return "\n\n".join(parts)
