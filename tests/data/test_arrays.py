import numpy as np
import pytest
from support import TINY, assert_refused, blobs, save_arrays

from pbb_cli.runtime.seeds import shuffled_rows

X, Y = blobs(120)
IMAGES = np.random.default_rng(0).integers(256, size=(120, 3, 6, 7), dtype=np.uint8)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X.astype(">f8"), Y.astype(float)),
        (np.asfortranarray(X), Y[:, None].astype(np.uint8)),
        (X, np.array(["a", "b", "é"])[Y]),
        (X, np.array([b"a", b"b", b"c"])[Y]),
        (X, 10 * Y - 10),
    ],
)
def test_the_way_arrays_were_saved_does_not_change_the_certificate(train, tmp_path, x, y):
    clean = train(*save_arrays(tmp_path / "a.npz", X, Y))
    assert train(*save_arrays(tmp_path / "b.npz", x, y))["certificate"] == clean["certificate"]
    assert clean["test"] is None


def test_channels_may_come_first_or_last(train, tmp_path):
    first = train(*save_arrays(tmp_path / "a.npz", IMAGES, Y), "architecture=cnn4")
    last = train(*save_arrays(tmp_path / "b.npz", IMAGES.transpose(0, 2, 3, 1), Y), "architecture=cnn4")
    assert (first["weights_sha256"], first["data"]) == (last["weights_sha256"], last["data"])


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"X": X, "y": Y}, "needs arrays x and y, and has X, y"),
        ({"x": X, "y": Y[:-1]}, "120 examples and y has 119"),
        ({"x": X, "y": Y, "x_test": X}, "only one of x_test and y_test"),
        ({"x": X, "y": Y, "x_test": X[:, :2], "y_test": Y}, "differ in shape"),
        ({"x": np.where(np.arange(120)[:, None] == 5, np.nan, X), "y": Y}, "x[5] has a missing"),
        ({"x": X, "y": Y + 0.5}, "fractional"),
        ({"x": X, "y": np.eye(3)[Y]}, "one-hot"),
        ({"x": X, "y": Y.astype(object)}, "Python objects"),
        ({"x": X.astype(str), "y": Y}, "must hold numbers"),
        ({"x": X[:0], "y": Y[:0]}, "must hold numbers"),
        ({"x": X[:12], "y": Y[:12]}, "Too few examples"),
        ({"x": X, "y": 0 * Y}, "only one class"),
        ({"x": np.zeros((120, 9, 9, 9)), "y": Y}, "dataset.channels"),
    ],
)
def test_unusable_arrays_are_refused(pbb, tmp_path, arrays, words):
    np.savez(tmp_path / "a.npz", **arrays)
    assert_refused(pbb("train", *TINY, "dataset=arrays", "dataset.path=a.npz"), words)


def test_a_file_damaged_anywhere_is_refused_or_read_as_it_was(pbb, tmp_path):
    np.savez_compressed(path := tmp_path / "a.npz", x=X[:20], y=Y[:20])
    whole, generator = path.read_bytes(), np.random.default_rng(0)
    clean = pbb("data", "arrays", f"dataset.path={path}").out
    for position in generator.integers(len(whole), size=20):
        for damaged in (whole[:position], whole[:position] + b"\xff" + whole[position + 1 :]):
            path.write_bytes(damaged)
            outcome = pbb("data", "arrays", f"dataset.path={path}")
            assert outcome.out == clean or outcome.status == 2


@pytest.mark.parametrize(
    ("binary", "classes", "kept"),
    [("true", ["0+1+2+3+4", "5+6+7+8+9"], range(10)), ("[[1],[7,2]]", ["1", "7+2"], [1, 2, 7])],
)
def test_a_binary_task_groups_classes_and_drops_the_rest(train, tmp_path, binary, classes, kept):
    labels = shuffled_rows(600, 0, "labels") % 10
    data = save_arrays(tmp_path / "a.npz", np.eye(10)[labels], labels, test=(np.eye(10), np.arange(10)))
    result = train(*data, f"dataset.binary={binary}", "prior.epochs=20", "dataset.numeric=[2]")
    assert result["data"]["classes"] == classes
    assert (result["data"]["n_train"], result["data"]["n_test"]) == (60 * len(kept), len(kept))
    assert result["test"]["mean"]["zero_one"] == 0
