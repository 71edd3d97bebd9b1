"""`certify.predictor`: limits for the mean, a vote, and the model of another run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import (
    TINY,
    assert_fails,
    assert_refused,
    blobs,
    customers,
    flat,
    labels,
    read_result,
    run_script,
    save_arrays,
    save_table,
    succeed,
)
from tickets import save_encoder, tickets

from pbb_cli import api
from pbb_cli.bounds.holdout import clopper_pearson
from pbb_cli.bounds.pac_bayes import kl_bound

NEW = "certify.unlabelled=new.npy"


def noisy(count, seed=0):
    """Blobs that overlap, so that models err and disagree."""
    x, y = blobs(count, seed)
    return x + np.random.default_rng(seed + 50).normal(size=x.shape).astype(np.float32), y


@pytest.fixture
def runs(pbb, once):
    def build():
        data = save_arrays(Path("data.npz").absolute(), *noisy(600), test=noisy(400, seed=1))
        np.save("new.npy", noisy(1000, seed=2)[0])
        succeed(pbb, "train", *TINY, *data, "prior.sigma=0.1", "hydra.run.dir=run")
        succeed(
            pbb,
            "train",
            *TINY,
            *data,
            "method=erm",
            "optimizer.lr=0.03",
            "train.epochs=9",
            "hydra.run.dir=erm",
        )

    once("fixed_predictors", build)


def certify(pbb, *overrides, run="run", out="new"):
    outcome = succeed(pbb, "certify", run, *overrides, f"hydra.run.dir={out}")
    return read_result(Path(out)) | {"out": flat(outcome.out)}


def test_another_runs_limit_is_the_hold_out_bound_plus_the_counted_disagreement(pbb, runs):
    result = certify(pbb, "certify.predictor=erm", NEW)

    succeed(pbb, "export", "run", "--out", "prior")
    differing = int((np.array(labels(pbb, "erm", "new.npy")) != labels(pbb, "prior", "new.npy")).sum())
    holdout, limit = read_result(Path("run"))["holdout"], result["certificate"]["zero_one"]
    first = clopper_pearson(errors=holdout["errors"], n=holdout["n"], delta=0.0175)
    assert differing > 0
    assert limit["value"] == pytest.approx(first + clopper_pearson(errors=differing, n=1000, delta=0.0175))
    assert (limit["confidence"], limit["bound"], limit["predictor"]) == (
        0.965,
        "binomial+disagreement",
        "model",
    )
    assert result["weights_sha256"] == read_result(Path("erm"))["weights_sha256"]
    assert {"unlabelled_unseen", "settings_unseen"} <= set(result["assumption_ids"])
    assert "on 1,000 unlabelled ones" in result["out"]


def test_the_means_limit_halves_both_deltas(pbb, runs):
    limit = certify(pbb, "certify.predictor=mean", "certify.unlabelled=test")["certificate"]["zero_one"]

    own, disagreement = limit["terms"]
    assert [(term["delta"], term["monte_carlo"]["delta"]) for term in limit["terms"]] == [(0.0125, 0.005)] * 2
    first = kl_bound(empirical_risk=own["empirical_upper"], kl_divergence=own["kl"], n=300, delta=0.0125)
    assert disagreement["n"] == 400 and limit["confidence"] == 0.965
    assert limit["value"] > first + disagreement["empirical_upper"]
    run = api.load("run")
    inputs = np.tile(noisy(400, seed=1)[0], (20, 1))
    differs = np.array(run.predict(inputs, predictor="mean").labels) != run.predict(inputs, seed=0).labels
    assert disagreement["empirical"] == pytest.approx(differs.mean(), abs=0.02) and differs.mean() > 0.03


@pytest.mark.parametrize(("predictor", "name"), [("mean", "mean"), ("vote", "vote"), ("erm", "model")])
def test_every_command_understands_the_limit(pbb, runs, predictor, name):
    value = certify(pbb, f"certify.predictor={predictor}", NEW)["certificate"]["zero_one"]["value"]

    predicted = succeed(pbb, "predict", "new", "new.npy")
    assert (
        predicted.out.splitlines()[1].endswith(f",{name}") and "by the certified predictor" in predicted.err
    )
    assert labels(pbb, "new", "new.npy") == labels(pbb, "new", "new.npy")
    exported = json.loads(succeed(pbb, "export", "new", "--onnx", "--out", "shipped", "--json").out)
    assert exported["claims"]["error"]["at_most"] == pytest.approx(value) and exported["predictor"] == name
    assert labels(pbb, "shipped", "new.npy") == labels(pbb, "new", "new.npy")
    assert run_script("shipped", "new.npy").returncode == 0
    assert str(Path.cwd()) not in "".join(file.read_text() for file in Path("shipped").rglob("*.json"))
    assert "unlabelled ones" in flat(Path("shipped/certificate.html").read_text())
    succeed(pbb, "export", "new", "--out", "shipped")
    succeed(pbb, "verify", "new", "--full")
    (row,) = pd.read_csv(
        pd.io.common.StringIO(succeed(pbb, "table", "new", "--format", "csv").out)
    ).itertuples()
    assert row.certificate_zero_one == pytest.approx(value, abs=1e-5) and row.disagreement > 0
    succeed(pbb, "report", "run", "new")
    best = json.loads(succeed(pbb, "table", "new", "erm", "--best", "--format", "json").out)
    assert best["at_most"] > value
    np.savez("week.npz", x=noisy(200, seed=5)[0], y=noisy(200, seed=5)[1])
    succeed(pbb, "check", "new", "week.npz")
    for folder in ("run", "erm", "new"):
        shutil.rmtree(folder)
    succeed(pbb, "verify", "shipped")


def test_a_stored_vote_is_the_majority_of_its_exported_networks(pbb, runs):
    from safetensors.numpy import load_file

    certify(pbb, "certify.predictor=vote", "certify.voters=5", NEW)
    succeed(pbb, "export", "new")

    tensors, votes = load_file("new/export/model.safetensors"), np.zeros((1000, 3))
    x = (np.load("new.npy") - tensors["input.mean"]) / tensors["input.std"]
    for voter in range(5):
        own = {
            name.split(".", 2)[2]: each for name, each in tensors.items() if name.startswith(f"vote.{voter}.")
        }
        hidden = np.maximum(x @ own["dense1.weight"].T + own["dense1.bias"], 0)
        votes[np.arange(1000), (hidden @ own["output.weight"].T + own["output.bias"]).argmax(1)] += 1
    assert 0 < (votes.max(1) < 5).mean() < 1
    assert labels(pbb, "new", "new.npy") == list(map(str, votes.argmax(1)))


def test_the_exact_vote_gets_the_lower_of_two_bounds_and_no_stored_predictor_does(pbb, runs):
    limit = certify(pbb, "certify.predictor=exact_vote")["certificate"]["zero_one"]

    single, pair = limit["terms"]
    twice, tandem = (
        factor
        * kl_bound(
            empirical_risk=term["empirical_upper"], kl_divergence=times * single["kl"], n=300, delta=0.0125
        )
        for factor, times, term in ((2, 1, single), (4, 2, pair))
    )
    assert limit["value"] == pytest.approx(min(twice, tandem, 1)) and limit["confidence"] == 0.965
    assert single["empirical"] ** 2 < pair["empirical"] < single["empirical"]
    assert "not certified" in succeed(pbb, "predict", "new", "new.npy", "--predictor", "ensemble").err
    assert_refused(pbb("check", "new", "data.npz"), "cannot be computed")
    succeed(pbb, "verify", "new")


@pytest.mark.parametrize(
    ("method", "bound"),
    [("gibbs", "kl+tandem"), ("subsample", "kl+twice"), ("recursive", "recursive+twice")],
)
def test_other_methods_certify_their_votes(pbb, train, data, method, bound):
    stages = ["method.stages=2"] if method == "recursive" else []
    result = train(*data, f"method={method}", *stages, "certify.predictor=exact_vote")
    assert result["certificate"]["zero_one"]["bound"] == bound
    succeed(pbb, "verify", result["folder"])
    certify(pbb, "certify.predictor=mean", "certify.unlabelled=test", run=result["folder"])
    succeed(pbb, "verify", "new")


@pytest.mark.parametrize("predictor", ["mean", "erm"])
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda seen, new: seen, "was trained on"),
        (lambda seen, new: np.vstack([new, seen[7:8]]), "1 of the 1,001"),
        (lambda seen, new: seen.round(3)[:500], "near-copies of examples"),
        (lambda seen, new: np.tile(new[:50], (20, 1)), "repeat another"),
        (lambda seen, new: 10 * new, "unlike the training data"),
        (lambda seen, new: new[:5], "at least 8"),
    ],
)
def test_inputs_that_are_not_new_draws_from_the_source_are_refused(pbb, runs, predictor, make, words):
    np.save("bad.npy", make(noisy(600)[0], np.load("new.npy")))
    outcome = pbb(
        "certify", "run", f"certify.predictor={predictor}", "certify.unlabelled=bad.npy", "hydra.run.dir=new"
    )
    assert_refused(outcome, words)
    assert not Path("new").exists()


def test_inputs_of_one_class_are_refused_unless_the_user_vouches(pbb, train, data):
    x, y = blobs(3000, seed=4)
    np.save("new.npy", x[y == 0])
    arguments = ("certify", train(*data, "prior.epochs=30")["folder"], "certify.predictor=mean", NEW)
    assert_refused(pbb(*arguments), "may not be new, independent draws", "certify.independent=true")
    succeed(pbb, *arguments, "certify.independent=true", "hydra.run.dir=new")
    assert "would need another class" in " ".join(read_result(Path("new"))["assumptions"])
    np.save("other.npy", x[y == 1])
    assert_refused(pbb("certify", "new", "certify.unlabelled=other.npy"), "certify.independent=true")


def test_inputs_that_only_the_other_run_was_trained_on_are_refused(pbb, runs):
    more = save_arrays(Path("more.npz").absolute(), *noisy(1000, seed=2))
    succeed(pbb, "train", *TINY, *more, "method=erm", "hydra.run.dir=more")

    assert_refused(pbb("certify", "run", "certify.predictor=more", NEW), "that the model was trained on")
    result = certify(pbb, "certify.predictor=more", "certify.unlabelled=test")
    assert result["comparison"]["source"] == "data.npz"
    succeed(pbb, "verify", "new")


def test_a_table_is_read_with_each_runs_own_columns_and_its_groups_count_once(pbb, train):
    def visits(count, seed):
        frame = (
            customers(count, seed)
            .drop(columns=["name", "customer_id"])
            .assign(person=np.arange(count) + 9999 * seed)
        )
        return pd.concat([frame, frame.assign(income=frame.income + 1)])

    table = [*save_table(Path("t.csv").absolute(), visits(500, 0)), "dataset.target=bought"]
    auto = train(*table, "dataset.group=person", "method=auto", "method.learners=[linear]")["folder"]
    erm = train(*table, "dataset.drop=[person]", "method=erm")["folder"]
    new, arguments = visits(300, 2).drop(columns="bought"), ("certify", auto, f"certify.predictor={erm}")

    new.drop(columns="person").to_csv("new.csv", index=False)
    assert_refused(pbb(*arguments, "certify.unlabelled=new.csv"), "needs their column, person")
    new.assign(person=new.person % 9999).to_csv("new.csv", index=False)
    assert_refused(
        pbb(*arguments, "certify.unlabelled=new.csv"), "groups that the certified run was trained on"
    )
    new.to_csv("new.csv", index=False)
    result = certify(pbb, f"certify.predictor={erm}", "certify.unlabelled=new.csv", run=auto)
    assert (
        result["certificate"]["zero_one"]["terms"][-1]["n"] == 300 and "mean over new groups" in result["out"]
    )
    succeed(pbb, "export", "new")
    succeed(pbb, "verify", "new")


def test_verify_catches_other_inputs_a_lowered_disagreement_and_a_forged_reference(pbb, runs):
    certify(pbb, "certify.predictor=erm", NEW)
    np.save("other.npy", noisy(1000, seed=3)[0])
    assert_fails(pbb("verify", "new", "certify.unlabelled=other.npy"), "unlabelled inputs")

    shutil.copytree("run", "forged")
    result = read_result(Path("forged"))
    holdout = result["holdout"] | {"errors": 0, "value": clopper_pearson(errors=0, n=300, delta=0.035)}
    Path("forged/result.json").write_text(json.dumps(result | {"holdout": holdout}))
    certify(pbb, "certify.predictor=erm", NEW, run="forged", out="on_forged")
    assert_fails(pbb("verify", "on_forged"), "In the certified run: holdout")

    result = read_result(Path("new"))
    limit = result["certificate"]["zero_one"]
    limit["terms"][1] |= {"empirical": 0.0, "empirical_upper": 0.0}
    errors = round(300 * limit["terms"][0]["empirical"])
    limit["value"] = sum(clopper_pearson(errors=k, n=n, delta=0.0175) for k, n in ((errors, 300), (0, 1000)))
    Path("new/result.json").write_text(json.dumps(result))
    assert_fails(pbb("verify", "new"), "it counts 0 errors")


def test_the_references_code_needs_consent(pbb, runs):
    Path("own.py").write_text("def bound(risk, kl, n, delta):\n    return 1.0\n")
    certify(pbb, "certify.target=own.py:bound", out="coded")
    certify(pbb, "certify.predictor=erm", NEW, "--allow-code", run="coded")
    assert_refused(pbb("verify", "new"), "--allow-code")
    succeed(pbb, "predict", "new", "new.npy")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "certify.predictor=mean"], "certify.unlabelled=FILE"),
        (["run", "certify.predictor=erm"], "certify.unlabelled=FILE"),
        (["run", NEW], "does not read certify.unlabelled"),
        (["run", "certify.predictor=meen", NEW], "is not mean, vote"),
        (["run", "certify.predictor=model", NEW], "is none of mean"),
        (["run", "certify.predictor=mean", NEW, "certify.voters=3"], "does not read certify.voters"),
        (["run", "certify.predictor=mean", NEW, "certify.per_class=true"], "plain error rate"),
        (["run", "certify.predictor=mean", NEW, "certify.noise=0.1"], "clean inputs"),
        (["run", "certify.predictor=mean", "certify.unlabelled=gone.npy"], "no such file"),
        (["run", "certify.predictor=erm", NEW, "certify.bound=catoni"], "does not read certify.bound"),
        (["erm", "certify.predictor=run", NEW], "has no bound"),
    ],
)
def test_a_setting_that_cannot_be_obeyed_is_refused(pbb, runs, arguments, words):
    assert_refused(pbb("certify", *arguments), words)


def test_the_default_export_follows_from_the_settings(pbb, train, data):
    def exported(*overrides):
        return json.loads(succeed(pbb, "export", train(*data, *overrides)["folder"], "--json").out)[
            "predictor"
        ]

    assert [exported(), exported("prior=random"), exported("prior.epochs=0")] == ["prior", "draw", "draw"]


def cases(count, seed, **columns):
    x, y = noisy(count, seed)
    return pd.DataFrame(x, columns=list("abcdef")).assign(**columns, label=y)


def trained_on(train, name, frame, *overrides):
    table = save_table(Path(name).absolute(), frame)
    return train(*table, "dataset.target=label", *overrides)["folder"]


LINEAR = ("method=auto", "method.learners=[linear]")


@pytest.mark.parametrize(
    ("column", "group", "words"),
    [
        ("ward", ["dataset.group=ward"], "300 of the 300 values of column ward"),
        ("patient", [], "300 of the 300 values of column patient"),
        ("other", ["dataset.group=ward"], "does not say which groups it holds"),
    ],
)
def test_new_rows_of_people_that_an_ordinary_run_knows_are_refused(pbb, train, column, group, words):
    people, named = np.arange(300), "ward" if group else column
    certified = trained_on(train, "a.csv", cases(300, 0, **{named: 1000 + people}), *LINEAR, *group)
    ordinary = trained_on(
        train,
        "b.csv",
        cases(300, 1, **{column: people}),
        "method=erm",
        f"dataset.drop=[{column}]",
        "dataset.independent=true",
    )
    cases(300, 2, **{named: people}).to_csv("new.csv", index=False)
    assert_refused(
        pbb("certify", certified, f"certify.predictor={ordinary}", "certify.unlabelled=new.csv"), words
    )


def test_a_series_in_the_order_of_a_unix_time_is_refused(pbb, train):
    times = 1_700_000_001 + 61 * np.random.default_rng(0).permutation(600)
    certified = trained_on(train, "a.csv", cases(600, 0, time=times), "dataset.numeric=[time]")
    new = cases(600, 1, time=times).sort_values("time")
    new[list("abcdef")] = new[list("abcdef")].ewm(halflife=20).mean()
    new.sort_index().to_csv("new.csv", index=False)
    outcome = pbb("certify", certified, "certify.predictor=mean", "certify.unlabelled=new.csv")
    assert_refused(outcome, "in the order of column time, neighbouring examples are alike")


def test_inputs_that_may_be_of_a_class_that_was_left_out_are_refused(pbb, train, data):
    run = train(*data, "dataset.binary=[[0],[1]]")["folder"]
    np.save("new.npy", blobs(300, seed=2)[0])
    assert_refused(pbb("certify", run, "certify.predictor=mean", NEW), "may not be new, independent draws")
    x, y = blobs(300, seed=2)
    np.save("new.npy", x[y < 2])
    assert_refused(pbb("certify", run, "certify.predictor=mean", NEW), "leaves out some classes")
    assert certify(pbb, "certify.predictor=mean", "certify.unlabelled=test", run=run)["data"]["n_test"] < 100


def test_near_copies_of_the_training_texts_are_refused_and_new_texts_are_not(pbb, train):
    generator = np.random.default_rng(0)
    words = ["".join(generator.choice(list("abcdefghij"), 6)) for _ in range(2000)]
    texts = [" ".join(generator.choice(words, 12)) for _ in range(600)]
    certified = trained_on(train, "a.csv", cases(300, 0), *LINEAR)
    ordinary = trained_on(train, "b.csv", cases(300, 1, note=texts[:300]), "method=erm")
    arguments = (f"certify.predictor={ordinary}", "certify.unlabelled=new.csv")

    cases(300, 2, note=[f"Re: {text}" for text in texts[:300]]).to_csv("new.csv", index=False)
    assert_refused(pbb("certify", certified, *arguments), "near-copies of examples that the model")
    cases(300, 2, note=texts[300:]).to_csv("new.csv", index=False)
    certify(pbb, *arguments, run=certified)
    succeed(pbb, "table", certified, "new", "--best")
    assert_refused(pbb("table", train("dataset=synthetic")["folder"], "new", "--best"), "one task")


def test_a_reference_that_keeps_examples_is_not_exported(pbb, train, runs):
    kept = train(
        "dataset=arrays",
        f"dataset.path={Path('data.npz').absolute()}",
        "method=subsample",
        "method.hypotheses=20",
    )
    certify(pbb, "certify.predictor=erm", NEW, run=kept["folder"])
    assert_refused(pbb("export", "new"), "may keep examples")
    assert not Path("new/export").exists()


def test_a_search_is_not_guided_by_the_unlabelled_inputs(pbb, data):
    outcome = pbb("tune", *data, "prior.lr=0.1,0.01", "certify.predictor=mean", "certify.unlabelled=test")
    assert_refused(outcome, "does not take certify.predictor")


def test_models_behind_an_encoder_are_compared_exported_and_verified(pbb, train):
    pytest.importorskip("onnxscript")
    save_encoder("encoder")
    frame = tickets(700).set_axis(["text", "label"], axis=1)
    frame[400:].drop(columns="label").to_csv("new.csv", index=False)
    encoded = trained_on(train, "a.csv", frame[:400], f"dataset.encoder={Path('encoder').absolute()}")
    hashed = trained_on(train, "a.csv", frame[:400], *LINEAR)
    for certified, predictor, out in (
        (hashed, encoded, "one"),
        (encoded, hashed, "two"),
        (encoded, "vote", "three"),
    ):
        result = certify(
            pbb, f"certify.predictor={predictor}", "certify.unlabelled=new.csv", run=certified, out=out
        )
        assert result["certificate"]["zero_one"]["terms"][-1]["n"] == 300
        succeed(pbb, "export", out)
        succeed(pbb, "verify", f"{out}/export")


def test_copies_among_the_inputs_count_once_if_the_run_merges_copies(pbb, train):
    x, y = noisy(300)
    run = train(
        *save_arrays(Path("a.npz").absolute(), np.tile(x, (2, 1)), np.tile(y, 2)), "dataset.merge_copies=true"
    )
    np.save("new.npy", np.tile(noisy(200, seed=2)[0], (3, 1)))
    limit = certify(pbb, "certify.predictor=mean", NEW, run=run["folder"])["certificate"]["zero_one"]
    assert [term["n"] for term in limit["terms"]] == [150, 200]
