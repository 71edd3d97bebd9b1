"""Running out of memory names the step and the file, and each stated limit is applied before the memory is spent."""

import errno

import pyarrow as pa
import pytest
import torch
from support import TINY, assert_refused

from pbb_cli.errors import PbbError, blaming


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
    for function in ("commands.predict.as_decisions", "commands.export.describe", "pipeline.certify"):
        monkeypatch.setattr(f"pbb_cli.{function}", exhaust)
    assert_refused(pbb("predict", folder, "blobs.npz"), "while predicting", status=1)
    assert_refused(pbb("export", folder), "while exporting", status=1)
    assert_refused(outcome := pbb("verify", folder), "while certifying", status=1)
    assert "FAILED" not in outcome.out
