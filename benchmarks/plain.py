"""What a user would write with the usual libraries, in place of each command.

Each function is timed as a process of its own, so it imports only what it needs.
"""

import json
import pickle
from pathlib import Path
from typing import Any

OUT = Path("out")


def limit(errors: int, rows: int) -> float:
    """Return the Clopper-Pearson limit on an error rate."""
    from scipy.stats import beta

    return beta.ppf(0.965, errors + 1, rows - errors)


def plan(error: float, wanted: float) -> None:
    import numpy as np
    from scipy.stats import binom

    rows = np.arange(1, 200_000)
    print(rows[np.argmax(binom.cdf(binom.ppf(0.035, rows, wanted) - 1, rows, error) >= 0.8)])


def _scaled(pixels: Any) -> Any:
    import torch

    return torch.from_numpy(pixels).flatten(1) / 128 - 1


def train_network(file: str, epochs: int, lr: float = 1e-3) -> float:
    """Train the default network on half of the images, save it, and return its limit on the other half."""
    import numpy as np
    import torch
    from torch import nn

    arrays = np.load(file)
    inputs, labels = _scaled(arrays["x"]), torch.from_numpy(arrays["y"])
    half, network = len(labels) // 2, nn.Sequential()
    for width in (784, 600, 600):
        network.extend([nn.Linear(width, 600), nn.ReLU(), nn.Dropout(0.2)])
    optimizer = torch.optim.Adam(network.append(nn.Linear(600, 10)).parameters(), lr)
    for _ in range(epochs):
        for batch in torch.randperm(half).split(250):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(inputs[batch]), labels[batch]).backward()
            optimizer.step()
    torch.save(network.eval(), OUT)
    with torch.no_grad():
        return limit(int((network(inputs[half:]).argmax(1) != labels[half:]).sum()), len(labels) - half)


def sweep(file: str, epochs: int, jobs: int) -> None:
    print([train_network(file, epochs) for _ in range(jobs)])


def tune(file: str, epochs: int, trials: int) -> None:
    import optuna

    search = optuna.create_study()
    search.optimize(
        lambda trial: train_network(file, epochs, trial.suggest_float("lr", 1e-4, 1e-2, log=True)), trials
    )
    train_network(file, epochs, **search.best_params)


def predict_network(model: str, file: str) -> None:
    import numpy as np
    import pandas as pd
    import torch

    with torch.no_grad():
        probabilities = torch.load(model, weights_only=False)(_scaled(np.load(file))).softmax(1).numpy()
    pd.DataFrame(probabilities).assign(label=probabilities.argmax(1)).to_csv(OUT)


def read(file: str) -> Any:
    import pandas as pd

    return pd.read_csv(file, dtype=dict.fromkeys(("plan", "region", "shop"), "category"))


def train_boosting(file: str) -> None:
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import train_test_split

    table = read(file)
    labels = table.pop("label")
    inputs, held_inputs, labels, held_labels = train_test_split(table, labels, random_state=0)
    model = HistGradientBoostingClassifier(categorical_features="from_dtype", random_state=0)
    model.fit(inputs, labels)
    OUT.write_bytes(pickle.dumps(model))
    print(limit((model.predict(held_inputs) != held_labels).sum(), len(held_labels)))


def train_text(file: str) -> None:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    table = read(file)
    learnt, held = table[: len(table) // 2], table[len(table) // 2 :]
    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LinearSVC()).fit(learnt.text, learnt.label)
    OUT.write_bytes(pickle.dumps(model))
    print(limit((model.predict(held.text) != held.label).sum(), len(held)))


def predict_text(model: str, file: str) -> None:
    table = read(file)
    table.assign(label=pickle.loads(Path(model).read_bytes()).predict(table.text)).label.to_csv(OUT)


def predict_boosting(model: str, file: str) -> None:
    import pandas as pd

    probabilities = pickle.loads(Path(model).read_bytes()).predict_proba(read(file).drop(columns="label"))
    pd.DataFrame(probabilities).assign(label=probabilities.argmax(1)).to_csv(OUT)


def check_boosting(model: str, file: str) -> None:
    table = read(file)
    labels = table.pop("label")
    print(limit((pickle.loads(Path(model).read_bytes()).predict(table) != labels).sum(), len(labels)))


def assess(file: str) -> None:
    table = read(file)
    print(limit((table.label != table.prediction).sum(), len(table)))


def assess_baseline(file: str) -> None:
    table = read(file)
    is_wrong, was_wrong = table.label != table.prediction, table.label != table.old
    print(limit((is_wrong & ~was_wrong).sum(), (is_wrong != was_wrong).sum()))


def assess_subgroups(file: str) -> None:
    """Print each region's limit at the highest threshold that gives all of them a recall of 0.9."""
    table = read(file)
    scores = table[table.label == 1].groupby("region").score
    threshold = scores.quantile(0.1).min()
    print([limit((each < threshold).sum(), len(each)) for _, each in scores])


def assess_groups(file: str) -> None:
    table = read(file)
    rates = (
        (table.label != table.prediction).groupby(table["patient" if "patient" in table else "prompt"]).mean()
    )
    print(limit(rates.sum(), len(rates)))


def assess_threshold(file: str) -> None:
    """Print the limits at the threshold of the best precision, among those with a recall of 0.9."""
    from sklearn.metrics import precision_recall_curve

    table = read(file)
    precisions, recalls, thresholds = precision_recall_curve(table.label, table.score)
    is_flagged = table.score >= thresholds[(precisions * (recalls >= 0.9)).argmax()]
    found, flagged, positives = table.label[is_flagged].sum(), is_flagged.sum(), table.label.sum()
    print(limit(positives - found, positives), limit(flagged - found, flagged))


def table(folder: str) -> Any:
    import pandas as pd

    results = pd.json_normalize(
        [json.loads(file.read_bytes()) for file in Path(folder).glob("*/result.json")]
    )
    groups = results.groupby([f"config.{group}.name" for group in ("architecture", "prior", "objective")])
    summary = groups[["certificate.zero_one.value", "test.stochastic.zero_one"]].agg(["mean", "std"])
    print(summary)
    return summary


def report(folder: str) -> None:
    """Write a table, a chart of the certificates, and the learning curves."""
    import pandas as pd
    from matplotlib import pyplot

    summary = table(folder)
    figure, (bars, curves) = pyplot.subplots(2)
    summary.plot.bar(ax=bars)
    for file in Path(folder).glob("*/history.csv"):
        curves.plot(pd.read_csv(file).objective)
    figure.savefig(OUT, format="svg")
    OUT.write_text(summary.to_html() + OUT.read_text(encoding="utf-8"), encoding="utf-8")
