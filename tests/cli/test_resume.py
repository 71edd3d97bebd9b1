import errno
import itertools
import os
import random
import resource
import shutil
import subprocess
import sys
import time

import pytest
from support import TINY, assert_refused, blobs, read_result, save_arrays

from pbb_cli.certify import monte_carlo
from pbb_cli.networks.training import loop
from pbb_cli.store.checkpoints import FolderCheckpoints

OUTCOME = ("weights_sha256", "certificate", "holdout", "test")


def outcome_of(result):
    return [result[key] for key in OUTCOME]


def fail_at_write(patch, number, error):
    writes = itertools.count()

    def fsync(descriptor):
        if next(writes) == number:
            raise error

    patch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize(
    "settings", [["certify.draws=3000"], ["objective=lambda", "optimizer=adam", "prior.optimizer=sgd"]]
)
def test_a_full_disk_at_any_write_is_reported_and_resuming_gives_the_same_result(
    pbb, train, data, tmp_path, monkeypatch, settings
):
    monkeypatch.setattr(monte_carlo, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    expected = train(*data, *settings)
    for number in itertools.count(1):
        folder = tmp_path / f"cut{number}"
        with monkeypatch.context() as patch:
            fail_at_write(patch, number, OSError(errno.ENOSPC, "No space left on device"))
            outcome = pbb("train", *TINY, *data, *settings, f"hydra.run.dir={folder}")
        if outcome.status == 0:
            break
        assert_refused(outcome, "disk is full", status=1)
        assert not (folder / "result.json").exists() and not list(folder.rglob("*.part"))
        resumed = pbb("resume", folder)
        assert outcome_of(read_result(folder)) == outcome_of(expected)
        assert outcome.err.count(" epoch ") + resumed.err.count(" epoch ") <= 5 + 1  # at most one is redone
        assert not (folder / "checkpoints").exists() and not (folder / "error.txt").exists()
    assert number > 10


def test_a_file_size_limit_gives_a_clear_error(pbb, data):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        outcome = pbb("train", *TINY, *data, "architecture.widths=[2000]")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_refused(outcome, "disk is full", status=1)


def test_a_run_killed_at_random_moments_ends_with_the_same_certificate(pbb, train, data, tmp_path):
    settings = [*data, "prior.epochs=30", "train.epochs=30", "distribution=laplace", "certify.draws=40000"]
    expected, generator = train(*settings), random.Random(0)
    script = (
        "import sys; from pbb_cli.certify import monte_carlo; monte_carlo.CHECKPOINT_SECONDS = 0\n"
        "from pbb_cli.networks.training import loop; loop.CHECKPOINT_SECONDS = 0.01\n"
        "from pbb_cli.cli.main import main; sys.exit(main())"
    )
    arguments = ["train", *TINY, *settings, "hydra.run.dir=killed"]
    for moment in (
        f"prior epoch {generator.randint(1, 9)}/",
        f"posterior epoch {generator.randint(1, 9)}/",
        "certify: 0",
    ):
        with subprocess.Popen(
            [sys.executable, "-c", script, *arguments], stderr=subprocess.PIPE, text=True
        ) as process:
            assert any(moment in line for line in process.stderr)
            time.sleep(generator.uniform(0, 0.02))
            process.kill()
        assert not (tmp_path / "killed" / "result.json").exists()
        arguments = ["resume", "killed"]
    assert pbb(*arguments).status == 0
    assert outcome_of(read_result(tmp_path / "killed")) == outcome_of(expected)


@pytest.fixture
def interrupted(pbb, data, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        fail_at_write(patch, 3, KeyboardInterrupt())
        assert pbb("train", *TINY, *data, "hydra.run.dir=run").status == 130
    return tmp_path / "run"


def test_v2_a_checkpoint_is_refused_once_the_data_has_changed(pbb, interrupted, tmp_path):
    save_arrays(tmp_path / "blobs.npz", *(array[::-1] for array in blobs(400)), test=blobs(100, seed=1))
    assert_refused(pbb("resume", interrupted), "have changed")
    assert (interrupted / "checkpoints" / "prior.safetensors").exists()


def test_a_damaged_checkpoint_is_named_and_its_remedy_works(pbb, interrupted):
    checkpoint = interrupted / "checkpoints" / "prior.safetensors"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-10])
    assert_refused(pbb("resume", interrupted), "prior.safetensors", "Delete it")
    checkpoint.unlink()
    assert pbb("resume", interrupted).status == 0


def test_a_moved_run_resumes_and_a_finished_one_is_left_alone(pbb, interrupted, tmp_path):
    moved = interrupted.rename(tmp_path / "elsewhere")
    (tmp_path / "blobs.npz").rename(tmp_path / "moved.npz")
    assert pbb("resume", moved, "dataset.path=moved.npz", "device=cpu").status == 0
    before = (moved / "result.json").read_bytes()
    assert "Risk certificate" in pbb("resume", moved).out
    assert (moved / "result.json").read_bytes() == before


def test_data_that_moved_with_the_run_is_found_and_must_be_the_same(pbb, interrupted, tmp_path):
    (home := tmp_path / "new home").mkdir()
    moved = interrupted.rename(home / "run")
    save_arrays(home / "blobs.npz", *blobs(400, seed=5))
    original = (tmp_path / "blobs.npz").rename(tmp_path / "aside.npz")
    assert_refused(pbb("resume", moved), "have changed")
    original.replace(home / "blobs.npz")
    outcome = pbb("resume", moved)
    assert outcome.status == 0 and f"{home / 'blobs.npz'} is read in its place" in outcome.err


def test_a_sweep_finds_its_data_too_unless_two_files_share_a_name(pbb, tmp_path, in_process):
    (home := tmp_path / "home").mkdir()
    paths = "dataset.path=old/own.npz,a/same.npz,b/same.npz"
    assert pbb("train", "-m", *TINY, "dataset=arrays", paths, "hydra.sweep.dir=home/s").status == 1
    for name in ("own.npz", "same.npz"):
        save_arrays(home / name, *blobs(400))
    assert pbb("resume", "home/s").status == 1
    assert [file.parent.name for file in home.glob("s/*/result.json")] == ["0"]


def test_a_certify_that_is_cut_short_at_any_write_resumes_without_training(
    pbb, train, data, tmp_path, monkeypatch
):
    source = train(*data)
    for number in (1, 2, 3):  # the history, the fingerprints and the weights
        with monkeypatch.context() as patch:
            fail_at_write(patch, number, KeyboardInterrupt())
            assert pbb("certify", source["folder"], f"hydra.run.dir=cut{number}").status == 130
        assert not (tmp_path / f"cut{number}" / "weights.safetensors").exists()
    shutil.copytree("cut3", "orphan")
    for name in ("cut1", "cut2", "cut3"):
        outcome = pbb("resume", name, "dataset.root=.")
        assert outcome.status == 0 and " epoch " not in outcome.err
        assert outcome_of(read_result(tmp_path / name)) == outcome_of(source)
    shutil.rmtree(source["folder"])
    train(*data, "seed=1")["folder"].rename(source["folder"])
    assert_refused(pbb("resume", "orphan"), "no longer there")


def test_an_export_that_is_killed_at_any_write_leaves_nothing_in_the_next(pbb, train, data, monkeypatch):
    folder = train(*data)["folder"]
    for number in itertools.count():
        shutil.rmtree(folder / "export", ignore_errors=True)
        with monkeypatch.context() as patch:
            fail_at_write(patch, number, KeyboardInterrupt())
            patch.setattr(os, "unlink", lambda *_, **__: None)  # a killed process tidies nothing
            if pbb("export", folder).status == 0:
                break
        assert list(folder.rglob("*.part"))
        assert pbb("export", folder).status == 0 and not list(folder.rglob("*.part"))
    assert number > 5


def test_a_mistyped_path_does_not_replace_the_stored_one(pbb, interrupted):
    assert_refused(pbb("resume", interrupted, "dataset.path=typo.npz"), "typo.npz")
    assert pbb("resume", interrupted).status == 0


@pytest.mark.parametrize(("interval", "saved"), [(1e9, [1, 5]), (0, [1, 2, 3, 4, 5])])
def test_checkpoints_go_by_the_clock_but_for_the_first_and_the_last(
    train, data, monkeypatch, interval, saved
):
    epochs = []

    def save(self, stage, state):
        epochs.extend([len(state.values["history"])] if stage == "prior" else [])

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", interval)
    monkeypatch.setattr(FolderCheckpoints, "save", save)
    train(*data, "prior.epochs=5")
    assert epochs == saved
