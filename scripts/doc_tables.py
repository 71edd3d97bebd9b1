"""The docs' tables of recorded results, with the published figures that stand beside them."""

import csv
import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pbb_cli.bounds.meta import FORMS
from pbb_cli.report.grid import Cell, Grid, as_markdown
from pbb_cli.report.numbers import rounded_up
from pbb_cli.report.tables import columns
from pbb_cli.report.tables.best import pick_best
from pbb_cli.report.tables.columns import read_published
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
    term, holdout = result.main_certificate.main_term, result.holdout
    return (
        rounded_up(_value(result)),
        f"{_error(result):.4f}",
        f"{term.kl:,.1f}",
        f"{term.n:,}",
        rounded_up(holdout.value) if holdout else "",
    )


_FIGURES = ("Certificate", "Test error", "KL", "n", "Hold-out")


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[Cell]], names: int = 1) -> str:
    return as_markdown(Grid(tuple(header), tuple(map(tuple, rows)), names))


def records() -> str:
    rows = []
    for name, published in _RECORDS.items():
        run = _read("records", name)
        rows.append((name, published, *_figures(run), f"{run.seconds['total'] / 60:.0f}"))
    return markdown_table(("experiment=", "Published", *_FIGURES, "Minutes"), rows)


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
    figures = {
        column: paper_table.FIGURES[column] for column in ("certificate", "certificate_ce", "kl_per_n")
    }
    grid = paper_table.grid(ours, figures)
    last_column = (columns.CERTIFICATE.cells(row.runs)[0] for row in independent)
    rows = ((*cells, last) for cells, last in zip(grid.rows, last_column, strict=True))
    table = markdown_table((*grid.header, "Certificate, independent"), rows, grid.text_columns)
    return f"{table}\n\n{paper_table.score(ours)}"


def study() -> str:
    collection = collect([RESULTS / "reproduce"])
    published = read_published(RESULTS / "reproduce" / "study.csv")
    shown = (columns.CERTIFICATE, columns.KL_PER_EXAMPLE, columns.HOLDOUT_BOUND, columns.TEST_ERROR)
    rows = []
    for run in collection.runs:
        setup = tuple(map(run.result.name_of, ("architecture", "prior", "objective")))
        theirs = published.cells(("fmnist", *setup))[published.columns.index("Study test")]
        rows.append((*setup, *(column.cells([run])[0] for column in shown), theirs))
    header = ("Network", "Prior", "Objective", *(column.title for column in shown), "Study test")
    best = rounded_up(pick_best(collection, "zero_one").certificate.value)
    table = markdown_table(header, sorted(rows), names=3)
    return f"{table}\n\n`pbb table --best` gives {best} for the best of these runs."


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
        figures = (
            rounded_up(_value(run)),
            f"{run.main_certificate.main_term.empirical:.4f}",
        )
        rows.append((" ".join(overrides), *figures, f"{run.data.n_bound:,}", f"{run.seconds['total']:.0f}"))
    return markdown_table(("pbb train …", "Certificate", "Empirical", "n", "Seconds"), rows)


def users_networks() -> str:
    rows = []
    for name in own_networks.RUNS:
        run = _read("own-networks", name)
        term = run.main_certificate.main_term
        nats = f"{term.kl:,.0f}", f"{term.log_union:.0f}"
        rows.append(
            (name, rounded_up(_value(run)), f"{term.empirical:.4f}", *nats, f"{run.seconds['total']:.0f}")
        )
    return markdown_table(("Network", "Certificate", "Empirical", "KL", "Union bound", "Seconds"), rows)


def holdout() -> str:
    rows = []
    for dataset in holdout_study.DATASETS:
        for size in holdout_study.SIZES:
            free, scant, *learnt = (
                _read("holdout", f"{dataset}-{size}-{share}") for share in holdout_study.FRACTIONS
            )
            limits = [run.holdout.value for run in (scant, *learnt) if run.holdout]
            values = (_value(free), _value(scant), limits[0], min(map(_value, (scant, *learnt))), min(limits))
            rows.append((dataset, f"{size:,}", *map(rounded_up, values)))
    return markdown_table(
        ("Data", "Examples", "Data-free", "2% prior", "2% hold-out", "Best PAC-Bayes", "Best hold-out"), rows
    )


def public_tables() -> str:
    rows = []
    for name in tables.TABLES:
        runs = sorted((_read("tables", f"{name}-{seed}") for seed in tables.SEEDS), key=_value)
        run = runs[len(runs) // 2]
        holdout = rounded_up(run.holdout.value) if run.holdout else ""
        error = f"{_error(run):.4f}" if run.test else ""
        rows.append((name, f"{run.data.n_train:,}", rounded_up(_value(run)), holdout, error))
    return markdown_table(("Table", "Examples", "Certificate", "Hold-out", "Test error"), rows)


def texts() -> str:
    rows = []
    for name, peer in _TEXT_PEERS.items():
        run = _read("text", name)
        term = run.main_certificate.main_term
        figures = (rounded_up(_value(run)), f"{term.empirical:.4f}", f"{term.n:,}")
        rows.append((name, peer, *figures, f"{run.seconds['total']:,.0f}"))
    return markdown_table(("Run", "Peer", "Certificate", "Empirical", "n", "Seconds"), rows)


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
        errors = (f"{_error(runs['pac'], predictor):.3f}" for predictor in ("mean", "cross_validated"))
        rows.append((name, *cells, rounded_up(_value(runs["stability"]), 3), *errors))
    return markdown_table(
        ("Data", *_SVM_BOUNDS, "stability", "Test, chosen by pac", "Test, cross-validated"), rows
    )


def subsamples() -> str:
    rows = []
    for name in classics.SUBSAMPLE_SETS:
        run, svm = _read("classics", f"subsample-{name}"), _read("classics", f"svm-{name}-pac")
        term = run.main_certificate.main_term
        ours = (
            rounded_up(_value(run), 3),
            f"{term.kl:.1f}",
            f"{term.n:,}",
            f"{_error(run):.3f}",
            f"{_error(run, 'mean'):.3f}",
        )
        rows.append((name, *ours, rounded_up(_value(svm), 3), f"{_error(svm, 'cross_validated'):.3f}"))
    header = (
        "Data",
        "Certificate",
        "KL",
        "n − r",
        "Test error",
        "Test, vote",
        "Certificate, svm",
        "Test, cross-validated svm",
    )
    return markdown_table(header, rows)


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
        rows.append(
            (
                name,
                f"{tasks.n:,}",
                f"{within.n:,}",
                f"{tasks.kl:.1f}",
                rounded_up(_value(run)),
                f"{_error(run):.4f}",
            )
        )
    return markdown_table(
        ("Run", "Tasks", "Examples in each", "H", "Meta-bound", "Error on 100 fresh tasks"), rows
    )
