"""The results page's tables on metrics and thresholds."""

import pandas as pd

from pbb_cli.report.grid import Grid, as_markdown
from scripts.jobs import RUNS

_RESULTS = RUNS.parent / "results"


def known_risk() -> str:
    rows = tuple(
        (row.scenario, f"{row.trials:,}", f"{row.failures:,}", f"{row.failures / row.trials:.1%}")
        for row in pd.read_csv(_RESULTS / "validity.csv").itertuples()
    )
    return as_markdown(Grid(("What is certified", "Trials", "Failures", "Share"), rows, text_columns=1))


def beside_mapie() -> str:
    """A split in which no threshold is certified gains nothing, and counts as 0."""
    rows = []
    for (table, metric, level), runs in pd.read_csv(_RESULTS / "thresholds.csv").groupby(
        ["table", "metric", "level"], sort=False
    ):
        ours, theirs = runs.pbb_gain.fillna(0), runs.mapie_gain.fillna(0)
        found = (str(runs[f"{who}_threshold"].count()) for who in ("pbb", "mapie"))
        gains = f"{ours.mean():.3f}", f"{theirs.mean():.3f}"
        rows.append((table, f"{metric} ≥ {level}", *found, *gains, str((ours < theirs).sum())))
    header = ("Table", "Required", "Found", "MAPIE", "Gain", "MAPIE", "Splits where ours is lower")
    return as_markdown(Grid(header, tuple(rows), text_columns=2))
