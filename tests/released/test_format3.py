"""Folders that version 0.3.0 wrote. Never write them again: every later release must open them as they are."""

import json
import shutil
from pathlib import Path

import pytest
from support import (
    ROOT,
    assert_predicts_as_released,
    assert_same_export,
    certificates,
    contents,
    read_result,
    succeed,
)

FOLDERS = ROOT / "tests" / "released" / "format3"
PREDICTIONS = json.loads((FOLDERS / "predictions.json").read_text())
RUNS = sorted(file.parent.name for file in FOLDERS.glob("*/result.json"))
EXPORTS = [name for name in PREDICTIONS if (FOLDERS / name / "export.json").exists()]


@pytest.fixture(autouse=True)
def copy(isolated, tmp_path):
    shutil.copytree(FOLDERS, tmp_path, dirs_exist_ok=True)


def test_one_table_holds_every_run_and_the_sweep(pbb):
    listed = json.loads(succeed(pbb, "table", *RUNS, "sweep", "--format=json").out)["runs"]
    assert {Path(run["folder"]).name for run in listed} == {*RUNS, "0", "1"}
    assert {read_result(Path(name))["format"] for name in RUNS} == {3}


@pytest.mark.parametrize("name", [name for name in RUNS if name != "erm"])
def test_a_run_is_shown_and_verified_and_left_as_it_was(pbb, name):
    before = contents(name)
    assert "% confidence" in succeed(pbb, "resume", name).out
    assert "checks out" in succeed(pbb, "verify", name, "--draws=200").out
    assert before == contents(name)


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_run_or_an_export_predicts_what_it_did(pbb, name):
    assert_predicts_as_released(pbb, name, PREDICTIONS[name])


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_verified_without_its_run_and_the_run_keeps_its_one_network(pbb, name):
    shutil.copytree(name, "sent/alone")
    assert "checks out" in succeed(pbb, "verify", "sent/alone").out
    predictor = json.loads(Path(name, "export.json").read_text())["predictor"]
    which = [f"--predictor={predictor}"] if predictor in ("draw", "prior") else []
    succeed(pbb, "export", "backprop" if name == "lone_export" else Path(name).parent, *which, "--out=new")
    assert_same_export("new", name)


def test_an_assessment_keeps_its_limits_its_requirements_and_its_models_name(pbb):
    found = json.loads(succeed(pbb, "certify", "gate", "hydra.run.dir=again", "--json").out)
    assert found["requirements"] == {"error_increase<=0.1": True, "each recall>=0.5": True}
    assert found["model"]["name"] == "Rules 2" and certificates("again") == pytest.approx(
        certificates("gate")
    )


@pytest.mark.parametrize("name", ["in_prior", "in_posterior", "in_certify", "data_free", "search", "sweep"])
def test_interrupted_work_goes_on_from_where_it_was(pbb, name):
    folder = Path("interrupted", name)
    assert "starts again" not in succeed(pbb, "resume", folder).err
    assert (
        "checks out" in succeed(pbb, "verify", folder / "1" if name == "sweep" else folder, "--draws=200").out
    )
