"""The made-up inputs that commands are timed on. Each is seeded, and is written as `OUT`."""

import itertools
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks import ROOT
from benchmarks.timing import OUT


def _images(rows: int, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return 28×28 images of ten classes, each a faint pattern under noise, and labels of which a tenth are wrong."""
    patterns = np.random.default_rng(0).integers(24, size=(10, 1, 28, 28), dtype=np.uint8)
    random = np.random.default_rng(seed)
    classes = random.integers(10, size=rows)
    noise = random.integers(232, size=(rows, 1, 28, 28), dtype=np.uint8)
    return patterns[classes] + noise, np.where(random.random(rows) < 0.1, (classes + 1) % 10, classes)


def images(rows: int, seed: int) -> None:
    inputs, labels = _images(rows, seed)
    with Path(OUT).open("wb") as file:
        np.savez(file, x=inputs, y=labels)


def pixels(rows: int, seed: int) -> None:
    """Write the images without their labels."""
    with Path(OUT).open("wb") as file:
        np.save(file, _images(rows, seed)[0])


def customers(rows: int, seed: int) -> None:
    """Write a table of 12 numbers, one with gaps, 3 categories, and a label that depends on some of them."""
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(rows, 12)).round(4)
    table = pd.DataFrame(numbers).add_prefix("x")
    table["x11"] = table.x11.mask(random.random(rows) < 0.1)
    for name, count in (("plan", 3), ("region", 12), ("shop", 40)):
        table[name] = pd.Series(random.integers(count, size=rows)).map(f"{name} {{}}".format)
    margin = 2 * table.x0 + 2 * table.x1 * table.x2 + np.sin(3 * table.x3) + 2 * (table.plan == "plan 0") - 1
    table.assign(label=(margin > random.logistic(size=rows)).astype(int)).to_csv(OUT, index=False)


def categories(rows: int, seed: int) -> None:
    """Write a table of 20 columns with 200 categories each, and a label that depends on three of them."""
    random = np.random.default_rng(seed)
    codes, effects = random.integers(200, size=(rows, 20)), random.normal(size=(3, 200))
    margin = 2 * effects[np.arange(3), codes[:, :3]].sum(1)
    table = pd.DataFrame(codes).add_prefix("c").map("kind {}".format)
    table.assign(label=(margin > random.logistic(size=rows)).astype(int)).to_csv(OUT, index=False)


def scored(rows: int, seed: int, **more_columns: Any) -> None:
    """Write a model's scores and predictions, with the labels, an id and a region."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=rows)
    scores = (0.3 + 0.4 * labels + random.normal(0, 0.2, rows)).clip(0, 1).round(6)
    columns = {
        "id": np.arange(rows),
        "region": random.choice(["north", "south", "east"], rows),
        **more_columns,
    }
    columns |= {"score": scores, "prediction": (scores > 0.5).astype(int), "label": labels}
    pd.DataFrame(columns).to_csv(OUT, index=False)


def scored_mixed(rows: int, seed: int) -> None:
    """Write scores beside dates, accents, quotes, gaps and an id of text."""
    random = np.random.default_rng([seed, 1])
    scored(
        rows,
        seed,
        customer=pd.Series(random.permutation(rows)).map("C{:08}".format),
        day=np.datetime64("2020-01-01") + random.integers(1500, size=rows),
        town=random.choice(["Köln", "Århus", "Paris, Texas"], rows),
        income=np.where(random.random(rows) < 0.1, np.nan, random.lognormal(10, 1, rows).round(2)),
        age=random.integers(18, 90, rows),
    )


def scored_numeric(rows: int, seed: int) -> None:
    random = np.random.default_rng([seed, 1])
    scored(rows, seed, **{f"x{index}": random.normal(size=rows).round(5) for index in range(20)})


def scored_groups(rows: int, seed: int) -> None:
    """Write scores for patients who have four rows each, on average."""
    patients = np.random.default_rng([seed, 1]).integers(rows // 4, size=rows)
    scored(rows, seed, patient=pd.Series(patients).map("P{:07}".format))


def two_models(rows: int, seed: int) -> None:
    """Write scores beside an older model's predictions, which are right a little less often."""
    scored(rows, seed)
    table = pd.read_csv(OUT)
    noise = np.random.default_rng([seed, 1]).normal(0, 0.05, rows)
    table.assign(old=(table.score + noise > 0.5).astype(int)).to_csv(OUT, index=False)


def _sentences(topics: NDArray[Any], random: np.random.Generator) -> list[str]:
    """Return 12 words for each topic, of which about three tell it."""
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), (5000, 6))
    words, shape = np.array(list(map("".join, letters))), (len(topics), 12)
    telling = 20 * topics[:, None] + random.integers(20, size=shape)
    chosen = np.where(random.random(shape) < 0.25, telling, random.integers(len(words), size=shape))
    return list(map(" ".join, words[chosen]))


def tickets(rows: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    labels = random.integers(10, size=rows)
    pd.DataFrame({"text": _sentences(labels, random), "label": labels}).to_csv(OUT, index=False)


def answers(rows: int, seed: int) -> None:
    """Write a log with four samples of each prompt, whose free answers are right at a rate of the prompt's own."""
    random = np.random.default_rng(seed)
    prompts = np.repeat(_sentences(random.integers(10, size=rows // 4), random), 4)
    labels = pd.Series(random.permutation(rows // 4).repeat(4)).map("answer {}".format)
    is_right = random.random(rows) < random.beta(3, 1, rows // 4).repeat(4)
    predictions = labels.where(is_right, pd.Series(random.integers(rows, size=rows)).map("guess {}".format))
    pd.DataFrame({"prompt": prompts, "prediction": predictions, "label": labels}).to_csv(OUT, index=False)


def study(runs: int, seed: int) -> None:
    """Write the recorded results of the Fashion-MNIST study again and again, each time as those of another seed."""
    recorded = sorted(file.parent for file in ROOT.glob("results/reproduce/*/result.json"))
    for number, source in zip(range(runs), itertools.cycle(recorded)):
        result = json.loads((source / "result.json").read_text(encoding="utf-8"))
        result["config"]["seed"] = seed + number // len(recorded)
        result["weights_sha256"] = f"{number:064x}"
        folder = shutil.copytree(source, Path(OUT, str(number)))
        (folder / "result.json").write_text(json.dumps(result), encoding="utf-8")
