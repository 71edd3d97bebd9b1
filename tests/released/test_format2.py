"""Folders that version 0.2.0 wrote. Never write them again: every later release must open them as they are."""

import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from safetensors.torch import load_file
from support import (
    ROOT,
    TINY,
    assert_certified_as_released,
    assert_predicts_as_released,
    assert_refused,
    assert_same_export,
    certificates,
    contents,
    flat,
    read_result,
    succeed,
)

from pbb_cli.store import migrate

FOLDERS = ROOT / "tests" / "released" / "format2"
PREDICTIONS = json.loads((FOLDERS / "predictions.json").read_text())
RUNS = sorted(file.parent.name for file in FOLDERS.glob("*/result.json"))
EXPORTS = [name for name in PREDICTIONS if (FOLDERS / name / "export.json").exists()]


@pytest.fixture(autouse=True)
def copy(isolated, tmp_path):
    shutil.copytree(FOLDERS, tmp_path, dirs_exist_ok=True)


def test_every_released_method_has_a_folder_and_one_table_and_report_hold_them_all(pbb):
    released = "assess auto backprop dziugaite_roy erm gibbs lifelong meta pbgnet recursive sensitivity subsample svm"
    assert {read_result(Path(name))["method"] for name in RUNS} == set(released.split())
    listed = json.loads(succeed(pbb, "table", *RUNS, "--format=json").out)["runs"]
    assert sorted(Path(run["folder"]).name for run in listed) == RUNS
    succeed(pbb, "report", *RUNS)
    assert "stumps" in Path("report.html").read_text()


@pytest.mark.parametrize("name", [name for name in RUNS if name != "erm"])
def test_a_run_is_shown_and_verified_and_certifies_again_with_the_same_draws(pbb, name):
    before = contents(name)
    assert "% confidence" in succeed(pbb, "resume", name).out
    assert "checks out" in succeed(pbb, "verify", name, "--draws=200").out
    succeed(pbb, "certify", name, "hydra.run.dir=again")
    assert_certified_as_released("again", name)
    assert before == contents(name)


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_run_or_an_export_predicts_what_it_did(pbb, name):
    assert_predicts_as_released(pbb, name, PREDICTIONS[name])


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_verified_without_its_run_and_the_run_keeps_its_one_network(pbb, name):
    shutil.copytree(name, "sent/alone")
    assert "checks out" in succeed(pbb, "verify", "sent/alone").out
    succeed(pbb, "report", "sent/alone")

    run, which = ("backprop", "prior") if name == "lone_export" else (Path(name).parent, "draw")
    outcome = pbb("export", run, f"--predictor={which}", "--out=new")
    if any(".kernel." in key or ".forest." in key for key in load_file(f"{name}/model.safetensors")):
        assert_refused(outcome, "cannot be exported", "Train it again")  # V14
        assert not Path("new").exists()
    else:
        assert_same_export("new", name)
        assert "checks out" in succeed(pbb, "verify", "new").out


def test_an_interrupted_run_with_moving_axes_goes_on_from_where_it_was(pbb):
    """Another processor may give an axis the other sign, so the weights are not compared."""
    outcome = pbb("resume", "interrupted/data_free")
    assert outcome.status == 0 and outcome.err.count(" epoch ") == 2, outcome
    assert "checks out" in succeed(pbb, "verify", "interrupted/data_free", "--draws=200").out


@pytest.mark.parametrize(
    "command",
    [
        "export backprop --out=again",
        "certify backprop hydra.run.dir=again",
        "resume interrupted/in_posterior",
        "verify backprop",
    ],
)
def test_v11_a_doubt_that_would_stop_a_new_run_stops_an_older_one(pbb, command):
    notes = "".join(f"reading failed {row} {['yes', 'no'][row % 2]}\n" for row in range(100))
    Path("noted.csv").write_text(Path("shop.csv").read_text() + notes)
    outcome = pbb(*command.split(), "dataset.path=noted.csv")
    assert outcome.status == (1 if command.startswith(("verify", "export")) else 2)
    assert "(reading failed 0 yes) has 1 cells" in outcome.err and "at most" not in outcome.out
    assert not Path("again").exists()
    assert "at most" in flat(succeed(pbb, *command.split(), "dataset.path=shop.csv").out)


def test_a_new_run_is_asked_what_an_older_one_took_for_granted(pbb):
    command = ("assess", "predicted.csv", "--label=town", "--prediction=guess", "--out=new")
    assert_refused(pbb(*command), "dataset.encoding=cp1252")
    assert_refused(pbb(*command, "dataset.encoding=cp1252"), "dataset.skip_footer=1")
    succeed(pbb, *command, "dataset.encoding=cp1252", "dataset.skip_footer=1", "certify.per_class=false")
    assert certificates("new") == pytest.approx(certificates("assess_predictions"))


def test_v11_an_older_run_keeps_the_header_that_it_guessed_unless_it_had_doubts(pbb):
    pd.read_csv("shop.csv")[["city", "bought"]].to_csv("two.csv", index=False)
    succeed(
        pbb,
        "train",
        *TINY,
        "dataset=table",
        "dataset.path=two.csv",
        "dataset.header=true",
        "hydra.run.dir=two",
    )
    for file in Path("two").glob("*.json"):
        file.write_text(file.read_text().replace('"header": true', '"header": "auto"'))
    succeed(pbb, "verify", "two", "--draws=200")
    doubt = "The first row was taken for a header, though it could be an example."
    Path("two/result.json").write_text(json.dumps(read_result(Path("two")) | {"warnings": [doubt]}))
    assert "could be a header or an example" in pbb("verify", "two", "--draws=200").err


def test_an_interrupted_search_keeps_its_trials_and_makes_its_final_run(pbb):
    record = Path("interrupted/search/tuning.json")
    before = json.loads(record.read_text())["trials"]
    assert "dataset.set_aside=60" in succeed(pbb, "resume", record.parent).out
    after = json.loads(record.read_text())["trials"]
    assert (len(before), len(after)) == (2, 3) and after[:2] == before
    assert "checks out" in succeed(pbb, "verify", record.parent, "--draws=200").out
    prior = read_result(record.parent)["config"]["prior"]
    assert (prior["schedule"], prior["dropout"], prior["label_smoothing"]) == ("cosine", 0.2, 0)


def test_a_search_keeps_its_own_values_where_a_users_network_has_new_defaults():
    stored = json.loads(Path("interrupted/search/tuning.json").read_text())["config"]
    recipe = yaml.safe_load((ROOT / "conf/recipe/auto/random_custom_damped.yaml").read_text())
    keys = {f"{section}.{name}" for section, values in recipe.items() for name in values}
    assert keys < migrate.retuned_settings(stored).keys()


def test_the_command_that_a_search_printed_still_repeats_its_run(pbb):
    """Its hash of the examples that were set aside must still name the same ones."""
    command = json.loads(Path("tuned/tuning.json").read_text())["command"]
    succeed(pbb, *shlex.split(command)[1:], "hydra.run.dir=again")
    assert read_result(Path("again"))["data"].items() >= read_result(Path("tuned"))["data"].items()
