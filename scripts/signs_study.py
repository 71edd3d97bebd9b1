"""How often the checks of V13 stop made-up tables."""

import functools
import logging
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from pbb_cli.config.compose import plan
from pbb_cli.errors import InputError, SignError
from pbb_cli.loading import load_split
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU
from scripts.doc_tables import RESULTS
from scripts.made_up_tables import honest_table, slow_series, visits

Record = dict[str, object]

_FIRST_SEED = 10_000  # the thresholds were set on lower ones
_HONEST_TRIALS, _OTHER_TRIALS = 2000, 50


def _people(seed: int, *, noise: float, is_shuffled: bool = True, has_id: bool = False) -> pd.DataFrame:
    table, whose = visits(300, 8, seed, noise, width=10)
    table = table.assign(code=7 * whose) if has_id else table
    return table.sample(frac=1, random_state=seed) if is_shuffled else table


def _orders(seed: int) -> pd.DataFrame:
    own = {name: column.round(1) for name, column in _people(seed, noise=0).iloc[:, :3].items()}
    return _people(seed, noise=2).assign(**own)


_DEPENDENT: dict[str, Callable[[int], pd.DataFrame]] = {
    "8 copies of each row": functools.partial(_people, noise=0),
    "8 rows of each person, noise 0.1": functools.partial(_people, noise=0.1),
    "The same, noise 0.3": functools.partial(_people, noise=0.3),
    "The same, noise 0.5": functools.partial(_people, noise=0.5),
    "Noise 0.5, each person's rows together": functools.partial(_people, noise=0.5, is_shuffled=False),
    "Noise 0.5, with an id under a neutral name": functools.partial(_people, noise=0.5, has_id=True),
    "Noise 0 in three columns, and 2 in the others": _orders,
    "A series, correlation 0.99": functools.partial(slow_series, 3000, 10, 0.99),
    "A series, correlation 0.9": functools.partial(slow_series, 3000, 10, 0.9),
    "A series, correlation 0.7": functools.partial(slow_series, 3000, 10, 0.7),
    "A series, correlation 0.99, shuffled": lambda seed: slow_series(3000, 10, 0.99, seed).sample(
        frac=1, random_state=seed
    ),
}


def _is_stopped(folder: Path, table: pd.DataFrame, is_number: bool = False) -> bool | None:
    """None is for a table that cannot be used at all, such as one with a single class."""
    table.to_csv(path := folder / "table.csv", index=False)
    overrides = [
        "dataset=table",
        f"dataset.path={path}",
        "dataset.target=y",
        f"dataset.regression={is_number}",
    ]
    try:
        load_split(plan(overrides).jobs[0].config, CPU, Progress())
    except InputError as error:
        return isinstance(error, SignError) or None
    return False


def stops(folder: Path) -> Iterator[Record]:
    def record(name: str, outcomes: list[bool | None]) -> Record:
        return {
            "tables": name,
            "trials": len(outcomes) - outcomes.count(None),
            "stopped": outcomes.count(True),
        }

    seeds = range(_FIRST_SEED, _FIRST_SEED + _HONEST_TRIALS)
    yield record("Honest, of many shapes", [_is_stopped(folder, *honest_table(seed)) for seed in seeds])
    for name, make in _DEPENDENT.items():
        yield record(name, [_is_stopped(folder, make(seed)) for seed in seeds[:_OTHER_TRIALS]])


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    (RESULTS / "signs").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        pd.DataFrame(stops(Path(scratch))).to_csv(RESULTS / "signs" / "stops.csv", index=False)
