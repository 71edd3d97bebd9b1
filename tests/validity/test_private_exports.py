"""V14: an export holds no training example, no value that few examples share, and no folder of its author's."""

import json
import re
import shutil
import stat
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy.spatial.distance import cdist
from support import ROOT, assert_refused, blobs, contents, flat, read_result, save_arrays, save_table, succeed

from pbb_cli import api
from pbb_cli.data.scaling import TableInput
from pbb_cli.loading import load_split
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU

NUMBERS = ("amount", "weight", "stamp", "price")
RARE = [*(f"hamlet{number}" for number in range(12)), "ask ann", "example.org", "oddity"]


def orders(count=600):
    """Every number has many digits, so none is in a file by chance."""
    generator = np.random.default_rng(0)
    columns = {
        "amount": generator.lognormal(6, 1, count),
        "weight": generator.normal(70, 9, count),
        "stamp": 1.7e9 + generator.uniform(0, 3000, count),
        "town": generator.choice(["oslo", "gent", "lima"], count).astype(object),
        "contact": [f"buyer{number}@example.org" for number in generator.integers(150, size=count)],
    }
    table = pd.DataFrame(columns)
    table["price"] = 3 * table.weight + 40 * np.sin(table.amount / 200) + generator.normal(0, 9, count)
    table["bought"] = np.where(table.price > 210, "yes", "no")
    table.loc[:59, "town"] = np.repeat(RARE[:12], 5)
    table["weight"] = table.weight.astype(object).mask(table.index % 200 == 7, "ask ann")
    return table.sample(frac=1, random_state=0)


def numbers_in(folder):
    """Those of every text file and of every tensor."""
    texts = b" ".join(content for file, content in contents(folder).items() if file.suffix != ".safetensors")
    written = [float(each) for each in re.findall(rb"\d+\.\d+(?:e[-+]\d+)?", texts)]
    for file in Path(folder).rglob("*.safetensors"):
        written += map(float, re.findall(rb"\d+\.\d+(?:e[-+]\d+)?", file.read_bytes().partition(b"}}}")[0]))
    return np.array(written), [
        tensor for file in Path(folder).rglob("*.safetensors") for tensor in load_file(file).values()
    ]


def assert_no_rows(tensors, rows):
    """No line of any matrix is nearer to a row than a hundredth of the way to that row's nearest neighbour."""
    rows = np.asarray(rows, float).reshape(len(rows), -1)
    apart = np.sort(cdist(rows, rows), axis=1)[:, 1]
    for tensor in tensors:
        if tensor.dim() > 1 and tensor[0].numel() == rows.shape[1]:
            assert (cdist(rows, tensor.flatten(1).double()).min(1) > apart / 100).all()


def assert_no_paths(folder, tmp_path):
    for file, content in contents(folder).items():
        for path in (tmp_path, ROOT, Path.home(), sys.prefix):
            assert str(path).encode() not in content, file


CLASSES, PRICE = (
    ["dataset.target=bought", "dataset.drop=[price]"],
    ["dataset.target=price", "dataset.drop=[bought]"],
)
PRICE.append("dataset.regression=true")
KINDS = {
    "network": (CLASSES, []),
    "prior": (CLASSES, ["--predictor=prior"]),
    "data-free": ([*CLASSES, "prior=random"], []),
    "regression": (PRICE, []),
    "auto": ([*CLASSES, "method=auto"], ["--onnx"]),
    **{
        name: ([*PRICE, "method=auto", f"method.learners=[{name}]"], [])
        for name in ("kernel", "forest", "boosting")
    },
}


@pytest.mark.parametrize("kind", KINDS)
def test_v14_an_export_of_a_table_holds_no_row_no_rare_value_and_no_path(pbb, train, tmp_path, kind):
    settings, flags = KINDS[kind]
    table = orders()
    table.loc[table.index[-1], "bought"] = "oddity"
    folder = train(*save_table(tmp_path / "a.csv", table), *settings, "dataset.independent=true")["folder"]
    said = flat(succeed(pbb, "export", folder, "--out=out", *flags).out)
    assert "the common values of town (3)" in said and "contact" not in said.partition("Of the training")[2]

    everything = b" ".join(contents("out").values()).lower()
    classes = read_result(folder)["data"]["classes"]
    assert not [word for word in RARE if word.encode() in everything and word not in classes]
    assert_no_paths("out", tmp_path)

    written, tensors = numbers_in("out")
    scaling = [
        value.double().flatten()
        for name, value in load_file("out/model.safetensors").items()
        if "centre" in name
    ]
    values = pd.to_numeric(table[list(NUMBERS)].stack(), errors="coerce").dropna().to_numpy()
    for numbers in (written, torch.cat(scaling).numpy()):
        assert not np.isclose(numbers[:, None], values, rtol=0, atol=1e-5).any()

    run = api.load(folder)
    split = load_split(run._stored.config, CPU, Progress())
    layer = TableInput(split.schema)
    exported = load_file("out/model.safetensors")
    layer.load_state_dict({name: exported[f"input.{name}"] for name in layer.state_dict()})
    vectors = layer(split.train.inputs)
    for rows in (split.train.inputs.nan_to_num(), vectors):
        assert_no_rows(tensors, rows)
    for learner in ("forest", "boosting"):
        prefix = f"blend.members.{learner}."
        if own := {
            name.removeprefix(prefix): value for name, value in exported.items() if name.startswith(prefix)
        }:
            trees = SimpleNamespace(**own)
            assert (
                smallest_leaf(
                    trees, vectors[: len(split.with_prior_set_of(run.result.data.n_prior).prior_set)]
                )
                >= 5
            )
            assert not np.isin(trees.thresholds, vectors).any()


def smallest_leaf(trees, vectors):
    """A rounded threshold may move a row or two to the next leaf."""
    nodes = trees.roots.long().repeat(len(vectors), 1)
    for _ in range(int(trees.depth)):
        is_above = vectors.gather(1, trees.features[nodes].long()) > trees.thresholds[nodes]
        nodes = torch.where(is_above, trees.right[nodes], trees.left[nodes]).long()
    return int(nodes.unique(return_counts=True)[1].min())


@pytest.mark.parametrize("settings", [["method=auto", "method.learners=[kernel]"], []])
def test_v14_an_export_of_arrays_holds_no_row_and_no_extreme(pbb, train, tmp_path, settings):
    x, y = blobs(300)
    succeed(pbb, "export", train(*save_arrays(tmp_path / "a.npz", x, y), *settings)["folder"], "--out=out")
    _, tensors = numbers_in("out")
    stored = load_file("out/model.safetensors")
    for rows in (x, (x - stored["input.mean"].numpy()) / stored["input.std"].numpy()):
        assert_no_rows(tensors, rows)
    profile = json.loads(Path("out/run/result.json").read_text())["profile"]
    assert not np.isin(np.float32([*profile["low"], *profile["high"], *profile["small"]]), np.abs(x)).any()
    assert not np.isin(np.float32([*profile["low"], *profile["high"]]), x).any()
    assert_no_paths("out", tmp_path)


def test_v14_an_export_names_its_code_and_weights_without_their_folders_and_finds_them_beside_it(
    pbb, train, data, tmp_path
):
    Path("mine").mkdir()
    code = "import torch\n\ndef net():\n    return torch.nn.Linear(6, 3)\n\ndef bound(risk, *_):\n    return 2 * risk\n"
    Path("mine/own.py").write_text(code)
    torch.save(torch.nn.Linear(6, 3).state_dict(), "mine/start.pt")
    own = ["architecture=custom", "architecture.target=mine/own.py:net", "architecture.weights=mine/start.pt"]
    own += ["objective.target=mine/own.py:bound", "certify.target=mine/own.py:bound"]
    folder = train(*data, *own)["folder"]
    succeed(pbb, "export", folder, "--allow-code", "--onnx")
    assert_no_paths(folder / "export", tmp_path)
    succeed(pbb, "verify", folder / "export", "--allow-code")

    shutil.copytree(folder / "export", "sent/export")
    assert_refused(pbb("predict", "sent/export", "blobs.npz", "--allow-code"), "own.py", "beside it")
    shutil.copy("mine/own.py", "sent")
    succeed(pbb, "verify", "sent/export", "--allow-code")


def test_v14_an_older_run_with_rare_categories_is_not_exported_again(pbb, train, monkeypatch):
    with monkeypatch.context() as as_released:
        as_released.setattr("pbb_cli.data.sources.table.without_rare_values", lambda column, *_: column)
        as_released.setattr("pbb_cli.runtime.environment.__version__", "0.2.0")
        folder = train(*save_table("a.csv", orders()), *CLASSES, "dataset.independent=true")["folder"]
    assert_refused(pbb("export", folder), "of column town that fewer than 10 examples share")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has other permissions")
def test_v14_copies_of_a_users_data_are_theirs_alone(train, tmp_path):
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(40, 6, 6), dtype=np.uint8)):
        Path("photos", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"photos/{'ab'[number % 2]}/{number}.png")
    train("dataset=images", "dataset.path=photos", "architecture=fcn")
    x, y = blobs(100)
    runs = [api.train_on(x, y, {"method": "auto", "method.learners": ["linear"]}), api.assess(y, y[::-1])]
    cache = tmp_path / "cache" / "image-cache"
    (images,) = cache.glob("*.uint8")
    for path in (cache, images, runs[0].folder / "data.npz", runs[1].folder / "predictions.parquet"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path
