"""Builders that several test modules share."""

import io
import json
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from pbb_cli import components
from pbb_cli.certify.claims import Sampled
from pbb_cli.config.compose import plan
from pbb_cli.data.examples import BoundSet
from pbb_cli.data.schema import DataSchema
from pbb_cli.errors import SignError
from pbb_cli.loading import load_split
from pbb_cli.losses import LOSSES
from pbb_cli.methods.backprop import Backprop
from pbb_cli.methods.shared.stochastic import StochasticNetwork
from pbb_cli.networks.stochastic.model import Model
from pbb_cli.networks.stochastic.network import Network
from pbb_cli.networks.stochastic.weights import WeightDistribution
from pbb_cli.networks.training.initialise import initial_weights
from pbb_cli.pipeline import certify_fitted
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU
from pbb_cli.settings.schema import CertifyConfig, TrainConfig
from pbb_cli.store.context import RunContext
from pbb_cli.store.run_folder import sha256_of
from pbb_cli.store.tensors import read_state, write_state
from pbb_cli.store.weights_file import Artifact

ROOT = Path(__file__).resolve().parent.parent
CASES = ROOT / "tests" / "cases"
PBB = [sys.executable, "-m", "pbb_cli"]
FAMILIES = ("gaussian", "laplace")
METHODS = ("per_example", "blocks", "full")
TINY = [
    "device=cpu",
    "architecture.widths=[16]",
    "prior.epochs=3",
    "prior.lr=0.01",
    "prior.batch_size=50",
    "train.epochs=2",
    "certify.draws=1000",
    "test.ensemble=2",
]


def blobs(count, seed=0, shape=(6,)):
    generator = np.random.default_rng(seed)
    labels = generator.integers(3, size=count)
    centres = np.random.default_rng(99).normal(size=(3, *shape))
    return (centres[labels] + 0.6 * generator.normal(size=(count, *shape))).astype(np.float32), labels


def save_arrays(path, x, y, test=None):
    np.savez(path, x=x, y=y, **({"x_test": test[0], "y_test": test[1]} if test else {}))
    return ["dataset=arrays", f"dataset.path={path}"]


def customers(count, seed=0):
    generator = np.random.default_rng(seed)
    age, income = generator.integers(18, 90, count), generator.lognormal(8, 1, count).round(2)
    columns = {
        "customer_id": 1000 + generator.permutation(count),
        "name": [f"Name {index}" for index in range(count)],
        "age": np.where(generator.random(count) < 0.1, np.nan, age),
        "income": income,
        "city": generator.choice(["Oslo", "Köln", "Gent", None], count),
        "bought": np.where(income > 3000, "yes", "no"),
    }
    return pd.DataFrame(columns)


def scored_cases(count, seed=0):
    """The labels, scores and guesses of a model that is wrong about a seventh of the time."""
    generator = np.random.default_rng(seed)
    is_positive = generator.random(count) < 0.4
    score = 1 / (1 + np.exp(-2 * (generator.normal(size=count) + 2.2 * is_positive - 1.2)))
    columns = {"y": is_positive, "guess": score >= 0.5}
    return pd.DataFrame({name: np.where(each, "yes", "no") for name, each in columns.items()}).assign(
        score=score
    )


def save_table(path, frame):
    frame.to_csv(path, index=False)
    return ["dataset=table", f"dataset.path={path}"]


def choosing(method):
    """Return the overrides for a method, with code for one that runs a user's."""
    own = {"custom": "nudged", "own_kl": "Centroids"}.get(method)
    return [f"method={method}", *([f"method.target={CASES / 'own_methods.py'}:{own}"] if own else [])]


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def columns_of(split):
    return {column.name: column for column in split.schema.table.columns}


def read_table_split(content, *overrides, asks=False):
    path = Path("t.dat")
    if callable(content):
        content(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    config = plan(["dataset=table", f"dataset.path={path}", *overrides]).jobs[0].config
    return load_split(config, CPU, Progress(), asks=asks)


def question_about(content, *overrides):
    """What a run on this table is stopped with, or the empty text."""
    try:
        read_table_split(content, *overrides, asks=True)
    except SignError as error:
        return str(error)
    return ""


def case(name, *overrides):
    return read_table_split((CASES / name).read_bytes(), *overrides)


def kinds(split):
    return {name: column.kind for name, column in columns_of(split).items()}


def flat(text):
    return " ".join(text.split())


def succeed(pbb, *arguments):
    outcome = pbb(*arguments)
    assert outcome.status == 0, (arguments, outcome)
    return outcome


def labels(pbb, folder, file):
    return pd.read_csv(io.StringIO(succeed(pbb, "predict", folder, file).out), dtype=str).label.tolist()


def run_script(folder, *arguments):
    """With no pbb and no torch to import."""
    Path("blocked").mkdir(exist_ok=True)
    for name in ("pbb_cli", "torch", "pandas"):
        Path("blocked", f"{name}.py").write_text("raise ImportError")
    command = [sys.executable, Path(folder, "predict.py"), *arguments]
    return subprocess.run(command, env={"PYTHONPATH": "blocked"}, capture_output=True, text=True)


def assert_fails(outcome, words):
    """Of `pbb verify`."""
    assert outcome.status == 1 and words in flat(outcome.out.partition("FAILED")[2]), outcome


def read_result(folder):
    return json.loads((folder / "result.json").read_text())


def stored_tensors(result, *prefixes):
    tensors = load_file(result["folder"] / "weights.safetensors")
    return {name: tensor for name, tensor in tensors.items() if name.startswith(prefixes or "")}


def rewrite_weights(folder, change, *, rehash=True):
    """As a forger would."""
    state = read_state(folder / "weights.safetensors", remedy="")
    change(state.tensors)
    write_state(folder / "weights.safetensors", state)
    if rehash:
        digest = sha256_of(folder / "weights.safetensors")
        (folder / "result.json").write_text(json.dumps(read_result(folder) | {"weights_sha256": digest}))


def same_tensors(first, second):
    assert first and first.keys() == second.keys()
    return all(torch.equal(first[name], second[name]) for name in first)


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def certificates(folder):
    return {key: entry["value"] for key, entry in read_result(Path(folder))["certificate"].items()}


def assert_certified_as_released(again, released):
    """The releases' blocks were not stratified, so those draws differ. Any others are repeated."""
    for key, stored in read_result(Path(released))["certificate"].items():
        term, found = stored["terms"][0], read_result(Path(again))["certificate"][key]
        if (term["monte_carlo"] or {}).get("block_size"):
            slack = term["empirical_upper"] - term["empirical"]
            assert found["terms"][0]["empirical"] == pytest.approx(term["empirical"], abs=slack)
            assert found["terms"][0]["kl"] == pytest.approx(term["kl"])
        else:
            assert found["value"] == pytest.approx(stored["value"], abs=1e-3)
    assert certificates(again).keys() == certificates(released).keys()


def assert_close_tensors(first, second):
    """To within another processor's rounding."""
    torch.testing.assert_close(load_file(first), load_file(second), rtol=1e-3, atol=1e-4)


def assert_predicts_as_released(pbb, folder, recorded):
    printed = succeed(pbb, "predict", folder, recorded["file"], "--seed=0").out
    expected = pd.read_csv(io.StringIO("\n".join(recorded["lines"])))
    found = pd.read_csv(io.StringIO(printed), nrows=len(expected))
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-4)


def assert_same_export(first, second):
    assert_close_tensors(f"{first}/model.safetensors", f"{second}/model.safetensors")
    new, old = (json.loads(Path(folder, "export.json").read_text()) for folder in (first, second))
    assert new["certificate"]["value"] == pytest.approx(old["certificate"]["value"], abs=1e-5)


def run_process(*arguments, **options):
    return subprocess.run(
        [*PBB, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def assert_refused(outcome, *words, status=2):
    """A short message that names the cause, and no traceback."""
    message = outcome.err[outcome.err.index("pbb: ") :]
    assert outcome.status == status
    assert message.count("\n") == 1 and "Traceback" not in outcome.err
    for word in words:
        assert word in message


def certify_config(method="auto", draws=2000, **changes):
    settings = {"enabled": True, "delta": 0.025, "delta_mc": 0.01, "block_size": None} | changes
    return CertifyConfig(method=method, draws=draws, **settings)


def sampled(predictor, examples, config):
    return Sampled(predictor, config.draws, examples=examples, losses=LOSSES)


def context_for(*overrides, shape=(1, 6, 6)):
    return RunContext(plan(overrides).jobs[0].config, DataSchema(shape, ("0", "1", "2")), CPU)


def certify_model(model, examples, config):
    """As the pipeline does for `method=backprop`."""
    context = context_for(shape=model.network.input_shape)
    context = replace(context, config=replace(context.config, certify=config))
    return certify_fitted(
        StochasticNetwork(Backprop(context), model, Artifact({})), examples, None, seed=0
    ).certificates


def train_config(**changes):
    settings = {"epochs": 1, "batch_size": 8, "schedule": "constant", "precision": "float32"}
    return TrainConfig(**settings | {"fresh_noise": False, "cuda_graph": False} | changes)


def dense_net():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 8), nn.ReLU(), nn.Dropout(0.5), nn.Linear(8, 3))


def conv_net():
    layers = [nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Conv2d(2, 3, (3, 2), padding=1), nn.MaxPool2d(2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 5), nn.ReLU(), nn.Linear(5, 3))


def small_model(module, family="gaussian", *, sigma=0.1, shape=(1, 6, 6), device=CPU):
    """A model whose posterior differs from its prior in every mean and every scale."""
    network = Network(module, shape, device)
    family = components.load("distribution", family)
    mean = initial_weights(network, 0, gain=2.0)
    shift, stretch = torch.randn(2, network.size, generator=torch.Generator().manual_seed(0)).to(device)
    prior = WeightDistribution(family, mean, torch.full_like(mean, sigma))
    posterior = WeightDistribution(family, mean + 0.3 * sigma * shift, sigma * (0.3 * stretch).exp())
    return Model(network, prior, posterior)


def agreeable_examples(model, count):
    """Random inputs, labelled by the posterior's mean, so that all the risk comes from the weight noise."""
    network = model.network
    inputs = torch.randn(count, *network.input_shape, generator=torch.Generator().manual_seed(1))
    inputs = inputs.to(network.device)
    return BoundSet(inputs, network.outputs(model.posterior.mean, inputs).argmax(1))
