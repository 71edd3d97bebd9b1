"""V12: predictions are not called certified when their inputs are plainly unlike the training data."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from support import blobs, customers

from pbb_cli import api

BRIEF = {"prior.epochs": 2, "train.epochs": 1, "certify.draws": 1000}


def trained_on(frame, **settings):
    frame.to_csv("a.csv", index=False)
    named = {f"dataset.{key}": value for key, value in settings.items()}
    return api.train(BRIEF | {"dataset": "table", "dataset.path": "a.csv"} | named)


def awkward(count, seed):
    """Honest rows with a long tail, many zeros, rare categories and a date."""
    generator = np.random.default_rng(seed)
    columns = {
        "fare": generator.pareto(0.8, count) * (generator.random(count) < 0.7),
        "shop": [f"s{number}" for number in generator.zipf(1.5, count)],
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(generator.integers(300, size=count), "D"),
    }
    return pd.concat([pd.DataFrame(columns), customers(count, seed)], axis=1)


@pytest.fixture(scope="module")
def run_and_export(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("awkward")):
        run = trained_on(awkward(600, 0))
        run.export()
        return api.load(run.folder.absolute()), api.load_export(run.folder.absolute() / "export")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: {"city": rows.city.replace("Oslo", "OSL")}, "Column city"),
        (lambda rows: {"income": rows.income * 100}, "Column income: 99% of the values lie outside"),
        (lambda rows: {"fare": rows.fare / 1e4}, "Column fare"),
        (lambda rows: {"age": np.nan}, "Column age: 100% of the values are missing"),
        (lambda rows: {"day": rows.day + pd.Timedelta(days=400)}, "usual range of 2023-12"),
    ],
)
def test_a_changed_column_is_named_and_no_other(run_and_export, change, words):
    rows = awkward(300, 1)
    for model in run_and_export:
        found = model.predict(rows.assign(**change(rows)))
        assert not found.certified and len(found.warnings) == 1 and words in found.warnings[0]
        assert model.predict(rows).certified


def test_a_larger_unit_is_noticed_where_the_usual_range_takes_in_zero():
    def accounts(count, seed):
        return customers(count, seed).assign(income=np.random.default_rng(seed).normal(0, 900, count))

    run, rows = trained_on(accounts(600, 0)), accounts(200, 1)
    (warning,) = run.predict(rows.assign(income=rows.income / 1000)).warnings
    assert "Column income: 100% of the values are nearer to zero" in warning and run.predict(rows).certified


def test_a_few_rows_are_enough_only_if_they_are_far_out_and_otherwise_it_says_so(pbb):
    run, rows = trained_on(customers(400)), customers(3, seed=1)
    assert not run.predict(rows.assign(income=1e9)).certified
    rows.to_csv("few.csv", index=False)
    customers(50, seed=1).to_csv("many.csv", index=False)
    few, many = (pbb("predict", run.folder, name).err for name in ("few.csv", "many.csv"))
    assert "too few" in few and "too few" not in many


def test_the_command_does_not_say_certified_of_them(pbb):
    run, rows = trained_on(customers(400)), customers(200, seed=1)
    rows.to_csv("same.csv", index=False)
    rows.assign(city="Lima").to_csv("other.csv", index=False)
    same, other = (pbb("predict", run.folder, name) for name in ("same.csv", "other.csv"))
    assert "by the certified predictor" in same.err and run.result.weights_sha256[:16] in same.err
    assert other.status == 0 and other.out.count("stochastic (not certified)") == 200
    assert "Warning: Column city" in other.err and "certified" not in other.err.replace("not certified", "")


@pytest.mark.parametrize("size", [40, 600])
def test_honest_rows_never_set_it_off(size):
    run = trained_on(awkward(size, 0), categorical=["shop"])
    for seed in range(1, 61):
        assert run.predict(awkward([1, 3, 30, 2000][seed % 4], seed)).warnings == ()


def test_the_rows_of_one_group_count_once():
    rows = customers(100).assign(ward=np.arange(100)).loc[np.arange(100).repeat(30)]
    run = trained_on(rows, target="bought", group="ward", drop=["customer_id", "name"])
    one_ward = rows[:30].assign(income=1e9)
    assert run.predict(one_ward).certified and run.predict(one_ward.drop(columns="ward")).certified
    assert not run.predict(one_ward.assign(ward=np.arange(30))).certified
    assert run.predict(
        one_ward.assign(ward=["ward", "Ward", "WARD"] * 10)
    ).certified  # one group, as in training


def test_arrays_are_judged_by_column_and_images_by_their_brightness():
    run, x = api.train_on(*blobs(400), BRIEF), blobs(200, seed=1)[0]
    assert run.predict(x).certified
    assert [text[:9] for text in run.predict(x * [1, 1, 100, 1, 1, 1]).warnings] == ["Column 3:"]
    run, images = api.train(BRIEF | {"dataset": "digits"}), load_digits().images[::5]
    assert run.predict(images).certified and "mean value" in run.predict(16 - images).warnings[0]
