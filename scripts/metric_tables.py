"""The results page's tables on metrics, thresholds and signs of dependence."""

import pandas as pd

from scripts.doc_tables import RESULTS, markdown_table


def known_risk() -> str:
    rows = tuple(
        (row.scenario, f"{row.trials:,}", f"{row.failures / row.trials:.1%}")
        for row in pd.read_csv(RESULTS / "validity.csv").itertuples()
    )
    return markdown_table(("What is certified", "Trials", "False"), rows)


def beside_mapie() -> str:
    """A split in which no threshold is certified gains nothing, and counts as 0."""
    rows, losses = [], 0
    for (table, metric, level), runs in pd.read_csv(RESULTS / "thresholds.csv").groupby(
        ["table", "metric", "level"], sort=False
    ):
        ours, theirs = runs.pbb_gain.fillna(0), runs.mapie_gain.fillna(0)
        losses += (ours < theirs).sum()
        found = (str(runs[f"{who}_threshold"].count()) for who in ("pbb", "mapie"))
        gains = f"{ours.mean():.3f}", f"{theirs.mean():.3f}"
        rows.append((table, f"{metric} ≥ {level}", *found, *gains))
    header = ("Table", "Required", "Found", "MAPIE", "Gain", "MAPIE")
    lower = f"Our gain is the lower in {losses} of these splits."
    return f"{markdown_table(header, rows, names=2)}\n\n{lower}"


def signs() -> str:
    rows = tuple(
        (row.tables, f"{row.trials:,}", f"{row.stopped / row.trials:.1%}")
        for row in pd.read_csv(RESULTS / "signs" / "stops.csv").itertuples()
    )
    return markdown_table(("Tables", "Trials", "Stopped"), rows)


def cost_of_signs() -> str:
    rows = tuple(
        (
            row.command,
            f"{row.seconds:.1f}",
            f"{row.checks:.2f}",
            f"{row.checks / (row.seconds - row.checks):.1%}",
        )
        for row in pd.read_csv(RESULTS / "signs" / "cost.csv").itertuples()
    )
    return markdown_table(("Command", "Seconds", "Of which the checks", "They add"), rows)
