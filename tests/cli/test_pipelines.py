"""`--require`, `--json`, `pbb plan` and `pbb check`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from support import TINY, assert_refused, blobs, customers, save_table, scored_cases, succeed

from pbb_cli.bounds.holdout import sample_size


def test_each_command_prints_one_object_and_fails_on_an_unmet_requirement(pbb, data):
    trained = succeed(pbb, "train", *TINY, *data, "hydra.run.dir=run", "--json", "--require", "error<=0.9")
    stated = json.loads(trained.out)
    limit = stated["claims"]["error"]["at_most"]
    assert limit == json.loads(Path("run/result.json").read_text())["certificate"]["zero_one"]["value"]
    assert stated["passed"] and stated["confidence"] == 0.965 and stated["assumptions"]
    for command in (
        ["verify", "run", "--draws=100"],
        ["certify", "run"],
        ["export", "run"],
        ["verify", "run/export"],
    ):
        outcome = pbb(*command, "--json", "--require", "error<=0.9", "--require", "error<=0.001")
        assert_refused(outcome, "error<=0.001 is not met", status=1)
        assert json.loads(outcome.out)["requirements"] == {"error<=0.9": True, "error<=0.001": False}
    assert "is met" in succeed(pbb, "verify", "run", "--draws=100", "--require", f"error<={limit}").out
    assert_refused(pbb("verify", "run/export", "--require", "recall>=0.1"), "was not certified", status=1)
    (listed,) = json.loads(succeed(pbb, "table", "run", "--format", "json").out)["runs"]
    assert listed["claims"] == stated["claims"]
    assert json.loads(succeed(pbb, "table", "run", "--best", "--format", "json").out)["candidates"] == 1


def test_a_sweep_fails_if_any_job_misses_a_requirement(pbb, data, in_process):
    outcome = pbb("train", "-m", *TINY, *data, "prior.epochs=0,3", "--json", "--require", "error<=0.55")
    found = json.loads(outcome.out)
    assert (
        outcome.status == 1
        and not found["passed"]
        and [run["passed"] for run in found["runs"]] == [False, True]
    )


@pytest.mark.parametrize(
    ("error", "limit", "delta", "power"),
    [(0.03, 0.05, 0.035, 0.8), (0.0, 0.01, 0.05, 0.9), (0.2, 0.3, 0.01, 0.5)],
)
def test_the_plan_is_the_least_size_that_a_search_of_every_one_finds(error, limit, delta, power):
    def chance(n):
        errors = np.arange(n)
        return stats.binom.pmf(errors, n, error)[stats.beta.isf(delta, errors + 1, n - errors) <= limit].sum()

    size = sample_size(error=error, limit=limit, delta=delta, power=power)
    assert size.n == next(n for n in range(1, 2000) if chance(n) >= power)
    assert size.power == pytest.approx(chance(size.n))


def test_plan_gives_a_size_and_refuses_what_cannot_be_done(pbb):
    printed = succeed(pbb, "plan", "--error=0", "--limit=0.01", "--confidence=0.95", "--json").out
    assert json.loads(printed)["n"] == 299
    assert_refused(pbb("plan", "--error=0.1", "--limit=0.1"), "Raise --limit")
    assert_refused(pbb("plan", "--error=3", "--limit=5"), "--error is out of range")
    assert_refused(pbb("plan", "--error=0.1", "--limit=0.1000001"), "more than 1,000,000,000")


def findings(outcome):
    return {(each["metric"], each["subgroup"]): each for each in json.loads(outcome.out)["findings"]}


def test_check_names_the_subgroup_that_has_become_worse(pbb):
    old, new = (scored_cases(900, seed).assign(site=["a", "b", "c"] * 300) for seed in (0, 1))
    old.to_csv("old.csv", index=False)
    succeed(
        pbb, "assess", "old.csv", "--label=y", "--score=score", "--by=site", "--metrics=recall", "--out=run"
    )
    new[["score", "site", "y"]].assign(site=new.site.str.upper()).to_csv(
        "new.csv", index=False, sep=";", decimal=","
    )
    same = findings(succeed(pbb, "check", "run", "new.csv", "--json"))
    assert same["recall", "c"]["n"] == (new.y[2::3] == "yes").sum()
    assert same["recall", None]["measured"] == pytest.approx((new.score[new.y == "yes"] >= 0.5).mean())
    new.assign(score=new.score.mask(new.site == "b", 0.1)).query("site != 'c'").to_csv("new.csv", index=False)
    outcome = pbb("check", "run", "new.csv", "--json")
    assert_refused(outcome, "recall for b", status=1)
    worse = findings(outcome)
    assert not worse["recall", "a"]["contradicted"] and worse["recall", "c"]["n"] == 0


def test_check_reads_a_table_as_training_did(pbb, train):
    folder = train(*save_table(Path("t.csv"), customers(400)), "prior.epochs=10")["folder"]
    succeed(pbb, "export", folder)
    new = customers(300, seed=1).iloc[:, ::-1]
    for model in (folder, folder / "export"):
        new.assign(bought=new.bought.str.upper()).to_csv("new.csv", index=False)
        printed = succeed(pbb, "check", model, "new.csv").out
        new.assign(income=new.income.map("{:.3f}".format).str.replace(".", ",")).to_csv(
            "new.csv", index=False, sep=";"
        )
        assert "not contradicted" in printed and succeed(pbb, "check", model, "new.csv").out == printed
        new.assign(bought=new.bought.iloc[::-1].to_numpy()).to_csv("new.csv", index=False)
        assert_refused(pbb("check", model, "new.csv"), "contradicts the certificate of error", status=1)
    new.drop(columns="bought").to_csv("new.csv", index=False)
    assert_refused(pbb("check", folder, "new.csv"), "bought")


def test_a_row_keeps_its_draw_as_the_file_grows(pbb, train, data):
    """So each new row adds no error or one, though this predictor is nearly random."""
    folder, (x, y) = train(*data, "prior.sigma=1", "train.epochs=0")["folder"], blobs(260, seed=5)
    errors = []
    for rows in range(253, 260):
        np.savez("new.npz", x=x[:rows], y=y[:rows])
        errors.append(
            round(
                rows * findings(succeed(pbb, "check", folder, "new.npz", "--json"))["error", None]["measured"]
            )
        )
    assert errors[0] > 50 and set(np.diff(errors)) <= {0, 1}


def test_check_takes_a_folder_of_images_for_a_built_in_data_set(pbb, train):
    from sklearn.datasets import load_digits

    folder, digits = train("dataset=digits", "dataset.binary=[[0],[1,2]]")["folder"], load_digits()
    for number in np.flatnonzero(np.isin(digits.target, [0, 1, 7]))[:90]:
        Path("new", str(digits.target[number])).mkdir(parents=True, exist_ok=True)
        Image.fromarray((15.9 * digits.images[number]).astype("uint8")).save(
            f"new/{digits.target[number]}/{number}.png"
        )
    found = findings(succeed(pbb, "check", folder, "new", "--json"))["error", None]
    assert found["n"] == len(list(Path("new").glob("[01]/*"))) and found["measured"] < 0.1
