"""Work that any release left unfinished goes on from where it was."""

import io
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, TINY, assert_close_tensors, assert_refused, certificates, contents, succeed

from pbb_cli.data.split import Split
from pbb_cli.store.checkpoints import FolderCheckpoints


@pytest.fixture(params=["47cb102", "format2"])
def release(request, isolated, tmp_path):
    shutil.copytree(ROOT / "tests" / "released" / request.param, tmp_path, dirs_exist_ok=True)
    return request.param


@pytest.mark.parametrize("name", ["in_prior", "in_posterior"])
def test_a_stage_starts_again_if_its_table_is_now_read_in_another_way(pbb, release, name):
    folder = Path("interrupted", name)
    outcome = succeed(pbb, "resume", folder)
    assert "starts again" in outcome.err and outcome.err.count(" epoch ") == 6 + 3
    assert "checks out" in succeed(pbb, "verify", folder, "--draws=200").out


def test_a_refused_resume_leaves_the_checkpoints_as_they_were(pbb, release):
    checkpoints = Path("interrupted/in_prior/checkpoints")
    before = contents(checkpoints)
    assert_refused(pbb("resume", checkpoints.parent, "dataset.path=shop_test.csv"), "training examples")
    assert contents(checkpoints) == before


def test_a_run_that_was_interrupted_after_its_training_keeps_its_weights_and_its_draws(pbb, release):
    folder = Path("interrupted/in_certify")
    assert " epoch " not in succeed(pbb, "resume", folder).err
    assert_close_tensors(folder / "weights.safetensors", "backprop/weights.safetensors")
    assert certificates(folder) == pytest.approx(certificates("backprop"), abs=1e-3)
    assert "checks out" in succeed(pbb, "verify", folder, "--draws=200").out


def test_checkpoints_under_the_hash_that_format_1_gave_a_split_are_continued(pbb, data, monkeypatch):
    hashed_with, save = Split.hashed_with, FolderCheckpoints.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as as_released:
        as_released.setattr(Split, "hashed_with", lambda split, _: hashed_with(split, split.data_sha256))
        as_released.setattr(FolderCheckpoints, "save", save_and_stop)
        stopped = pbb("train", *TINY, *data, "hydra.run.dir=run")
    resumed = succeed(pbb, "resume", "run")
    assert stopped.status == 130 and "prior epoch 1/3" not in resumed.err
    assert "checks out" in succeed(pbb, "verify", "run", "--draws=200").out


def test_an_interrupted_sweep_runs_the_job_that_is_left(pbb, release, in_process):
    before = Path("interrupted/sweep/0/result.json").read_bytes()
    succeed(pbb, "resume", "interrupted/sweep")
    assert Path("interrupted/sweep/0/result.json").read_bytes() == before
    table = pd.read_csv(io.StringIO(succeed(pbb, "table", "interrupted/sweep", "--format=csv").out))
    assert table.runs.tolist() == [2]
