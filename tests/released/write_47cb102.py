"""How the folders in 47cb102/ were written. They must never be written again by a later release.

    PYTHONPATH=CHECKOUT_OF_47cb102/src python write_47cb102.py EMPTY_FOLDER FOLDER_THAT_HOLDS_PYARROW_24

All the data is made up.
"""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from pbb_cli.certify import monte_carlo
from pbb_cli.cli.main import main
from pbb_cli.store.checkpoints import FolderCheckpoints

BRIEF = ["device=cpu", "prior.epochs=6", "prior.lr=0.03", "train.epochs=3", "certify.draws=3000"]
NARROW = "architecture.widths=[4]"
POINTS = ["dataset=arrays", "dataset.path=points.npz"]
SHOP = ["dataset=table", "dataset.path=shop.xlsx", "dataset.test_path=shop_test.csv", "dataset.target=bought"]
TOWNS = ["dataset=table", "dataset.path=towns.csv", NARROW]
TASKS = ["dataset=table", "dataset.path=tasks.csv", "dataset.group=task", "architecture.widths=[]"]
LINEAR = [
    *("architecture=custom", "architecture.target=line.py:make", "architecture.inputs=raw", "prior=random"),
    *("prior.sigma=0.3", "dataset=arrays", "dataset.classes=[0,1]", "dataset.mean=0", "dataset.std=1"),
]
# The settings of each run, and the file that it predicts.
RUNS = {
    "backprop": ([*SHOP, NARROW, "certify.per_class=true"], "shop.xlsx"),
    "recursive": ([*POINTS, NARROW, "method=recursive", "method.stages=2"], "points.npz"),
    "dziugaite_roy": ([*POINTS, NARROW, "method=dziugaite_roy"], "points.npz"),
    "sensitivity": ([*POINTS, "method=sensitivity"], "points.npz"),
    "gibbs": ([*POINTS, "method=gibbs"], "points.npz"),
    "svm": ([*POINTS, "method=svm"], "points.npz"),
    "pbgnet": ([*POINTS, NARROW, "method=pbgnet"], "points.npz"),
    "meta": ([*TASKS, "method=meta", "architecture=linear", "method.epochs=2", "method.draws=5"], None),
    "lifelong": ([*TASKS, "method=lifelong", "method.draws=20"], None),
    "from_run": (["dataset=table", "dataset.path=task.csv", "prior=from_run", "prior.path=meta"], "task.csv"),
    "images": (["dataset=images", "dataset.path=photos", "architecture=fcn", NARROW], "photos"),
    "dressed": (["dataset=table", "dataset.path=dressed.csv", "dataset.target=ok", NARROW], "dressed.csv"),
}
# The checkpoint after which each is cut short, and how many times it has been saved by then.
INTERRUPTED = {"in_prior": ("prior", 2), "in_posterior": ("posterior", 1), "in_certify": ("certify", 1)}


def shop(count, seed):
    generator = np.random.default_rng(seed)
    month, income = generator.integers(1, 7, count), generator.lognormal(8, 0.5, count).round(2)
    columns = {
        "month": pd.to_datetime([f"2024-{number:02}-01" for number in month]),
        "born": pd.Timestamp("1960-01-01") + pd.to_timedelta(generator.integers(15_000, size=count), "D"),
        "income": income,
        "discount": [f"{number}%" for number in generator.integers(30, size=count)],
        "city": generator.choice(["Oslo", "Köln", "Gent"], count),
        "bought": np.where(month > 3, "yes", "no"),
    }
    return pd.DataFrame(columns)


def points(count, seed, features=2):
    generator = np.random.default_rng(seed)
    y = generator.integers(2, size=count)
    x = generator.normal(size=(count, features))
    x[:, 0] += 2 * y - 1
    return x.astype(np.float32), y


def write_data():
    generator = np.random.default_rng(0)
    shop(160, 0).to_excel("shop.xlsx", index=False)
    shop(160, 0).to_csv("shop.csv", index=False)
    shop(40, 1).to_csv("shop_test.csv", index=False)
    (x, y), (x_test, y_test) = points(120, 0), points(40, 1)
    np.savez("points.npz", x=x, y=y, x_test=x_test, y_test=y_test)
    town = generator.choice(["Köln", "Kot", "İzmir", "Århus"], 160)
    weather = np.where(np.isin(town, ["Köln", "İzmir"]), "été", "hiver")
    pd.DataFrame({"town": town, "x": generator.normal(size=160).round(2), "y": weather}).to_csv(
        "towns.csv", index=False
    )
    x = generator.normal(size=(440, 2)).round(3)
    tasks = pd.DataFrame({"task": np.arange(440) // 10, "a": x[:, 0], "b": x[:, 1], "y": x[:, 0] > 0})
    tasks[:400].to_csv("tasks.csv", index=False)
    tasks[400:].to_csv("task.csv", index=False)
    for index in range(32):
        Path(folder := f"photos/{'dark' if index % 2 else 'light'}").mkdir(parents=True, exist_ok=True)
        pixels = generator.integers(100, size=(3, 3)) + (0 if index % 2 else 150)
        Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/{index}.png")
    rows = [f"{a},{b},{'yes' if a > 0 else 'no'}\n" for a, b in x[:80]]
    Path("dressed.csv").write_text(f"Parts,,\nwidth,tilt,ok\nmm,deg,verdict\n{''.join(rows)}Total,3.1,\n")
    sparse = [f",,{label}\n" for label in generator.choice(["yes", "no"], 30)]
    Path("sparse.csv").write_text("".join([*sparse, *rows]))
    for name, seed in (("first", 2), ("second", 3)):
        x, y = points(1000, seed, features=100)
        np.savez_compressed(f"{name}.npz", x=x.round().astype(np.int8), y=y.astype(np.int8))
    Path("line.py").write_text(
        "from torch import nn\n\n\ndef make():\n    return nn.Linear(100, 2, bias=False)\n"
    )


def pbb(*arguments, status=0):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main(list(arguments)) == status, arguments
    return out.getvalue()


def under_pyarrow_24(*arguments, cut_short=False):
    path = os.pathsep.join([sys.argv[2], os.environ["PYTHONPATH"]])
    stop = (
        "from pbb_cli.methods import backprop; backprop._learn = lambda *_: sys.exit(0)\n"
        if cut_short
        else ""
    )
    script = f"import sys\n{stop}from pbb_cli.cli.main import main; sys.exit(main())"
    command, environment = [sys.executable, "-c", script, *arguments], os.environ | {"PYTHONPATH": path}
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextlib.contextmanager
def interrupting(stage, times):
    save, saved = FolderCheckpoints.save, []

    def save_and_stop(self, name, state):
        save(self, name, state)
        saved.append(name)
        if saved.count(stage) == times:
            raise KeyboardInterrupt

    with (
        mock.patch.object(FolderCheckpoints, "save", save_and_stop),
        mock.patch.object(monte_carlo, "CHECKPOINT_SECONDS", 0),
    ):
        yield


def predictions(run, name, file):
    """The chances of the last class for the first examples, and the labels under a fixed seed."""
    mean, seeded = (
        pd.read_csv(io.StringIO(run("predict", name, file, option)), dtype={"label": str})
        for option in ("--predictor=mean", "--seed=0")
    )
    chances = mean.filter(like="p(").iloc[:12, -1].tolist()
    return {"file": file, "rows": len(mean), "chances": chances, "labels": seeded.label[:12].tolist()}


def write_runs():
    expected = {}
    for name, (settings, file) in RUNS.items():
        pbb("train", *BRIEF, *settings, f"hydra.run.dir={name}")
        expected[name] = predictions(pbb, name, file) if file else None
    pbb("export", "backprop", "--onnx")
    pbb("export", "recursive")
    pbb("export", "backprop", "--predictor=prior", "--out=lone_export")
    under_pyarrow_24("train", *BRIEF, *TOWNS, "hydra.run.dir=pyarrow24")
    expected["pyarrow24"] = predictions(under_pyarrow_24, "pyarrow24", "towns.csv")
    Path("predictions.json").write_text(json.dumps(expected) + "\n")

    under_pyarrow_24("train", *BRIEF, *TOWNS, "hydra.run.dir=interrupted/pyarrow24", cut_short=True)
    for name, (stage, times) in INTERRUPTED.items():
        with interrupting(stage, times):
            pbb("train", *BRIEF, *RUNS["backprop"][0], f"hydra.run.dir=interrupted/{name}", status=130)
    pbb("train", "-m", *BRIEF, *POINTS, NARROW, "seed=0,1", "hydra.sweep.dir=interrupted/sweep")
    shutil.rmtree("interrupted/sweep/1")  # a job that never started
    Path("interrupted/sweep/table.txt").unlink()


def write_false_certificates():
    """Two that the release got wrong: it left out the sparse rows, and it drew the same noise twice."""
    pbb("train", *BRIEF, "dataset=table", "dataset.path=sparse.csv", NARROW, "hydra.run.dir=false/rows")
    start = np.zeros((2, 100), np.float32)
    start[1, 0] = 3
    save_file({"weight": torch.from_numpy(start)}, "start.safetensors")
    supplied = [*BRIEF, *LINEAR, "architecture.weights=start.safetensors", "certify.enabled=false"]
    pbb("train", *supplied, "dataset.path=first.npz", "train.epochs=0", "hydra.run.dir=first")
    pbb("export", "first", "--allow-code")
    save_file(
        {"weight": load_file("first/export/model.safetensors")["model.net.weight"]}, "start.safetensors"
    )
    tuning = ["optimizer=adam", "optimizer.lr=0.02", "objective=bbb", "objective.kl_penalty=3"]
    tuning += ["train.epochs=30", "train.batch_size=1000"]
    pbb("train", *supplied, *tuning, "dataset.path=second.npz", "hydra.run.dir=false/noise")
    pbb("export", "false/noise", "--allow-code")
    shutil.rmtree("first")
    Path("first.npz").unlink()


def write_softmax_run():
    """The release took this model's probabilities for logits."""
    Path("soft.py").write_text(
        "from torch import nn\n\n\ndef make():\n    return nn.Sequential(nn.Linear(2, 2), nn.Softmax(1))\n"
    )
    model = ["architecture=custom", "architecture.target=soft.py:make"]
    pbb("train", *BRIEF, *POINTS, *model, "hydra.run.dir=softmax")
    pbb("export", "softmax", "--allow-code")


def write_misread_runs():
    """Tables that later releases read in another way."""
    generator = np.random.default_rng(0)
    labels = generator.choice(["да", "нет"], 80)
    columns = {
        "Unnamed: 0.1": generator.permutation(2000)[:80],
        "income": np.sort(generator.permutation(90_000)[:80]),
        "time": 1_700_000_000 + generator.integers(60, size=80),
        "width": np.where(generator.random(80) < 0.3, "-", generator.normal(size=80).round(2).astype(str)),
        "город": generator.choice(["Москва", "Казань", "Тверь"], 80),
        "итог": labels,
    }
    frame = pd.DataFrame(columns)
    frame.to_csv("koi8.csv", index=False, encoding="koi8-r")
    frame.to_json("records.jsonl", orient="records", lines=True)
    with pd.ExcelWriter("sheets.xlsx") as book:
        frame[:40].to_excel(book, sheet_name="Small", index=False)
        frame.assign(width="=1+1").to_excel(book, sheet_name="Large", index=False, header=list("aybcdy"))
    for name, settings in {
        "koi8": ["dataset.path=koi8.csv"],
        "records": ["dataset.path=records.jsonl"],
        "sheets": ["dataset.path=sheets.xlsx", "dataset.target=6", "dataset.drop=[y]"],
    }.items():
        pbb("train", *BRIEF, "dataset=table", *settings, NARROW, f"hydra.run.dir=misread/{name}")


def cut_paths():
    """Stored paths are absolute. They say where a run was, not what it is, so no hash covers them."""
    for file in Path().rglob("*"):
        if file.name in (".lock", "log.txt"):
            file.unlink()
        elif file.name in ("config.json", "result.json", "sweep.json"):
            file.write_text(file.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write_data()
    write_runs()
    write_false_certificates()
    write_softmax_run()
    write_misread_runs()
    cut_paths()
