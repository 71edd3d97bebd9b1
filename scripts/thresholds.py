"""Compares the thresholds of `api.assess` with those of MAPIE's `BinaryClassificationController`.

Both get the same scores, of the same rows, at the same confidence. It needs `pip install mapie`.
"""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mapie.risk_control import BinaryClassificationController
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

from pbb_cli import api
from scripts.doc_tables import RESULTS
from scripts.jobs import find_table

RECORD = RESULTS / "thresholds.csv"
CONFIDENCE, SPLITS = 0.9, 10
# The file, its positive class, and what is required.
TABLES = {
    "adult": ("adult.data", ">50K", {"recall": (0.8, 0.9), "precision": (0.8, 0.9)}),
    "pima": ("pima-indians-diabetes.csv", "1", {"recall": (0.8, 0.9), "precision": (0.5, 0.6)}),
}

Array = NDArray[Any]


def ours(scores: Array, labels: Array, metric: str, level: float) -> float | None:
    with tempfile.TemporaryDirectory() as scratch:
        run = api.assess(
            labels,
            scores=scores,
            threshold="auto",
            require=f"{metric}>={level}",
            confidence=CONFIDENCE,
            folder=Path(scratch, "run"),
        )
    return run.threshold if run.passed else None


def theirs(scores: Array, labels: Array, metric: str, level: float) -> float | None:
    """Return the least conservative threshold that MAPIE certifies, with its default grid and procedure."""
    controller = BinaryClassificationController(
        lambda values: np.column_stack([1 - values, values]), metric, level, confidence_level=CONFIDENCE
    )
    with warnings.catch_warnings(action="ignore"):  # it warns if it finds none
        valid = controller.calibrate(scores, labels).valid_predict_params
    return float(max(valid) if metric == "recall" else min(valid)) if len(valid) else None


def compare(name: str, path: Path) -> Iterator[dict[str, Any]]:
    _, positive, requirements = TABLES[name]
    table = pd.read_csv(path, header=None, skipinitialspace=True)
    x = pd.get_dummies(table.iloc[:, :-1]).to_numpy(dtype=float)
    y = (table.iloc[:, -1].astype(str) == positive).to_numpy(dtype=int)
    for split in range(SPLITS):
        x_train, x_held, y_train, labels = train_test_split(x, y, test_size=0.5, random_state=split)
        scores = (
            HistGradientBoostingClassifier(random_state=0).fit(x_train, y_train).predict_proba(x_held)[:, 1]
        )
        for metric, levels in requirements.items():
            for level in levels:
                row = {"table": name, "metric": metric, "level": level, "split": split}
                for who, find in (("pbb", ours), ("mapie", theirs)):
                    threshold = find(scores, labels, metric, level)
                    # What a less conservative threshold buys: fewer false alarms, or more of the positives.
                    gain = None
                    if threshold is not None:
                        is_right = (scores >= threshold) == labels
                        gain = round(float(is_right[labels == int(metric == "precision")].mean()), 6)
                    row |= {f"{who}_threshold": threshold and round(threshold, 10), f"{who}_gain": gain}
                yield row | {"mapie_version": version("mapie")}


def main() -> int:
    rows: list[dict[str, Any]] = []
    for name, (file, _, _) in TABLES.items():
        if (path := find_table(file)) is None:
            print(f"{file} is not in $PBB_DATA/tables.", file=sys.stderr)
            return 2
        rows += compare(name, path)
    pd.DataFrame(rows).to_csv(RECORD, index=False, lineterminator="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
