"""Markdown tables of the records that `scripts/auto_study.py` keeps."""

import csv
from collections import defaultdict
from statistics import fmean, geometric_mean

from scripts.doc_tables import RESULTS, markdown_table

RECORDS = RESULTS / "auto"
TRIAL_DELTA = 0.2  # large, so that a false certificate is common enough to count

_CLASSIFIERS = {"boosting": "Boosting", "forest": "Extra trees", "logistic": "Logistic", "svm": "SVM"}

Records = list[dict[str, str]]


def read_records(part: str) -> Records:
    path = RECORDS / f"{part}.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def _grouped(part: str) -> dict[str, dict[str, Records]]:
    """Return the records by the first and the second part of a job's name. The third part is a seed."""
    groups: dict[str, dict[str, Records]] = defaultdict(lambda: defaultdict(list))
    for record in read_records(part):
        first, second, _ = record["job"].split("/")
        groups[first][second].append(record)
    return groups


def _mean(records: Records, column: str = "limit") -> float:
    return fmean(float(record[column]) for record in records)


def classification() -> str:
    """Return the mean limit on the error rate over the splits. Each table's best default is picked in hindsight."""
    tables = {name: models for name, models in _grouped("limits").items() if "svm" in models}
    rows, ratios = [], []
    for name, models in tables.items():
        own = _mean(models["auto"])
        best, rival = min((_mean(models[model]), title) for model, title in _CLASSIFIERS.items())
        ratios.append(own / best)
        rows.append([name, rival, f"{best:.4f}", f"{own:.4f}"])
    table = markdown_table(["Table", "Best default", "Its limit", "auto"], rows, names=2)
    return f"{table}\n\nThe geometric mean of `auto` ÷ best is {geometric_mean(ratios):.3f}."


def regression() -> str:
    """Return the mean limit on the capped absolute error over the splits, in the target's units."""
    tables = {name: models for name, models in _grouped("limits").items() if "mlp" in models}
    rows = []
    for name, models in tables.items():
        limits = (_mean(models[each]) for each in ("auto", "backprop", "boosting", "mlp"))
        rows.append([name, *(f"{each:,.0f}" if each >= 1000 else f"{each:.3f}" for each in limits)])
    return markdown_table(["Table", "auto", "Stochastic network", "Boosting", "100-100 MLP"], rows)


def validity() -> str:
    """Return how often the true risk was above the limit."""
    rows = []
    for task, cases in _grouped("validity").items():
        for learners, trials in cases.items():
            false = sum(float(trial["risk"]) > float(trial["limit"]) for trial in trials)
            rows.append(f"{false} of {len(trials)} trials ({task}, {learners})")
    return f"On 200 rows, `python -m scripts.auto_study validity` finds `method=auto` false in {', '.join(rows)}."


def commands() -> str:
    """Return the time and memory of `pbb train method=auto`, from starting Python to writing the result."""
    runs = (
        f"{float(each['seconds']):.0f} s and {each['gibibytes']} GiB on {int(each['rows']):,} rows of {each['job']}"
        for each in read_records("commands")
    )
    return f"On 2 cores of an AMD EPYC, it takes {', and '.join(runs)}."
