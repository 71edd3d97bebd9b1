"""The results page's tables on metrics, thresholds and signs of dependence."""

import re

import pandas as pd

from scripts.doc_tables import RESULTS, markdown_table

# The scenarios that share a row, as a pattern for their names. Every other scenario has a row of its own.
_ALIKE = {
    r"\w+(?<!boosting)|coverage, .*": "each of the ten metrics",
    r".*, in groups of 5 copies": "two metrics, in groups of 5 copies",
    r"a threshold for .*": "six ways to choose a threshold",
    r"each class.*": "each class, at a given and a chosen threshold",
    r"a stochastic network, .*": "a stochastic network: with a threshold, in regression, under noise",
    r".*, by disagreement|the exact vote": "a mean, two votes and an overfitted network",
    r"boosting.*": "boosting, with and without noise",
}


def known_risk() -> str:
    def title(scenario: str) -> str:
        return next((name for pattern, name in _ALIKE.items() if re.fullmatch(pattern, scenario)), scenario)

    def span(values: pd.Series, form: str) -> str:
        return " to ".join(dict.fromkeys(format(each, form) for each in (values.min(), values.max())))

    records = pd.read_csv(RESULTS / "validity.csv")
    rows = tuple(
        (name, span(alike.trials, ","), span(alike.failures / alike.trials, ".1%"))
        for name, alike in records.groupby(records.scenario.map(title), sort=False)
    )
    return markdown_table(("What is certified", "Trials", "False"), rows)


def beside_mapie() -> str:
    """A split in which no threshold is certified gains nothing, and counts as 0."""
    splits = pd.read_csv(RESULTS / "thresholds.csv").fillna({"pbb_gain": 0, "mapie_gain": 0})
    rows = (
        (table, metric, f"{runs.pbb_gain.mean():.3f}", f"{runs.mapie_gain.mean():.3f}")
        for (table, metric), runs in splits.groupby(["table", "metric"], sort=False)
    )
    table = markdown_table(("Table", "Required", "Our gain", "MAPIE's"), rows, names=2)
    losses = (splits.pbb_gain < splits.mapie_gain).sum()
    return f"{table}\n\nOur gain is the lower in {losses} of these {len(splits)} trials."


def signs() -> str:
    rows = tuple(
        (row.tables, f"{row.stopped}/{row.trials:,}")
        for row in pd.read_csv(RESULTS / "signs" / "stops.csv").itertuples()
    )
    return markdown_table(("Tables", "Stopped"), rows)
