"""The docs' tables of recorded results, with the published figures that stand beside them."""

import csv
import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pbb_cli.bounds.meta import FORMS
from pbb_cli.report.grid import Cell, Grid, as_markdown
from pbb_cli.report.numbers import rounded_up
from pbb_cli.report.tables.best import pick_best
from pbb_cli.store.collection import collect
from pbb_cli.store.result import Result
from pbb_cli.store.run_folder import RunFolder
from scripts import classics, defaults, holdout_study, meta, ordinary, own_networks, paper_table, tables

RESULTS = Path(__file__).resolve().parent.parent / "results"
NEW_TASKS = RESULTS / "meta" / "new_tasks.csv"

_RECORDS = {  # each preset's published figure
    "mnist_best": "0.014†",
    "fmnist_best": "0.101†",
    "cifar10_best": "0.1595†",
    "cifar100_best": "0.444†",
    "cifar10_pretrained": "0.063†",
    "cifar100_pretrained": "0.266†",
    "cifar10_cnn9": "0.2377",
    "cifar10_cnn15": "0.1667",
    "mnist_datafree": "",
    "fmnist_datafree": "",
    "cifar10_datafree": "",
    "cifar100_datafree": "0.946",
    "mnist_datafree_pixels": "",
    "fmnist_datafree_pixels": "",
    "mnist_datafree_fcn": "0.3155",
    "mnist_datafree_cnn4": "0.2165",
    "mnist_datafree_lean": "0.116",
    "fmnist_datafree_lean": "0.328",
    "cifar10_datafree_lean": "0.582",
    "fmnist_recursive": "0.242",
}
_ORDINARY = {  # each limit's model, and its published figure
    "mnist": ("An ordinary network", "0.0178"),
    "cifar10": ("An ordinary network", "0.1736"),
    "cifar10-pretrained": ("The same network", ""),
    "mnist-mean": ("The posterior's mean", ""),
    "mnist-vote": ("A stored vote of 15", ""),
    "mnist-exact_vote": ("The exact vote", ""),
}
_BOOSTING = {"exponential": "0.025", "quadratic": "0.039"}  # the published test errors
_TEXT_PEERS = {
    "banking77-auto": "0.115",
    "banking77-auto-minilm": "0.096",
    "banking77-network-minilm": "",
    "sms-auto": "0.024",
    "sst2-lora": "0.211",
}
_SVM_BOUNDS = ("pac", "prpac", "eta_prpac", "tau_prpac")
_SVM_PUBLISHED = {
    "digits": (0.175, 0.107, 0.050, 0.047),
    "waveform": (0.203, 0.185, 0.178, 0.176),
    "pima": (0.424, 0.420, 0.428, 0.416),
    "ringnorm": (0.203, 0.110, 0.053, 0.050),
    "spam": (0.254, 0.198, 0.186, 0.178),
}
_LEARNERS = {
    "sensitivity": ("100 synthetic examples; Bayes risk 0.0668", "about 0.6"),
    "dziugaite_roy": ("MNIST, 0-4 against 5-9", "0.16 to 0.22"),
    "gibbs-adult": ("adult", ""),
    "pbgnet-adult": ("adult", ""),
    "pbgnet-1v7": ("MNIST, 1 against 7", ""),
    "pbgnet-4v9": ("MNIST, 4 against 9", ""),
    "pbgnet-5v6": ("MNIST, 5 against 6", ""),
    "pbgnet-low_high": ("MNIST, 0-4 against 5-9; 100 units, sampled", ""),
    "pbgnet-1v7-random": ("MNIST, 1 against 7; random prior", ""),
    "sgd": ("Fashion-MNIST, fcn", ""),
    "sgld": ("Fashion-MNIST, fcn", ""),
    "entropy_sgd": ("Fashion-MNIST, fcn", ""),
}


def _read(study: str, name: str) -> Result:
    return RunFolder(RESULTS / study / name).read_result()


def _value(result: Result) -> float:
    return result.main_certificate.value


def _error(result: Result, predictor: str = "stochastic") -> float:
    return (result.test or {})[predictor]["zero_one"]


def _figures(result: Result) -> tuple[str, ...]:
    return rounded_up(_value(result)), f"{_error(result):.4f}"


_FIGURES = ("Certificate", "Test error")
_OBJECTIVES = ("quad", "lambda", "classic", "bbb")


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[Cell]], names: int = 1) -> str:
    return as_markdown(Grid(tuple(header), tuple(map(tuple, rows)), names))


def records() -> str:
    rows = []
    for name, published in _RECORDS.items():
        run = _read("records", name)
        holdout = rounded_up(run.holdout.value) if run.holdout else ""
        rows.append((name, published, *_figures(run), holdout, f"{run.seconds['total'] / 60:.0f}"))
    return markdown_table(("experiment=", "Published", *_FIGURES, "Hold-out", "Minutes"), rows)


def without_randomness() -> str:
    rows = []
    for name, (model, published) in _ORDINARY.items():
        run = _read("ordinary", name)
        measured = (
            (f"{run.main_certificate.terms[-1].empirical:.4f}", f"{run.test_error():.4f}")
            if run.comparison
            else ("", "")
        )
        rows.append((ordinary.COMPARISONS[name][0], model, published, rounded_up(_value(run)), *measured))
    return markdown_table(
        ("Certified run", "Model", "Published", "Limit", "Disagreement", "Test error"), rows, 2
    )


def boosting() -> str:
    runs = {loss: _read("classics", f"boosting-{loss}") for loss in _BOOSTING}
    rows = (
        (loss, _BOOSTING[loss], f"{run.main_certificate.main_term.empirical:.4f}", rounded_up(_value(run)))
        for loss, run in runs.items()
    )
    return markdown_table(("Loss", "Published error", "Error", "Certificate"), rows)


def table1() -> str:
    """Return the paper's certificates beside ours, and beside those of our posteriors with independent weights."""
    ours, independent = (
        [row for row in paper_table.rows_of("1", collect([RESULTS / "paper" / name]).runs) if row.setup.prior]
        for name in ("table1", "table1-independent")
    )
    cells: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for suffix, rows in (("", ours), (", independent weights", independent)):
        for row in rows:
            if row.runs:
                value, published = _value(row.runs[0].result), float(row.published["certificate"])
                setup = row.setup.architecture, row.setup.prior + suffix
                cells[setup][row.setup.objective] = f"{rounded_up(value)} ({published:.4f})"
    wins, cross_entropy_wins = (
        sum(
            value <= float(row.published[column])
            for row in ours
            for value in paper_table.FIGURES[column].values(row.runs)
        )
        for column in ("certificate", "certificate_ce")
    )
    return (
        f"{_by_objective(cells)}\n\nIn {wins} of the paper's {len(ours)} settings, our certificate of the "
        f"error rate is at or below theirs. For the cross-entropy, it is in {cross_entropy_wins}."
    )


def _by_objective(cells: Mapping[tuple[str, str], Mapping[str, str]]) -> str:
    """Return a table with a row for each network and prior, and a column for each objective."""
    rows = ((*setup, *(row[name] for name in _OBJECTIVES)) for setup, row in sorted(cells.items()))
    return markdown_table(("Network", "Prior", *_OBJECTIVES), rows, names=2)


def study() -> str:
    collection = collect([RESULTS / "reproduce"])
    best = rounded_up(pick_best(collection, "zero_one").certificate.value)
    return f"`pbb table results/reproduce` prints these figures, and `--best` gives {best} for the best run."


def benchmark() -> str:
    """Return the times on a processor with bfloat16, and the gain in a training step on one with AVX2 alone."""
    main, older = (
        json.loads((RESULTS / name).read_text(encoding="utf-8"))
        for name in ("benchmark.json", "benchmark-avx2.json")
    )

    def gain(case: Mapping[str, Any]) -> str:
        return f"{case['baseline']['step'] / case['pbb']['step']:.2f}×"

    def certificate_time(figures: Mapping[str, Any], seconds_in_unit: int) -> str:
        mark = "†" if "certificate" in figures["extrapolated"] else ""
        return f"{figures['certificate'] / seconds_in_unit:.3g}{mark}"

    rows = (
        (
            name,
            f"{1000 * case['pbb']['step']:,.1f}",
            f"{case['pbb']['step_over_limit']:.2f}×",
            gain(case),
            gain(older["cases"][name]),
            certificate_time(case["pbb"], 1),
            certificate_time(case["baseline"], 86_400),
            f"{case['pbb']['peak_gib']:.2f}",
        )
        for name, case in main["cases"].items()
    )
    steps = ("Step, ms", "Step ÷ limit", "Gain over baseline", "Gain with AVX2 alone")
    table = markdown_table(("Network", *steps, "Certificate, s", "Baseline's, days", "Peak GiB"), rows)
    machine = main["machine"]
    hardware = f"{machine['device']}, with {machine['threads']} threads and torch {machine['torch']}"
    return f"{table}\n\nThese were measured on an {hardware}."


def small_defaults() -> str:
    rows = []
    for name, overrides in defaults.RUNS.items():
        run = _read("defaults", name)
        rows.append((" ".join(overrides), rounded_up(_value(run)), f"{run.seconds['total']:.0f}"))
    return markdown_table(("pbb train …", "Certificate", "Seconds"), rows)


def users_networks() -> str:
    runs = [_read("own-networks", name) for name in own_networks.RUNS]
    rows = (
        ("Certificate", *(rounded_up(_value(run)) for run in runs)),
        ("Seconds", *(f"{run.seconds['total']:.0f}" for run in runs)),
    )
    return markdown_table(("Network", *own_networks.RUNS), rows)


def holdout() -> str:
    rows = []
    for dataset in holdout_study.DATASETS:
        for size in holdout_study.SIZES:
            free, *learnt = (
                _read("holdout", f"{dataset}-{size}-{share}") for share in holdout_study.FRACTIONS
            )
            limits = [run.holdout.value for run in learnt if run.holdout]
            values = (_value(free), min(map(_value, learnt)), min(limits))
            rows.append((dataset, f"{size:,}", *map(rounded_up, values)))
    return markdown_table(("Data", "Examples", "Data-free", "Best PAC-Bayes", "Best hold-out"), rows)


def public_tables() -> str:
    medians = (
        statistics.median(_value(_read("tables", f"{name}-{seed}")) for seed in tables.SEEDS)
        for name in tables.TABLES
    )
    return markdown_table(("Table", *tables.TABLES), [("Certificate", *map(rounded_up, medians))])


def texts() -> str:
    rows = []
    for name, peer in _TEXT_PEERS.items():
        run = _read("text", name)
        rows.append((name, peer, rounded_up(_value(run)), f"{run.seconds['total']:,.0f}"))
    return markdown_table(("Run", "Peer", "Certificate", "Seconds"), rows)


def learners() -> str:
    rows = (
        (name, data, published, *_figures(_read("classics", name)))
        for name, (data, published) in _LEARNERS.items()
    )
    return markdown_table(("Run", "Data", "Published", *_FIGURES), rows, 2)


def svms() -> str:
    rows = []
    for name, published in _SVM_PUBLISHED.items():
        runs = {bound: _read("classics", f"svm-{name}-{bound}") for bound in (*_SVM_BOUNDS, "stability")}
        cells = [
            f"{rounded_up(_value(runs[bound]), 3)} ({theirs:.3f})"
            for bound, theirs in zip(_SVM_BOUNDS, published, strict=True)
        ]
        rows.append((name, *cells, rounded_up(_value(runs["stability"]), 3)))
    return markdown_table(("Data", *_SVM_BOUNDS, "stability"), rows)


def subsamples() -> str:
    runs = {name: _read("classics", f"subsample-{name}") for name in classics.SUBSAMPLE_SETS}
    limits = (f"{rounded_up(_value(run), 3)} on {name}" for name, run in runs.items())
    return f"With the same splits and confidence, `method=subsample` certifies {' and '.join(limits)}."


def read_new_tasks() -> dict[str, dict[str, str]]:
    """The recorded row of each new task, by the name of its run."""
    if not NEW_TASKS.exists():
        return {}
    with NEW_TASKS.open(encoding="utf-8", newline="") as file:
        return {row["run"]: row for row in csv.DictReader(file)}


def new_tasks() -> str:
    recorded = read_new_tasks()

    def cell(stem: str, learner: str) -> str:
        rows = [recorded[meta.new_task_name(stem, learner, task)] for task in range(meta.NEW_TASKS)]

        def mean(column: str) -> float:
            return statistics.mean(float(row[column]) for row in rows)

        if learner == "scratch":  # ordinary training: the network is the prior's mean
            return f"({mean('test_prior'):.3f})"
        return f"{rounded_up(mean('certificate'), 3)} ({mean('test_stochastic'):.3f})"

    stems = [f"{dataset}-{family}" for family in meta.FAMILIES for dataset in meta.DATASETS]
    return markdown_table(
        ("Prior", *stems),
        ((learner, *(cell(stem, learner) for stem in stems)) for learner in (*FORMS, *meta.BASELINES)),
    )


def meta_bounds() -> str:
    rows = []
    for name, _ in meta.synthetic_jobs():
        run = _read("meta", name)
        tasks, within = run.main_certificate.terms
        rows.append((name, f"{tasks.n:,}", f"{within.n:,}", *_figures(run)))
    return markdown_table(
        ("Run", "Tasks", "Examples in each", "Meta-bound", "Error on 100 fresh tasks"), rows
    )
