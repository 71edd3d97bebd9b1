"""Work that any release left unfinished goes on from where it was."""

import io
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, assert_close_tensors, certificates, succeed

# Of the six epochs of a prior, those that each release's run had still to do.
PRIOR_EPOCHS_LEFT = {"47cb102": 4, "format2": 5}


@pytest.fixture(params=PRIOR_EPOCHS_LEFT)
def release(request, isolated, tmp_path):
    shutil.copytree(ROOT / "tests" / "released" / request.param, tmp_path, dirs_exist_ok=True)
    return request.param


@pytest.mark.parametrize("name", ["in_prior", "in_posterior", "in_certify"])
def test_an_interrupted_run_goes_on_from_where_it_was(pbb, release, name):
    work_left = {"in_prior": PRIOR_EPOCHS_LEFT[release] + 3, "in_posterior": 2, "in_certify": 0}[name]
    folder = Path("interrupted", name)
    outcome = pbb("resume", folder)
    assert outcome.status == 0 and outcome.err.count(" epoch ") == work_left, outcome
    assert_close_tensors(folder / "weights.safetensors", "backprop/weights.safetensors")
    # Weights that are stored only now get draws of their own.
    assert certificates(folder) == pytest.approx(certificates("backprop"), abs=0.02 if work_left else 1e-3)
    assert "checks out" in succeed(pbb, "verify", folder, "--draws=200").out


def test_an_interrupted_sweep_runs_the_job_that_is_left(pbb, release, in_process):
    before = Path("interrupted/sweep/0/result.json").read_bytes()
    succeed(pbb, "resume", "interrupted/sweep")
    assert Path("interrupted/sweep/0/result.json").read_bytes() == before
    table = pd.read_csv(io.StringIO(succeed(pbb, "table", "interrupted/sweep", "--format=csv").out))
    assert table.runs.tolist() == [2]
