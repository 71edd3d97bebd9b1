"""Which folders are classes, and which are the training and the test set."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import TINY, assert_refused, succeed

from pbb_cli.config.compose import plan
from pbb_cli.data.sources import images
from pbb_cli.errors import InputError
from pbb_cli.runtime.monitor import Progress


def write(root, layout, count=1):
    """`layout` lists folders, and the nth gets n · `count` images. A `*` stands for cat and for dog."""
    generator = np.random.default_rng(0)
    for number, pattern in enumerate(layout.split(), 1):
        for folder in {Path(root, pattern.replace("*", name)) for name in ("cat", "dog")}:
            folder.mkdir(parents=True, exist_ok=True)
            for index in range(number * count):
                Image.fromarray(generator.integers(256, size=(4, 4), dtype=np.uint8)).save(
                    folder / f"{index}.png"
                )


def read(*overrides):
    return images.load(
        plan(["dataset=images", "dataset.path=set", *overrides]).jobs[0].config.dataset, Progress()
    )


def sizes(dataset):
    """Of the training set, the test set and what is left out."""
    test = 0 if dataset.test is None else len(dataset.test)
    return len(dataset.train), test, dataset.caveats.left_out.get("other_folder", 0)


@pytest.mark.parametrize(
    ("layout", "due"),
    [
        ("train/* test/*", (2, 4, 0)),
        ("training_set/training_set/* test_set/test_set/*", (2, 4, 0)),
        ("seg_train/seg_train/* seg_test/seg_test/* seg_pred/seg_pred", (2, 4, 3)),
        ("Training/* Testing/*", (2, 4, 0)),
        ("TrainSet/* valid/*", (2, 4, 0)),
        ("train/* val/* test/*", (2, 6, 4)),
        ("train/* validation/* test1", (2, 4, 3)),
        ("train/* test/unknown", (2, 0, 2)),
        ("train/* test/dog", (2, 2, 0)),
        ("pets_train/* pets_test/* samples", (2, 4, 3)),
        ("train/* test/* train_augmented/* copy/train/* copy/test/*", (2, 4, 24)),
        ("train/*", (2, 0, 0)),
        ("trainval/* holdout/*", (2, 4, 0)),
        ("train/train/* test/* . train", (2, 4, 7)),
    ],
)
def test_splits_are_never_classes(layout, due):
    write("set", layout)
    dataset = read()
    assert set(dataset.train.labels) == {"cat", "dog"} and sizes(dataset) == due


@pytest.mark.parametrize(
    "layout",
    [
        "bus car train",
        "car/saloon car/van train/diesel train/steam",
        "bullet_train test_tube",
        "invalid valid",
        "test1 test2",
        "cat/train cat/test dog/train dog/test",
    ],
)
def test_a_class_may_have_a_splits_name(layout, caplog):
    write("set", layout)
    dataset = read()
    assert set(dataset.train.labels) == {folder.split("/")[0] for folder in layout.split()}
    assert sizes(dataset)[1:] == (0, 0) and "one class" not in caplog.text


def test_a_vehicle_is_a_class_inside_a_training_set_and_a_doubt_is_voiced(caplog):
    write("set", "train/train train/car test/train")
    dataset = read()
    assert set(dataset.train.labels) == {"car", "train"} and set(dataset.test.labels) == {"train"}
    write("other", "car train/diesel train/steam")
    assert set(read("dataset.path=other").train.labels) == {"car", "train"}
    assert "train is read as one class" in caplog.text


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        ("train test", "no folder for each class"),
        ("cat dog test/*", "Move it out"),
        ("test/* val/*", "look like splits"),
        ("train1/* train2/* test/*", "several training sets"),
    ],
)
def test_a_layout_that_cannot_be_read_is_refused(layout, words):
    write("set", layout)
    with pytest.raises(InputError, match=words):
        read()


def test_settings_come_before_names():
    write("set", "seg_train/* seg_test/*")
    write("apart", "seg_test/*", count=5)
    assert sizes(read("dataset.test_path=apart")) == (2, 10, 4)
    assert sizes(read("dataset.test_path=set")) == (2, 4, 0)
    assert sizes(read("dataset.path=apart", "dataset.classes=[cat,dog]")) == (10, 0, 0)
    assert set(read("dataset.classes=[seg_train,seg_test]").train.labels) == {"seg_train", "seg_test"}


@pytest.mark.parametrize("layout", ["pets/*", "a/b/train/* a/b/test/*", "pets/train/* pets/test/* figures"])
def test_a_path_that_is_too_high_gets_advice_that_works_in_a_shell(pbb, layout):
    write("Ann's archive (1), $new", layout)
    outcome = pbb("train", "dataset=images", "dataset.path=Ann's archive (1), $new")
    assert_refused(outcome, "too high")
    (setting,) = shlex.split(outcome.err.rpartition(" Use ")[2])
    dataset = read(setting)
    assert set(dataset.train.labels) == {"cat", "dog"} and len(dataset.train) == 2


def test_a_run_says_what_it_left_out_and_is_verified_without_it(pbb):
    write("set", "train/* test/* val/*", count=12)
    settings = ["dataset=images", "dataset.path=set", "architecture=fcn", "hydra.run.dir=run"]
    outcome = succeed(pbb, "train", *TINY, *settings)
    assert f"The 72 images in {Path('set/val').absolute()} are left out" in outcome.err
    assert "72 images in folders beside" in " ".join(outcome.out.split())
    for folder in ("set/test", "set/val"):
        shutil.rmtree(folder)
    assert "checks out" in succeed(pbb, "verify", "run", "--draws=200").out


def test_a_check_never_takes_the_training_set_for_new_images(pbb, train):
    write("set", "train/* test", count=15)
    folder = train("dataset=images", "dataset.path=set", "architecture=fcn")["folder"]
    assert_refused(pbb("check", folder, "set"), "no labelled test set")
