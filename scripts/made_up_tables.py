"""Seeded tables of many shapes: honest ones, whose rows are independent draws, and ones whose rows are not."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.csv
from numpy.typing import NDArray
from scipy.signal import lfilter

LARGE_ROWS, LARGE_COLUMNS = 1_000_000, 50


def _column(generator: np.random.Generator, latent: NDArray[Any], kind: str) -> Any:
    count = len(latent)
    values = generator.uniform(0, 1.5) * latent + generator.normal(size=count)
    match kind:
        case "normal":
            return values.round(generator.integers(1, 7))
        case "tight":
            return (latent + 0.05 * values).round(4)
        case "price":
            return np.exp(4 + values).round(2)
        case "whole":
            return (40 + 12 * values).round()
        case "survey":
            return values.round().clip(-2, 2)
        case "bit":
            return (values > generator.normal()).astype(int)
        case "mostly zero":
            return np.where(values > 1, generator.exponential(50, count).round(1), 0)
        case "gaps":
            return np.where(generator.random(count) < 0.3, np.nan, values.round(2))
        case "few categories":
            return np.array(list("abcde"))[(values + 2).clip(0, 4).astype(int)]
        case "many categories":
            return np.char.add("c", (generator.zipf(1.3, count) % 150).astype(str))
        case _:
            return pd.Timestamp("2021-01-01") + pd.to_timedelta(generator.integers(900, size=count), "D")


KINDS = (
    *("normal", "tight", "price", "whole", "survey", "bit", "mostly zero", "gaps"),
    *("few categories", "many categories", "date"),
)


def honest_table(seed: int) -> tuple[pd.DataFrame, bool]:
    """Returns the table, whose target is y, and whether that is a number."""
    generator = np.random.default_rng(seed)
    count = int(np.exp(generator.uniform(np.log(60), np.log(5000))))
    width = generator.choice([1, 2, 3, 5, 8, 20])
    latent = generator.normal(size=count) + generator.choice([0, 5]) * generator.integers(3, size=count)
    latent = (latent - latent.mean()) / latent.std()
    kinds = generator.choice(generator.choice(KINDS, generator.integers(1, 5)), width)
    table = pd.DataFrame({f"x{index}": _column(generator, latent, kind) for index, kind in enumerate(kinds)})
    if generator.random() < 0.15:  # one common case
        table = table.iloc[np.where(generator.random(count) < 0.4, 0, np.arange(count))].reset_index(
            drop=True
        )
    target = latent + generator.choice([0.15, 0.5, 2]) * generator.normal(size=count)
    is_number = seed % 4 == 0
    shares = generator.dirichlet(np.full(generator.choice([2, 2, 3, 10]), 3.0)).cumsum()[:-1]
    table["y"] = target.round(2) if is_number else np.searchsorted(np.quantile(target, shares), target)
    if generator.random() < 0.3:
        table.insert(0, "id", generator.permutation(count))
    by = [[], [], ["y"], ["x0"], ["y", "x0"], [name for name in table if name != "id"]][generator.integers(6)]
    return table.sort_values(by) if by else table, is_number


def slow_series(count: int, width: int, likeness: float, seed: int = 0) -> pd.DataFrame:
    """Sensors, and a label that a hidden sensor decides. So no model is right more than half of the time."""
    noise = np.random.default_rng(seed).normal(size=(count + 2000, width + 1))
    values = lfilter([np.sqrt(1 - likeness**2)], [1, -likeness], noise, axis=0)[2000:]
    return pd.DataFrame(values[:, 1:].round(4)).add_prefix("f").assign(y=(values[:, 0] > 0).astype(int))


def visits(
    people: int, each: int, seed: int = 0, noise: float = 0.1, width: int = 6
) -> tuple[pd.DataFrame, NDArray[Any]]:
    """Each person has features and a label of their own, which is a coin flip. Returns whose each row is, too."""
    generator = np.random.default_rng(seed)
    whose = np.repeat(np.arange(people), each)
    values = generator.normal(size=(people, width))[whose] + noise * generator.normal(
        size=(len(whose), width)
    )
    table = pd.DataFrame(values.round(4)).add_prefix("f")
    return table.assign(y=generator.integers(2, size=people)[whose]), whose


def write_large_table(path: Path) -> None:
    """An honest one, with a label of yes or no in its last column."""
    generator, rows_at_once = np.random.default_rng(0), 50_000
    weights = generator.normal(size=LARGE_COLUMNS) / np.sqrt(LARGE_COLUMNS)
    with path.open("wb") as file:
        for start in range(0, LARGE_ROWS, rows_at_once):
            x = generator.normal(size=(rows_at_once, LARGE_COLUMNS))
            scores = (
                x @ weights + x[:, 0] * x[:, 1] + np.sin(3 * x[:, 2]) + np.sign(x[:, 3]) * (x[:, 4] > 0.5)
            )
            labels = np.where(scores + 0.3 * generator.normal(size=rows_at_once) > 0, "yes", "no")
            columns = {f"x{index}": column for index, column in enumerate(x.round(5).T)}
            options = pyarrow.csv.WriteOptions(include_header=not start)
            pyarrow.csv.write_csv(pyarrow.table(columns | {"label": labels}), file, options)
