"""Standard output and standard error that are closed, unread, or in another encoding."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from support import PBB, TINY, blobs, read_result, save_arrays, succeed

from pbb_cli.cli.main import main


def unread_pipe():
    """Its reader has gone, as after `| head -1`."""
    reader, writer = os.pipe()
    os.close(reader)
    return os.fdopen(writer, "w")


def test_training_that_nobody_reads_still_writes_its_run(data, tmp_path, monkeypatch):
    with unread_pipe() as output, unread_pipe() as errors, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", output)
        patch.setattr(sys, "stderr", errors)
        assert main(["train", *TINY, *data, "hydra.run.dir=run"]) == 0
    assert read_result(tmp_path / "run")["certificate"] and "epoch 3/3" in Path("run/log.txt").read_text()


def test_with_both_closed_a_command_keeps_its_own_status(data, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    monkeypatch.setattr(sys, "stderr", None)
    assert main(["train", *TINY, *data, "hydra.run.dir=run"]) == 0
    assert main(["verify", "run", "--draws=500", "--require=error<=0.0001"]) == 1
    assert main(["train", "objectve=quad"]) == 2
    assert main(["predict", "run", "blobs.npz", "--out=kept.csv"]) == 0
    assert main(["predict", "run", "blobs.npz"]) == 1  # they went nowhere


def test_python_exits_quietly_with_output_that_nobody_read():
    with unread_pipe() as output:
        process = subprocess.run([*PBB, "--help"], stdout=output, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (0, b"")


def test_no_file_takes_the_place_of_a_closed_stream():
    script = (
        "import os; from pbb_cli.cli.main import guarded\n"
        "os._exit(guarded(lambda: os.open('file', os.O_CREAT)))"
    )
    assert subprocess.run([sys.executable, "-c", script], preexec_fn=lambda: os.close(2)).returncode > 2


def test_redirected_predictions_are_utf8_in_any_code_page(pbb, train, tmp_path, monkeypatch):
    x, y = blobs(400)
    folder = train(*save_arrays(tmp_path / "named.npz", x, np.array(["Köln", "Łódź", "東京"])[y]))["folder"]
    np.save("new.npy", x[:50])
    succeed(pbb, "export", folder)
    succeed(pbb, "predict", folder / "export", "new.npy", "--out=named.csv")
    with (
        monkeypatch.context() as patch,
        Path("redirected.csv").open("w", encoding="cp1252", newline="\r\n") as file,
    ):
        patch.setattr(sys, "stdout", file)
        assert main(["predict", str(folder / "export"), "new.npy"]) == 0
    assert Path("redirected.csv").read_bytes() == Path("named.csv").read_bytes()

    script = [sys.executable, folder / "export" / "predict.py", "new.npy"]
    printed = subprocess.check_output(script, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert set(printed.decode().split()) == {"Köln", "Łódź", "東京"}
