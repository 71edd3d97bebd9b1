import json
import re
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter
from support import (
    assert_fails,
    assert_refused,
    blobs,
    contents,
    customers,
    flat,
    read_result,
    rewrite_weights,
    save_arrays,
    save_table,
    scored_cases,
    succeed,
)

from pbb_cli import api
from pbb_cli.bounds.assembly import recompute
from pbb_cli.bounds.certificate import Certificate
from pbb_cli.store.tensors import read_state, write_state

KINDS = {
    "default": [],
    "laplace blocks": ["distribution=laplace", "prior=random", "prior.scale_grid=true"],
    "catoni on a slice": [
        "certify.bound=catoni",
        "prior.sigma=auto",
        "architecture.stochastic=[output]",
        "certify.per_class=true",
    ],
    "catoni on a grid": [
        "certify.bound=catoni",
        "prior=zero",
        "train.basis=principal",
        "certify.method=full",
        "certify.draws=50",
    ],
    "axes in every layer": ["prior=random"],
    "recursive": ["method=recursive", "method.stages=3"],
}


def edit(folder, change, *, consistently=False):
    """`consistently` recomputes all that follows from the change, as a careful forger would."""
    result = read_result(folder)
    entry = result["certificate"]["zero_one"]
    change(result, entry, entry["terms"][0])
    if consistently:
        parsed = TypeAdapter(Certificate).validate_python(entry)
        entry.update(asdict(recompute(parsed, delta=parsed.delta, delta_mc=parsed.delta_mc)))
    (folder / "result.json").write_text(json.dumps(result))


def alter_tensor(folder, name, *, rehash, by=1e-3):
    rewrite_weights(folder, lambda tensors: tensors[name][0].add_(by), rehash=rehash)


@pytest.mark.parametrize("kind", KINDS)
def test_an_honest_run_passes_in_full_and_is_left_as_it_was(pbb, train, data, kind):
    folder = train(*data, *KINDS[kind])["folder"]
    before = contents(folder)
    outcome = pbb("verify", folder, "--full")
    assert outcome.status == 0 and "the same prior" in outcome.out, outcome
    assert "independent draws" in outcome.out.partition("Not established")[2]
    assert before == contents(folder)


def test_a_moved_folder_and_a_later_certificate_pass(pbb, train, tmp_path):
    table = save_table(tmp_path / "a.csv", customers(300).assign(shop=lambda rows: rows.index // 3))
    folder = train(*table, "dataset.target=bought", "dataset.group=shop", "certify.enabled=false")["folder"]
    assert_refused(pbb("verify", folder), "no certificate")
    assert pbb("certify", folder, "certify.delta=0.01", "hydra.run.dir=again").status == 0
    shutil.move("again", "sent/run")
    Path("a.csv").rename("sent/a.csv")
    assert "--full trains it again" in pbb("verify", "sent/run").out
    Path("sent/a.csv").rename("b.csv")
    assert_refused(pbb("verify", "sent/run"), "no such file")
    assert pbb("verify", "sent/run", "dataset.path=b.csv").status == 0


@pytest.mark.parametrize("consistently", [False, True])
@pytest.mark.parametrize(
    ("change", "words"),
    [({"kl": 0.0}, "its KL is 0"), ({"n": 400}, "its n is 400"), ({"delta": 0.2}, "its δ is 0.2")],
)
def test_an_altered_part_is_named(pbb, train, data, change, words, consistently):
    folder = train(*data, "optimizer.lr=0.01")["folder"]
    edit(folder, lambda _, __, term: term.update(change), consistently=consistently)
    assert_fails(pbb("verify", folder), words)


@pytest.mark.parametrize(
    ("change", "consistently", "words"),
    [
        (lambda _, entry, __: entry.update(value=entry["value"] - 1e-6), False, "its parts give"),
        (lambda _, entry, __: entry.update(confidence=0.99), False, "its confidence"),
        (lambda _, entry, __: entry.update(predictor="mean"), False, "stochastic predictor"),
        (lambda _, entry, __: entry["parameters"].update(c=0.3), True, "its parameters"),
        (lambda _, __, term: term["monte_carlo"].update(delta=0.3), True, "its δ′"),
        (lambda result, *_: result["holdout"].update(errors=0), False, "counts 0 errors"),
        (lambda result, *_: result["holdout"].update(value=0.01), False, "holdout: its value"),
        (lambda result, *_: result["data"].update(n_bound=400), False, "data.n_bound"),
        (lambda result, *_: result["data"].update(classes=["2", "1", "0"]), False, "data.classes"),
        (lambda result, *_: result["config"]["certify"].update(delta=0.2), False, "launched with 0.025"),
        (lambda result, entry, _: result["certificate"].update({"zero_one/1": entry}), False, "no others"),
    ],
)
def test_an_altered_claim_is_named(pbb, train, data, change, consistently, words):
    folder = train(*data, "certify.bound=catoni")["folder"]
    edit(folder, change, consistently=consistently)
    assert_fails(pbb("verify", folder), words)


@pytest.mark.parametrize("family", ["gaussian", "laplace"])
def test_a_risk_understated_by_the_printed_tolerance_is_caught(pbb, train, data, family):
    folder = train(
        *data,
        f"distribution={family}",
        "prior.sigma=0.2",
        "certify.method=per_example",
        "certify.draws=40000",
    )["folder"]
    tolerance = float(
        re.search(r"tolerance: zero_one ([0-9.]+),", " ".join(pbb("verify", folder).out.split()))[1]
    )
    assert tolerance < 0.07
    edit(folder, lambda _, __, term: term.update(empirical=term["empirical"] - tolerance), consistently=True)
    assert_fails(pbb("verify", folder), "fresh draws show")


def test_altered_data_and_weights_are_caught(pbb, train, data, tmp_path):
    folder = train(*data)["folder"]
    alter_tensor(folder, "posterior.mean.output.bias", rehash=False)
    assert_fails(pbb("verify", folder), "weights file")
    alter_tensor(folder, "posterior.mean.output.bias", rehash=True)
    assert_fails(pbb("verify", folder), "its KL")
    x, y = blobs(400)
    x[7, 0] += 1e-3
    save_arrays(tmp_path / "blobs.npz", x, y, test=blobs(100, seed=1))
    assert_fails(pbb("verify", folder), "data does not have its recorded hash")


def test_only_full_catches_a_prior_that_was_moved_with_its_posterior(pbb, train, data):
    folder = train(*data, "train.epochs=0")["folder"]
    for role in ("prior", "posterior"):
        alter_tensor(folder, f"{role}.mean.dense1.bias", rehash=True, by=1e-6)
    assert pbb("verify", folder).status == 0
    assert_fails(pbb("verify", folder, "--full"), "another prior.mean.dense1.bias")


def test_a_folder_cannot_blind_the_check_by_asking_for_few_draws(pbb, train, data):
    folder = train(
        *data, "prior.sigma=0.3", "certify.draws=1", "certify.method=full", "dataset.test_limit=0"
    )["folder"]
    lie = {"empirical": 0.03, "monte_carlo": {"method": "per_example", "draws": 10**12, "delta": 0.01}}
    edit(folder, lambda _, __, term: term.update(lie), consistently=True)
    assert_fails(pbb("verify", folder), "fresh draws show")


def test_every_term_must_pay_for_its_estimate_and_every_assumption_must_stay(pbb, train, tmp_path):
    x, y = blobs(200)
    folder = train(
        *save_arrays(tmp_path / "a.npz", [*x, *x], [*y, *y]), *KINDS["recursive"], "dataset.independent=true"
    )["folder"]
    assert "repeat another" in flat(pbb("verify", folder, "--draws=500").out) and "repeat another" in flat(
        pbb("export", folder).out
    )

    def forge(result, entry, first):
        result["assumptions"], first["monte_carlo"]["delta"] = result["assumptions"][:-1], 0.01
        for term in entry["terms"][1:]:
            term["monte_carlo"] = None

    edit(folder, forge, consistently=True)
    for words in ("has δ′ = 0", "list of assumptions and warnings is not"):
        assert_fails(pbb("verify", folder, "--draws=500"), words)


@pytest.mark.parametrize("forgery", ["stage", "seed"])
def test_an_export_cannot_be_given_another_prior_or_another_draw(pbb, train, data, forgery):
    folder = train(*data)["folder"]
    state = read_state(folder / "weights.safetensors", remedy="")
    if forgery == "stage":
        state.tensors.update(
            {name.replace("posterior", "stage1"): value.clone() for name, value in state.tensors.items()}
        )
    state.values["seed"] += forgery == "seed"
    write_state(folder / "weights.safetensors", state)
    alter_tensor(folder, "prior.mean.output.bias", rehash=True, by=0)
    assert_refused(pbb("export", folder), "another seed" if forgery == "seed" else "another method")


@pytest.mark.parametrize("which", ["draw", "prior"])
def test_an_export_in_the_folder_is_checked_too(pbb, train, data, which):
    folder = train(*data)["folder"]
    assert pbb("export", folder, f"--predictor={which}").status == 0
    assert "exported safetensors" in pbb("verify", folder, "--draws=500").out
    manifest = json.loads((path := folder / "export" / "export.json").read_text())
    manifest["certificate"]["value"] -= 0.01
    manifest["metrics"]["zero_one"] = manifest["certificate"]
    path.write_text(json.dumps(manifest))
    assert_fails(pbb("verify", folder, "--draws=500"), "its parts give")


def test_an_assessment_has_no_weights_and_is_certified_again_only_on_its_own_table(pbb):
    scored_cases(300).to_csv("t.csv", index=False)
    succeed(pbb, "assess", "t.csv", "--label=y", "--prediction=guess", "--out=run")
    result = read_result(Path("run"))
    assert (
        not list(Path("run").glob("*.safetensors")) and result["weights_sha256"] == result["data"]["sha256"]
    )
    succeed(pbb, "certify", "run", "certify.delta=0.01", "hydra.run.dir=again")
    assert "checks out" in succeed(pbb, "verify", "again").out
    scored_cases(300, seed=1).to_csv("t.csv", index=False)
    assert_refused(pbb("certify", "run"), "not the table that")
    assert_fails(pbb("verify", "run"), "recorded hash")


@pytest.mark.parametrize(
    ("remove", "words"),
    [
        (lambda result: result["data"]["left_out"].clear(), "data.left_out"),
        (lambda result: result["uncapped"].clear(), "uncapped mean"),
    ],
)
def test_a_figure_that_older_results_lack_may_not_be_missing_from_a_new_one(pbb, remove, words):
    truths = np.random.default_rng(0).normal(size=200)
    table = {"y": np.r_[np.nan, truths[1:]], "guess": np.random.default_rng(1).normal(truths)}
    pd.DataFrame(table).to_csv("t.csv", index=False)
    succeed(pbb, "assess", "t.csv", "--label=y", "--prediction=guess", "--cap=1", "--out=run")
    remove(result := read_result(Path("run")))
    Path("run/result.json").write_text(json.dumps(result))
    assert_fails(pbb("verify", "run"), words)


def test_a_runs_verdict_has_its_own_uncapped_mean_and_not_that_of_its_export(train):
    table = save_table("t.csv", customers(400).drop(columns=["name", "bought"]))
    settings = ["dataset.target=income", "dataset.regression=true", "prior.sigma=0.3", "train.epochs=0"]
    run = api.load(train(*table, *settings)["folder"])
    own, of_export = (each.uncapped["absolute_error"] for each in (run.result, run.export(predictor="prior")))
    verdict = run.verify(draws=100)
    found = verdict.uncapped["absolute_error"]
    assert verdict.passed and abs(found - own) < abs(found - of_export)
