"""Running out of memory names the step and the file, and each stated limit is applied before the memory is spent."""

import errno
import io
import itertools
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from support import TINY, assert_refused, zipped

from pbb_cli.data import images
from pbb_cli.data.sources import arrays
from pbb_cli.errors import InputError, PbbError, blaming
from pbb_cli.runtime.monitor import Progress
from pbb_cli.settings.datasets import ArraysConfig


def exhaust(*_, **__):
    torch.empty(1 << 60, dtype=torch.uint8)


@pytest.mark.parametrize(
    "error", [MemoryError(), pa.ArrowMemoryError("malloc failed"), OSError(errno.ENOMEM, "Cannot allocate")]
)
def test_the_file_that_exhausts_the_memory_is_named(error, tmp_path):
    with (
        pytest.raises(PbbError, match=r"^Out of memory while reading \S*inner\.csv\. A file with fewer"),
        blaming(tmp_path / "outer.csv"),
        blaming(tmp_path / "inner.csv"),
    ):
        raise error


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("loading.split_dataset", ["while preparing", "blobs.npz"]),
        ("loading.ask_about", ["while preparing", "blobs.npz"]),
        ("fitting.write_weights_file", ["while training", "train.batch_size"]),
        ("pipeline.certify", ["while certifying"]),
    ],
)
def test_a_run_names_the_step_that_exhausts_the_memory(pbb, data, monkeypatch, function, words):
    monkeypatch.setattr(f"pbb_cli.{function}", exhaust)
    assert_refused(pbb("train", *TINY, *data), *words, status=1)


def test_later_commands_name_their_step_and_no_certificate_fails_for_lack_of_memory(
    pbb, train, data, monkeypatch
):
    folder = train(*data)["folder"]
    for function in ("commands.predict.decider", "commands.export.describe", "pipeline.certify"):
        monkeypatch.setattr(f"pbb_cli.{function}", exhaust)
    assert_refused(pbb("predict", folder, "blobs.npz"), "while predicting", status=1)
    assert_refused(pbb("export", folder), "while exporting", status=1)
    assert_refused(outcome := pbb("verify", folder), "while certifying", status=1)
    assert "FAILED" not in outcome.out


def test_arrays_are_measured_by_their_headers_and_predict_unpacks_only_x(pbb, monkeypatch):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (1 << 30, 1 << 20)}
    )
    Path("a.npz").write_bytes(zipped(dict.fromkeys(["x.npy", "y.npy"], header.getvalue())))
    assert_refused(pbb("train", "dataset=arrays", "dataset.path=a.npz"), "a.npz", "limit of 16 GiB")

    np.savez_compressed("a.npz", x=np.ones((2, 3)), x_test=np.zeros(1 << 23), y=np.zeros(2))
    monkeypatch.setattr(arrays, "MAX_BYTES", 1 << 25)
    tracemalloc.start()
    assert arrays.read_inputs(Path("a.npz")).shape == (2, 3)
    with pytest.raises(InputError, match="more than the limit"):
        arrays.load(ArraysConfig(name="arrays", path="a.npz"), Progress())
    assert tracemalloc.get_traced_memory()[1] < 1 << 22
    tracemalloc.stop()


def test_images_are_refused_before_they_are_all_listed_or_decoded(monkeypatch):
    Path("huge.pgm").write_bytes(b"P5 11000 11000 255 ")  # a header with no pixels
    with pytest.raises(InputError, match=r"huge\.pgm is over the limit of 120,000,000 pixels"):
        images.decode(Path("huge.pgm"), (1, 8, 8))
    monkeypatch.setattr(images, "MAX_IMAGES", 5)
    monkeypatch.setattr("pbb_cli.standalone.files_under", lambda folder: itertools.repeat(folder / "a.png"))
    with pytest.raises(InputError, match="limit of 5 images"):
        images.images_under(Path())


def test_the_image_that_exhausts_the_memory_is_named(monkeypatch):
    Image.new("L", (2, 2)).save("a.png")
    monkeypatch.setattr(Image.Image, "convert", exhaust)
    with pytest.raises(PbbError, match=r"Out of memory while decoding a\.png"):
        images.decode(Path("a.png"), (1, 8, 8))
