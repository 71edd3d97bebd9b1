from pathlib import Path

import numpy as np
from support import assert_refused, blobs, flat, same_tensors, save_arrays, stored_tensors, succeed

from pbb_cli import api
from pbb_cli.runtime.seeds import shuffled_rows

ERM = ["method=erm", "optimizer.lr=0.03", "train.epochs=10", "train.batch_size=50"]


def test_it_learns_from_every_example_and_its_test_error_is_that_of_its_predictions(train):
    (x, y), test = blobs(200), blobs(300, seed=1)
    result = train(*save_arrays(Path("a.npz"), x, y, test), *ERM)
    predictions = api.load(result["folder"]).predict(test[0])
    assert (
        0 < result["test"]["mean"]["zero_one"] == np.mean(np.array(predictions.labels, int) != test[1]) < 0.15
    )
    assert (result["certificate"], result["holdout"], predictions.certified) == ({}, None, False)
    for row in shuffled_rows(200, 0, "split")[[0, -1]]:  # one of the prior set, and one of the bound set
        other = train(*save_arrays(Path("b.npz"), x, np.where(np.arange(200) == row, (y + 1) % 3, y)), *ERM)
        assert not same_tensors(
            stored_tensors(result, "posterior.output"), stored_tensors(other, "posterior.output")
        )


def test_dropout_and_batch_statistics_take_part_in_training_and_not_in_predicting(train):
    x, y = blobs(60, shape=(1, 6, 6))
    data = [*save_arrays(Path("a.npz"), x, y), "architecture=compact", *ERM, "train.epochs=2"]
    result, without = train(*data), train(*data, "method.dropout=0")
    assert result["weights_sha256"] != without["weights_sha256"]
    assert stored_tensors(result)["posterior.body.norm1.running_mean"].any()
    run = api.load(result["folder"])
    np.testing.assert_allclose(run.predict(x).probabilities[:2], run.predict(x[:2]).probabilities, atol=1e-6)


def test_it_is_a_row_of_the_tables_beside_certified_runs(pbb, train, data):
    baseline, certified = train(*data, *ERM), train(*data)
    table = flat(succeed(pbb, "table", baseline["folder"], certified["folder"]).out)
    assert "fcn, no prior" in table and f"{baseline['test']['mean']['zero_one']:.4f}" in table
    assert (
        "certify.draws"
        not in succeed(pbb, "table", train(*data, *ERM, "certify.draws=5")["folder"], certified["folder"]).out
    )
    assert "left out" not in succeed(pbb, "table", baseline["folder"], certified["folder"], "--bounds=kl").err
    assert_refused(pbb("table", baseline["folder"], "--best"), "a method that gives it")
    succeed(pbb, "report", baseline["folder"], certified["folder"])
    succeed(pbb, "report", baseline["folder"])
    page = Path("report.html").read_text()
    assert not any(
        words in page for words in ("wrong at most", "certificate assumes", "certificate is made of")
    )


def test_v10_nothing_offers_it_a_certificate(pbb, train, data):
    folder = train(*data, *ERM)["folder"]
    for command in ("verify", "certify", "export"):
        assert_refused(pbb(command, folder), "method=erm has no bound")


def test_the_keys_of_certification_are_refused(pbb, data):
    outcome = pbb("train", *data, "method=erm", "certify.target=nowhere:f", "certify.enabled=false")
    assert_refused(outcome, "does not read certify.target, certify.enabled")


def test_like_prior_obeys_the_priors_settings_and_refuses_the_others(pbb, train):
    like_prior = ["dataset=digits", "dataset.limit=300", "method=erm", "method.like_prior=true"]
    plain, shifted = train(*like_prior), train(*like_prior, "prior.shift=1")

    assert plain["weights_sha256"] != shifted["weights_sha256"]
    assert (
        len((plain["folder"] / "history.csv").read_text().splitlines())
        == 1 + plain["config"]["prior"]["epochs"]
    )
    assert_refused(pbb("train", *like_prior, "optimizer.lr=0.1"), "does not read optimizer.lr")
    assert_refused(pbb("train", "dataset=digits", "method=erm", "prior.shift=1"), "does not read prior.shift")
