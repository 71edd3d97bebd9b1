"""`pbb tune`: its trials stay where they may, the final run stays valid, and a search can be resumed."""

import json
import math
import shlex
import statistics
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import TINY, assert_refused, blobs, flat, read_result, save_arrays, save_table, succeed

from pbb_cli import pipeline
from pbb_cli.bounds.pac_bayes import kl_bound
from pbb_cli.cli import tune as tune_command
from pbb_cli.config.compose import plan
from pbb_cli.config.space import Interval, read_space
from pbb_cli.loading import load_split
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU
from pbb_cli.runtime.seeds import shuffled_rows
from pbb_cli.settings.validate import in_effect, validate
from pbb_cli.store.tuning_folder import Trial
from pbb_cli.tuning import search
from pbb_cli.tuning.search import next_point

RATE = "prior.lr=tag(log,interval(1e-4,1e-1))"
DATA_FREE = ["prior=random", "optimizer=adam", "dataset.classes=[0,1,2]", "dataset.mean=0", "dataset.std=1"]


def without(searched):
    keys = {argument.partition("=")[0] for argument in searched}
    return [argument for argument in TINY if argument.partition("=")[0] not in keys]


def read_record(folder):
    record = json.loads(Path(folder, "tuning.json").read_text())
    for each in record["trials"]:
        del each["seconds"]
    return record


@pytest.fixture
def tune(pbb):
    def run(*arguments, folder="tuned"):
        return pbb("tune", *without(arguments), *arguments, f"hydra.run.dir={folder}")

    return run


@pytest.fixture
def stop_after(monkeypatch):
    """Interrupts the next search, once, when it has this many trials."""

    def arrange(count):
        real = search.next_point

        def next_point(axes, trials, *rest):
            if len(trials) == count:
                monkeypatch.setattr(search, "next_point", real)
                raise KeyboardInterrupt
            return real(axes, trials, *rest)

        monkeypatch.setattr(search, "next_point", next_point)

    return arrange


def test_v2_the_search_is_the_same_whatever_the_bound_set_holds_and_wherever_it_is_stopped(
    pbb, tune, stop_after
):
    x, y = blobs(400)
    space = [RATE, "prior.dropout=choice(0,0.05,0.5)", "prior.epochs=10", "tune.trials=8"]
    assert tune(*save_arrays("a.npz", x, y, test=blobs(50, seed=1)), *space, folder="a").status == 0
    bound_rows = shuffled_rows(400, 0, "split")[200:]
    x[bound_rows], y[bound_rows] = -x[bound_rows], (y[bound_rows] + 1) % 3
    stop_after(7)
    stopped = tune(*save_arrays("b.npz", x, y, test=blobs(50, seed=2)), *space, folder="b")
    assert stopped.status == 130 and not Path("b/config.json").exists()
    resumed = succeed(pbb, *shlex.split(stopped.err.partition("To continue: pbb ")[2]))
    assert "[8/8]" in resumed.err and "[7/8]" not in resumed.err

    first, second = read_record("a"), read_record("b")
    assert first["trials"] == second["trials"]
    assert first["command"].replace("a.npz", "b.npz") == second["command"]
    assert read_result(Path("a"))["holdout"]["errors"] != read_result(Path("b"))["holdout"]["errors"]

    trials = first["trials"]
    assert trials[0]["settings"] == {
        "prior.lr": "0.0015",
        "prior.dropout": "0.05",
    }  # the defaults
    for number, each in enumerate(trials):
        earlier = sorted(other["short_score"] for other in trials[:number])
        is_poor = number > 0 and each["short_score"] > earlier[number // 4]
        assert (each["outcome"], each["score"] is None) == ("dropped" if is_poor else "finished", is_poor)
    assert {each["outcome"] for each in trials} == {"dropped", "finished"}
    best = min((each for each in trials if each["score"]), key=lambda each: each["score"])
    assert read_result(Path("a"))["config"]["prior"]["lr"] == float(best["settings"]["prior.lr"])


def test_the_printed_command_repeats_the_final_run_and_guards_what_was_tuned_on(pbb, tune, data):
    outcome = tune(*data, "prior.fraction=0.6,0.3", "architecture.widths=[8,8]")
    assert "[2/2]" in outcome.err and "see 120 examples" in outcome.err
    result = read_result(Path("tuned"))
    assert result["config"]["dataset"]["set_aside"] == 120
    _, *command = shlex.split(outcome.out.splitlines()[-1])
    succeed(pbb, *command, "hydra.run.dir=again")
    assert read_result(Path("again"))["certificate"] == result["certificate"]
    assert_refused(pbb(*command, "prior.fraction=0.2"), "into the bound set", "Raise it to 0.3")
    unlearnt = [*(each for each in command if not each.startswith("prior.fraction")), "prior=random"]
    assert_refused(pbb(*unlearnt, "dataset.limit=125"), "leaves too few")
    for change in ("dataset.split_seed=1", "dataset.binary=[[0],[1]]", "dataset.set_aside=100"):
        assert_refused(pbb(*command, "prior.fraction=0.6", change), "not those that tuning saw")
    unchecked = succeed(pbb, *unlearnt, "dataset.set_aside_hash=null", "optimizer=adam")
    assert "The 120 examples that are set aside" in flat(unchecked.out) and "n = 280" in unchecked.out
    assert_refused(tune(*data, "prior.fraction=0.6,0.4"), "not empty")
    assert not Path("tuned/.trials").exists()


def test_v9_a_search_on_all_the_data_pays_for_every_prior_that_it_could_have_tried(
    pbb, tune, data, monkeypatch
):
    seeds, real = [], pipeline.certify

    def certify(claims, config, *, seed, monitor):
        seeds.append(seed)
        return real(claims, config, seed=seed, monitor=monitor)

    monkeypatch.setattr(pipeline, "certify", certify)
    space = ["prior.sigma=0.1,0.2,0.3", "architecture.widths=[4],[8]", "optimizer.lr=interval(0.001,0.1)"]
    outcome = tune(*data, *DATA_FREE, *space, "objective=quad,kl", "tune.trials=2")
    assert "among 6 data-free priors" in outcome.err
    result = read_result(Path("tuned"))
    certificate = result["certificate"]["zero_one"]
    (term,) = certificate["terms"]
    assert term["n"] == 400 and certificate["confidence"] == 0.965 and "one of 6" in result["assumptions"][1]
    assert certificate["value"] == pytest.approx(
        kl_bound(empirical_risk=term["empirical_upper"], kl_divergence=term["kl"], n=400, delta=0.025 / 6)
    )
    assert len(seeds) == 3 and seeds[2] not in seeds[:2]  # V7

    succeed(pbb, "export", "tuned")
    export = json.loads(Path("tuned/export/export.json").read_text())
    assert export["certificate"]["terms"][0]["log_union"] == pytest.approx(math.log(6))
    assert_refused(pbb("certify", "tuned", "prior.choices=1"), "cannot be set here")


@pytest.mark.parametrize(
    ("space", "n", "choices"),
    [
        (["optimizer.lr=interval(0.001,0.1)"], 400, 1),
        (["optimizer.lr=interval(0.001,0.1)", "tune.share=0.25"], 300, 1),
        (["prior.sigma=interval(0.01,0.1)"], 320, 1),
        (["optimizer.lr=0.01,0.1", "prior.sigma=${optimizer.lr}"], 400, 2),
        (["certify.bound=kl,catoni", "prior.choices=3"], 400, 6),
        (["optimizer.lr=0.01,0.1", "method=recursive", "method.stages=2"], 320, 1),
    ],
)
def test_v9_a_data_free_prior_is_paid_for_or_its_examples_are_left_out_of_n(tune, data, space, n, choices):
    assert tune(*data, *DATA_FREE, *space, "tune.trials=1").status == 0
    result = read_result(Path("tuned"))
    assert (result["data"]["n_bound"], result["config"]["prior"]["choices"]) == (n, choices)


def test_v2_a_search_does_not_go_on_with_other_data_or_other_config_files(
    pbb, tune, data, stop_after, monkeypatch
):
    preset = Path("mine/experiment/search.yaml")
    preset.parent.mkdir(parents=True)
    preset.write_text("# @package _global_\nseed: 1\nhydra: {sweeper: {params: {prior.dropout: '0,0.1'}}}")
    arguments = [*data, "experiment=search", "--config-dir=mine"]
    stop_after(1)
    assert tune(*arguments).status == 130
    original, path = preset.read_text(), Path("blobs.npz").rename("moved.npz")
    x, y = blobs(400)
    x[shuffled_rows(400, 0, "split")[-1]] += 1
    save_arrays("blobs.npz", x, y)
    assert_refused(tune(*arguments), "data has changed")
    preset.write_text(original.replace("seed: 1", "seed: 2"))
    assert_refused(pbb("resume", "tuned", f"dataset.path={path}"), "give seed another value")
    preset.write_text(original.replace("0,0.1", "0,0.2"))
    assert_refused(pbb("resume", "tuned", f"dataset.path={path}"), "searched values")
    preset.write_text(original)

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.chdir("mine")
    monkeypatch.setattr(tune_command, "complete_and_print", interrupt)
    assert pbb("resume", "../tuned", "dataset.path=../moved.npz").status == 130
    assert_refused(pbb("resume", "../tuned", "dataset.path=../blobs.npz"), "data has changed")
    assert "The winning settings" in succeed(pbb, "resume", "../tuned").out
    assert len(read_record("../tuned")["trials"]) == 2


def test_v9_a_resumed_search_cannot_shorten_the_list_of_priors_that_it_pays_for(pbb, tune, data, stop_after):
    preset = Path("mine/experiment/search.yaml")
    preset.parent.mkdir(parents=True)
    text = "# @package _global_\nhydra: {sweeper: {params: {prior.sigma: '%s'}}}"
    preset.write_text(text % "0.3,0.1,0.2")
    stop_after(1)
    assert tune(*data, *DATA_FREE, "experiment=search", "-cd=mine", "objective=quad,kl").status == 130
    for values in ("0.3", "interval(0.3,0.5)"):
        preset.write_text(text % values)
        assert_refused(pbb("resume", "tuned"), "searched values")


@pytest.mark.parametrize("kind", ["table", "arrays"])
def test_v2_the_hash_names_the_rows_that_are_set_aside_and_no_others(kind):
    def hash_of(x, *overrides):
        labels = np.arange(200) // 100
        if kind == "arrays":
            data = save_arrays("data.npz", x, labels)
        else:
            data = save_table("data.csv", pd.DataFrame(x, columns=list("abcdef")).assign(y=labels))
        config = plan([*data, "dataset.set_aside=60", *overrides]).jobs[0].config
        return load_split(config, CPU, Progress()).set_aside_hash

    x = blobs(200)[0]
    original = hash_of(x)
    assert hash_of(np.concatenate([x[:100][::-1], x[100:]])) != original  # sorted anew within a class
    x[shuffled_rows(200, 0, "split")[60:]] += 1
    assert hash_of(x, "prior.fraction=0.8") == original


def test_a_finished_search_says_nothing_of_data_that_has_changed(pbb, tune, data):
    search = [*data, "prior.lr=0.01,0.03", "tune.trials=1"]
    assert tune(*search).status == 0
    succeed(pbb, "export", "tuned")
    x, y = blobs(400)
    for inputs, labels in ((x, (y + 1) % 3), (x[:300], y[:300]), (x[:203], y[:203])):
        save_arrays("blobs.npz", inputs, labels)
        assert_refused(tune(*search), "not empty")
        for folder in ("tuned", "tuned/export"):
            verdict = pbb("verify", folder, "--json")
            assert verdict.status == 1 and "it was altered" in json.loads(verdict.out)["failures"][0]


def test_v10_a_search_does_not_vouch_for_what_was_set_aside_before_it(tune, data):
    outcome = tune(*data, "dataset.set_aside=100", "prior.lr=0.01,0.03", "tune.trials=1")
    assert "The 200 examples that are set aside are those that tuning saw" in flat(outcome.out)
    assert "set_aside_hash" not in read_record("tuned")["command"]


def test_a_stored_search_runs_no_code(pbb, tune, data, stop_after):
    Path("mine.py").write_text("open('ran', 'w').close()\ndef f(risk, kl, n, delta): return risk")
    stop_after(0)
    assert "--allow-code" in tune(*data, "objective.target=null,mine.py:f").err
    assert_refused(pbb("resume", "tuned"), "--allow-code")
    assert_refused(pbb("resume", "tuned", "--allow-code", "dataset.path=typo.npz"), "typo.npz")
    record = read_record("tuned")  # which the mistake has left in place
    Path("configs/experiment").mkdir(parents=True)
    Path("configs/experiment/x.yaml").write_text(
        "# @package _global_\nhydra: {sweeper: {params: {hydra.searchpath: '[pkg://mine]'}}}"
    )
    settings = {"objective.target": "null", "hydra.searchpath": "[pkg://mine]"}
    for change, words in (
        ({"arguments": [*record["arguments"], "hydra.searchpath=[pkg://mine]"]}, "Hydra's own"),
        ({"arguments": [*record["arguments"], "experiment=x"], "config_dir": "configs"}, "Hydra's own"),
        ({"trials": [{"settings": settings, "outcome": "finished", "score": 0}]}, "outside its ranges"),
    ):
        Path("tuned/tuning.json").write_text(json.dumps(record | change))
        assert_refused(pbb("resume", "tuned", "--allow-code"), words)
    assert not Path("ran").exists()


def test_a_failed_trial_is_passed_over_and_a_search_of_failures_leaves_nothing(tune, data):
    outcome = tune(*data, "optimizer.lr=1e20,0.001", "--json")
    assert json.loads(outcome.out)["passed"] and "optimizer.lr=0.001 dataset.set_aside=200" in outcome.err
    assert sorted(each["outcome"] for each in read_record("tuned")["trials"]) == ["failed", "finished"]
    refused = tune(*data, "optimizer.lr=1e20,1e21", folder="none")
    assert_refused(refused, "Every trial failed", "lower optimizer.lr", status=1)
    assert not Path("none").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "nothing to search"),
        (["seed=0,1"], "Cannot search seed"),
        (["dataset.split_seed=range(3)"], "Cannot search dataset.split_seed"),
        (["certify.delta=interval(0.01,0.5)"], "Cannot search certify.delta"),
        (
            ["prior.dropout=0,0.1", "dataset.split_seed=${prior.epochs}", "prior.epochs=1,2"],
            "changes dataset",
        ),
        (["prior.dropout=interval(0,1)"], "less than 1"),
        (["prior.lr=tag(log,interval(0,1))"], "above 0"),
        (["prior.lr=0.1,0.2", "prior.lr=0.3"], "given twice"),
        (["prior.lr=0.1,0.2", "prior=random"], "prior=random does not read prior.lr"),
        (["optimizer.lr=0.1,0.2", "method=erm"], "has a bound"),
        (["prior.lr=0.1,0.2", "tune.trails=3"], "Did you mean tune.trials"),
        (["prior.lr=0.1,0.2", "tune.trials=0"], "tune.trials=0 is not allowed"),
        (["objective=glob(*)"], "with a,b,c or range(a,b)"),
        (["prior.epochs=range(1,5,0)"], "with a,b,c or range(a,b)"),
        (["prior.lr=0.1,0.2", "tune.share=0.01"], "a larger tune.share"),
        (["prior.lr=0.1,0.2", "tune.share=0.6"], "more than the prior set"),
        (["prior.lr=0.1,0.2", "hydra/launcher=joblib"], "Remove hydra/launcher=joblib"),
    ],
)
def test_a_search_that_cannot_work_is_refused_and_leaves_nothing(pbb, arguments, words):
    assert_refused(pbb("tune", "dataset=digits", *arguments, "hydra.run.dir=tuned"), words)
    assert not Path("tuned").exists()


def test_only_a_data_free_prior_can_pay_for_choices(pbb):
    for others in (["prior=learnt"], ["prior=random", "method=recursive"]):
        assert_refused(
            pbb("train", "dataset=digits", "prior.choices=2", *others), "has a union bound for prior.choices"
        )


def test_without_optuna_the_install_command_is_given(pbb, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert_refused(pbb("tune", "prior.lr=0.1,0.2"), "pip install '.[tune]'")


def test_whole_numbers_stay_whole_and_no_point_is_tried_twice():
    space = read_space(["prior.epochs=interval(2,4)", "prior.dropout=range(0,0.3,0.1)"], Path.cwd(), None)
    trials = []
    for _ in range(space.size):
        point = next_point(space.axes, trials, {}, seed=0)
        trials.append(Trial(settings=point, outcome="finished", score=0.5))
    tried = sorted((each.settings["prior.epochs"], float(each.settings["prior.dropout"])) for each in trials)
    assert tried == [(epochs, rate) for epochs in "234" for rate in (0, 0.1, 0.2)]


def test_the_scores_guide_the_search():
    """Several seeds are pooled, since each version of Optuna makes other draws."""
    axes, late_scores = [Interval("rate", 1e-6, 1, is_log=True, is_whole=False)], []
    for seed in range(6):
        trials = []
        for _ in range(30):
            point = next_point(axes, trials, {}, seed=seed)
            distance = abs(math.log10(float(point["rate"])) + 2)
            trials.append(Trial(settings=point, outcome="finished", score=distance))
        late_scores += [each.score for each in trials[15:]]
    assert statistics.median(late_scores) < 1.1  # at random it is 1.5


@pytest.mark.parametrize(
    "arguments",
    [
        ["prior={choices:1000}", "prior=random"],
        ["prior=random", "prior={sigma:0.1}"],
        ["prior=random", "certify={delta:0.001}", "certify={bound:kl}"],
        ["prior=random", "dataset={set_aside:100}", "dataset={split_seed:1}"],
    ],
)
def test_v15_the_final_run_obeys_every_argument_that_shares_a_section(tune, data, arguments):
    outcome = tune(*data, *arguments, "optimizer.lr=0.01,0.1")
    assert outcome.status == 0, outcome.err
    found = read_result(Path("tuned"))["config"]
    given = [*TINY, *data, *arguments, f"optimizer.lr={found['optimizer']['lr']}"]
    assert in_effect(validate(found)) == in_effect(plan(given).jobs[0].config)


def test_v9_a_prior_that_only_two_options_together_change_is_paid_for(tune, data):
    fixed = [each for each in DATA_FREE if each != "optimizer=adam"]
    space = ["architecture=linear,fcn", "optimizer=damped,sgd", "prior.sigma=0.03", "prior.scale_grid=false"]
    outcome = tune(*data, *fixed, *space, "tune.trials=4")
    assert "among 3 data-free priors" in outcome.err and "does not cover" not in outcome.err
