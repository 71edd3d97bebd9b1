"""`pbb assess`, against limits that are worked out here from SciPy's beta distribution."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import LinearSVC
from support import assert_fails, assert_refused, flat, read_result, scored_cases, succeed

from pbb_cli import api

SCORES = ("--label", "y", "--score", "score")
PREDICTIONS = ("--label", "y", "--prediction", "guess")


def upper(is_wrong, delta):
    errors, n = int(np.sum(is_wrong)), len(is_wrong)
    return stats.beta.isf(delta, errors + 1, n - errors)


@pytest.fixture
def assess(pbb):
    def run(frame, *arguments, status=0, out="run"):
        frame.to_csv(f"{out}.csv", index=False)
        outcome = pbb("assess", f"{out}.csv", *arguments, "--json", "--out", out)
        assert outcome.status == status, outcome.err
        return json.loads(outcome.out)

    return run


def test_listed_metrics_get_exact_limits_with_equal_shares_of_delta(assess, pbb):
    frame, share = scored_cases(600), 0.1 / 4
    metrics = ("--metrics", "error,recall,specificity,precision")
    found = assess(frame, *SCORES, *metrics, "--threshold", "0.4", "--confidence", "0.9")
    is_called, is_positive = frame.score >= 0.4, frame.y == "yes"
    assert found["claims"] == {
        "error": {"at_most": pytest.approx(upper(is_called != is_positive, share))},
        "recall": {"at_least": pytest.approx(1 - upper(~is_called[is_positive], share))},
        "specificity": {"at_least": pytest.approx(1 - upper(is_called[~is_positive], share))},
        "precision": {"at_least": pytest.approx(1 - upper(~is_positive[is_called], share))},
    }
    assert (found["confidence"], found["passed"], found["folder"]) == (0.9, True, str(Path("run").absolute()))
    assert any("never saw these rows" in text for text in found["assumptions"]) and not found["warnings"]
    recall = (
        f"finds at least {np.floor(found['claims']['recall']['at_least'] * 1e4) / 100:.2f}% of the positives"
    )
    assert recall in flat(succeed(pbb, "verify", "run").out) and recall in flat(
        Path("run/table.txt").read_text()
    )


def test_an_assessment_imports_no_torch_and_numpy_warns_of_nothing(pbb):
    frame = scored_cases(600).assign(site=["a", "b"] * 300, visit=np.arange(600) // 2)
    frame = frame.assign(guess=np.where(frame.score > 0.5, "yes", "no"), amount=frame.score.round(1))
    frame.assign(estimate=frame.score.mask(frame.index < 3)).to_csv("all.csv", index=False)
    flags = [
        [*PREDICTIONS, "--costs=[[0,1],[5,0]]", "--group=visit"],
        [*SCORES, "--threshold=auto", "--require=recall>=0.5"],
        [*SCORES, "--threshold=auto", "--require=precision>=0.3", "--abstain=0.55", "--by=site"],
        ["--label=amount", "--prediction=estimate", "--cap=1", "--metrics=squared_error,within"],
    ]
    commands = [
        ["assess", "all.csv", "dataset.independent=true", *each, f"--out={out}"]
        for out, each in enumerate(flags)
    ]
    script = (
        "import sys; from pbb_cli.cli.main import main\n"
        f"assert not any(map(main, {[*commands, ['certify', '0', 'certify.delta=0.01']]}))\n"
        "assert 'torch' not in sys.modules"
    )
    run = subprocess.run([sys.executable, "-Werror::RuntimeWarning", "-c", script], capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    assert_refused(pbb("assess", "all.csv", *PREDICTIONS, "device=cuda"), "uses no GPU")


def test_copies_show_in_a_frame_of_mixed_types_and_dates_keep_their_type():
    generator = np.random.default_rng(0)
    cases = pd.DataFrame(generator.normal(size=(100, 3))).assign(
        town=generator.choice(["a", "b", None], 100), tags=[[row % 3] for row in range(100)]
    )
    y, days = generator.integers(2, size=100), np.datetime64("2024-01-01") + np.arange(100)
    run = api.assess(y, model=lambda x: (x[0] > 0).astype(int), x=cases, dates=days)
    assert (run.result.data.period.first, run.result.data.period.last) == ("2024-01-01", "2024-04-09")
    assert pd.read_parquet(run.folder / "predictions.parquet").date.dtype.kind == "M"
    with pytest.raises(api.SignError, match="has only 100 values in 300 rows"):
        api.assess(np.tile(y, 3), model=lambda x: (x[0] > 0).astype(int), x=pd.concat([cases] * 3))


def test_a_score_that_equals_the_threshold_is_positive(assess):
    frame = pd.DataFrame({"y": [0, 1] * 10, "score": [0.1, 0.3] * 10})
    assert assess(frame, *SCORES, "--threshold", "0.3")["measured"] == {"error": 0}


def test_predictions_match_labels_by_meaning_and_an_empty_one_is_wrong(assess):
    frame = pd.DataFrame(
        {"y": ["Cat", "Dog", "1.0"] * 10, "guess": ["cat", "DOG", "1"] * 9 + [None, "Emu", "1"]}
    )
    found = assess(frame, *PREDICTIONS)
    assert found["measured"]["error"] == pytest.approx(2 / 30)
    assert found["warnings"][0].startswith("1 rows have no prediction")


def test_coverage_comes_with_the_error_among_the_answers(assess):
    frame = scored_cases(500)
    is_answered = np.maximum(frame.score, 1 - frame.score) >= 0.8
    due = {
        "coverage": {"at_least": pytest.approx(1 - upper(~is_answered, 0.0175))},
        "error": {
            "at_most": pytest.approx(upper((frame.guess != frame.y)[is_answered], 0.0175)),
            "among": "answers",
        },
    }
    assert assess(frame, *SCORES, "--abstain", "0.8")["claims"] == due
    blanked = frame.assign(guess=frame.guess.where(is_answered))
    assert assess(blanked, *PREDICTIONS, "--metrics", "coverage", out="blank")["claims"] == due


@pytest.mark.parametrize("word", ["None", "unsure", "-1"])
def test_a_word_for_no_answer_cannot_raise_the_coverage(assess, pbb, word):
    frame = pd.DataFrame({"y": ["0", "1"] * 50, "guess": ["0", "1"] * 45 + [word] * 10})
    frame.to_csv("words.csv", index=False)
    metrics = ("--metrics", "error,coverage")
    outcome = pbb("assess", "words.csv", *PREDICTIONS, *metrics)
    assert_refused(outcome, f"10 rows have the prediction {word!r}")
    as_a_class = assess(frame, *PREDICTIONS, *metrics, f"dataset.classes=['0','1','{word}']")
    assert as_a_class["measured"] == pytest.approx({"error": 0.1, "coverage": 1})
    unlisted = assess(frame, *PREDICTIONS, *metrics, "dataset.classes=[0,1]", out="unlisted")
    assert unlisted["measured"]["coverage"] == pytest.approx(0.9)


def test_a_cost_follows_its_matrix_and_abstaining_has_its_own_column(assess):
    frame = pd.DataFrame({"y": list("aabb") * 50, "guess": ["a", "b", "a", None] * 50})
    found = assess(frame, *PREDICTIONS, "--costs", "[[0,1,3],[8,0,2]]")
    assert (
        found["measured"]["cost"] == pytest.approx(11 / 4)
        and 11 / 4 < found["claims"]["cost"]["at_most"] < 3.6
    )
    worst = assess(frame, *PREDICTIONS, "--costs", "[[0,1],[8,0]]", out="square")
    assert worst["measured"]["cost"] == pytest.approx(17 / 4)


def test_regression_is_capped_and_in_the_targets_units(assess):
    frame = pd.DataFrame({"y": [-1.0, 10.5, 3.0, 7.25] * 100, "guess": [-1.0, 8.5, 103.0, None] * 100})
    metrics = ("--metrics", "absolute_error,squared_error")
    found = assess(frame, *PREDICTIONS, *metrics, "--cap", "5", "--tolerance", "2")
    assert found["measured"] == pytest.approx({"absolute_error": 3, "squared_error": 13.5, "within": 0.5})
    assert 3 < found["claims"]["absolute_error"]["at_most"] < 3.5
    assert found["claims"]["within"]["at_least"] == pytest.approx(1 - upper([0, 1] * 200, 0.035 / 3))


def test_v4_copies_in_a_group_count_once(assess):
    frame = scored_cases(200).assign(patient_id=range(200))
    copies = frame.loc[frame.index.repeat(5)]
    found = assess(copies, *SCORES, "--group", "patient_id")
    assert (
        found["claims"]["error"]["at_most"] >= upper(frame.guess != frame.y, 0.035) and not found["warnings"]
    )
    assert read_result(Path("run"))["certificate"]["zero_one"]["terms"][0]["n"] == 200


def test_subgroups_share_half_of_delta_and_their_names_stay_text(assess, pbb):
    frame = scored_cases(600).assign(site=["<b>/x@y", "=1+1", None] * 200)
    found, is_wrong = assess(frame, *SCORES, "--by", "site"), frame.guess != frame.y
    assert found["claims"]["error"]["at_most"] == pytest.approx(upper(is_wrong, 0.035 / 2))
    assert {name: claims["error"]["at_most"] for name, claims in found["subgroups"].items()} == pytest.approx(
        {name: upper(is_wrong[start::3], 0.035 / 6) for start, name in enumerate(["<b>/x@y", "=1+1", ""])}
    )
    succeed(pbb, "report", "run")
    page = Path("report.html").read_text()
    assert "&lt;b&gt;/x@y" in page and "<b>/x" not in page and found["sha256"] in page
    succeed(pbb, "verify", "run")


def test_spellings_of_one_subgroup_are_one(assess):
    frame = scored_cases(40).assign(city=["Köln", "KÖLN", "Köln", "Oslo"] * 10)
    assert assess(frame, *SCORES, "--by", "city")["subgroups"].keys() == {"Köln", "Oslo"}


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_threshold_for_recall_is_the_highest_that_passes_on_any_scale(assess, scale):
    frame = scored_cases(800)
    frame = frame.assign(score=scale * (frame.score - 0.3))
    found = assess(frame, *SCORES, "--threshold", "auto", "--require", "recall>=90%")
    positives = np.sort(frame.score[frame.y == "yes"])
    misses = max(k for k in range(50) if stats.binom.cdf(k, len(positives), 0.1) <= 0.035)
    assert (positives < found["threshold"]).sum() == misses
    assert found["threshold"] == pytest.approx(positives[misses], rel=1e-3)
    assert found["claims"] == {"recall": {"at_least": 0.9}}  # and not the luckier limit at that threshold


def test_v9_a_metric_that_is_not_required_pays_for_every_threshold(assess):
    frame = scored_cases(800)
    found = assess(
        frame, *SCORES, "--threshold", "auto", "--require", "precision>=0.75", "--metrics", "recall"
    )
    misses = frame.score[frame.y == "yes"] < found["threshold"]
    assert found["claims"] == {
        "recall": {"at_least": pytest.approx(1 - upper(misses, 0.035 / 2 / 135))},
        "precision": {"at_least": 0.75},
    }
    called = frame.y[frame.score >= found["threshold"]]
    assert upper(called == "no", 0.035 / 2) <= 0.25


@pytest.mark.parametrize("seed", range(3))
def test_a_threshold_for_precision_is_the_lowest_that_the_fallback_procedure_passes(assess, seed):
    frame, passed, held = scored_cases(300, seed).assign(score=lambda cases: 0.98 * cases.score), [], 0.0
    for threshold in np.arange(99, 0, -1) / 100:
        held, called = held + 0.035 / 100, frame.y[frame.score >= threshold]
        if len(called) and stats.binom.cdf((called == "no").sum(), len(called), 0.3) <= held:
            passed.append(threshold)
        else:
            held = 0.0
    found = assess(frame, *SCORES, "--threshold", "auto", "--require", "precision>=0.7")
    (term,) = read_result(Path("run"))["certificate"]["false_discovery"]["terms"]
    assert found["threshold"] == passed[-1] and np.exp(-term["log_union"]) == pytest.approx(
        0.01 * next(run for run in range(1, 100) if round(passed[-1] + run / 100, 2) not in passed)
    )


def test_a_requirement_that_no_threshold_meets_fails_and_proves_nothing(assess):
    found = assess(scored_cases(100), *SCORES, "--threshold", "auto", "--require", "recall>=0.999", status=1)
    assert found["claims"]["recall"]["at_least"] is None and not found["passed"]
    assert "Nothing is proved of recall" in flat(Path("run/table.txt").read_text())


def test_a_metric_with_no_examples_is_reported_and_fails_even_an_empty_requirement(assess, pbb):
    frame = pd.DataFrame({"y": [0] * 30, "score": [0.1] * 30})
    found = assess(frame, *SCORES, "--metrics", "specificity,precision", "--require", "recall>=0", status=1)
    for metric in ("recall", "precision"):
        assert (
            found["claims"][metric]["at_least"] is None and "no examples" in found["claims"][metric]["reason"]
        )
    assert found["claims"]["specificity"]["at_least"] == pytest.approx((0.035 / 3) ** (1 / 30))
    succeed(pbb, "report", "run")
    assert "no examples" in Path("report.html").read_text()


def test_scores_with_several_classes_are_one_against_the_rest(assess):
    frame = pd.DataFrame({"y": list("abc") * 10, "score": [0.1, 0.9, 0.2] * 10})
    assert assess(frame, *SCORES, "--positive", "b")["measured"] == {"error": 0}


def test_v11_rows_without_a_label_are_counted_and_the_order_changes_nothing(assess):
    frame = scored_cases(200)
    frame.loc[:1, "y"] = None
    first, second = assess(frame, *SCORES), assess(frame.sort_values("score"), *SCORES, out="sorted")
    assert first["claims"] == second["claims"] and read_result(Path("run"))["data"]["left_out"] == {
        "unlabelled": 2
    }


@pytest.mark.parametrize(
    ("forge", "words"),
    [
        (lambda result: result["scoring"].update(threshold=0.9), "miss"),
        (lambda result: result["scoring"].update(threshold=0.123456), "not on the grid"),
        (lambda result: result["scoring"].update(confidence=0.999), "scoring is not what"),
        (lambda result: result["scoring"].update(costs=[[0, 0.1], [0.5, 0]]), "scoring is not what"),
        (lambda result: result["certificate"]["cost"].update(value=0.01), "its parts give"),
        (lambda result: result["certificate"]["cost"]["terms"][0].update(log_union=0), "its union bound"),
    ],
)
def test_verify_catches_a_forged_result(assess, pbb, forge, words):
    assess(
        scored_cases(300),
        *SCORES,
        "--threshold",
        "auto",
        "--require",
        "recall>=0.8",
        "--costs",
        "[[0,1],[5,0]]",
    )
    forge(result := read_result(Path("run")))
    Path("run/result.json").write_text(json.dumps(result))
    assert_fails(pbb("verify", "run"), words)
    stated = json.loads(pbb("verify", "run", "--json").out)
    assert not stated["passed"] and not stated["claims"] and stated["failures"]


def test_verify_catches_an_altered_prediction(assess, pbb):
    assess(frame := scored_cases(100), *SCORES)
    frame.assign(score=frame.score.mask(frame.index == 7, 0.5)).to_csv("run.csv", index=False)
    assert_fails(pbb("verify", "run"), "recorded hash")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--label y --score guess", "column guess must hold numbers, and data row 1 has"),
        ("--label y --score gaps", "have no number as their score"),
        ("--label y --prediction score", "if those are scores, use --score"),
        ("--label y --prediction bit", "Spell them alike"),
        (
            "--label y --score score --positive fraud",
            "There is no class 'fraud'. Set --positive to one of no, yes",
        ),
        ("--label animal --score score", "No class is named as the positive one"),
        ("--label y --score score --metrics f1", "There is no metric 'f1'"),
        ("--label z --score score", "--label z is not a column"),
        ("--label y", "either --prediction or --score"),
        ("--label y --prediction y", "both the label and the prediction"),
        ("--label y --score wide", "Set --threshold"),
        ("--label y --score wide --threshold auto", "must lie between 0 and 1"),
        ("--label y --score score --threshold nan", "--threshold must be"),
        ("--label y --score score --threshold auto --metrics recall", "needs an aim"),
        ("--label y --prediction guess --threshold 0.3", "needs scores"),
        ("--label y --score score --metrics cost", "needs a matrix"),
        ("--label y --score score --costs [[0,1]]", "in the order no, yes"),
        ("--label y --score score --by wide", "at most 50"),
        ("--label y --score score --confidence 95", "such as 0.95"),
        ("--label y --score score --require recall<=0.5", "Write 'recall>=0.5'"),
        ("--label y --score score --require recall>=80", "out of range"),
        ("--label y --score score --require recall", "Cannot read the requirement"),
        ("--label wide --prediction score", "To predict a number, set --cap"),
        ("--label wide --prediction score --metrics absolute_error", "needs a cap"),
    ],
)
def test_bad_input_is_named_and_leaves_no_folder(pbb, arguments, words):
    frame = scored_cases(60)
    more = {"wide": 7 * frame.score - 2, "gaps": frame.score.where(frame.index > 3), "bit": [0, 1] * 30}
    frame.assign(animal=["cat", "dog"] * 30, **more).to_csv("t.csv", index=False)
    assert_refused(pbb("assess", "t.csv", *arguments.split(), "--out", "run"), words)
    assert not Path("run").exists()


def test_there_is_no_model_to_predict_with_or_to_export(assess, pbb):
    assess(scored_cases(50), *SCORES)
    assert_refused(pbb("predict", "run", "run.csv"), "not the model that made them")
    assert_refused(pbb("export", "run"), "not the model that made them")


def test_the_api_takes_arrays_an_estimator_or_a_function():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(600, 2))
    y = np.where(x[:, 0] + generator.normal(size=600) > 0, "NA", "EU")
    model, (held, labels) = LogisticRegression().fit(x[:300], y[:300]), (x[300:], y[300:])
    due = upper(model.predict(held) != labels, 0.035)
    for arguments in (
        {"predictions": list(model.predict(held))},
        {"model": model, "x": held},
        {"model": model.predict, "x": held},
        {"model": model, "x": held, "threshold": 0.5, "positive": "EU"},
        {"scores": model.predict_proba(held)[:, 1], "positive": "NA"},
    ):
        assert api.assess(pd.Series(labels), **arguments).certificate == pytest.approx(due)

    margins = LinearSVC().fit(x[:300], y[:300])
    run = api.assess(labels, model=margins, x=held, positive="EU", threshold="auto", require="recall>=0.8")
    assert run.passed and run.limits == {"recall": 0.8} and run.certificate is None and run.verify().passed
    assert (margins.decision_function(held)[labels == "EU"] <= run.threshold).mean() > 0.8

    line = LinearRegression().fit(x[:300], x[:300, 1] + 0.5)
    run = api.assess(held[:, 1], model=line, x=held, cap=2, groups=np.arange(300) // 2)
    assert 0.5 < run.limits["absolute_error"] < 0.6 and run.result.data.n_bound == 150
    with pytest.raises(api.InputError, match="300 labels, 2 predictions"):
        api.assess(labels, ["NA", "EU"])
    with pytest.raises(api.InputError, match="must hold numbers"):
        api.assess(labels, scores=labels, positive="EU", folder="refused")
    assert not Path("refused").exists()


def test_other_columns_decide_whether_a_point_separates_thousands(pbb):
    Path("t.csv").write_text(
        "y;guess;weight\n" + "".join(f"8.{400 + row};8.{450 + row};12,5\n" for row in range(40))
    )
    found = json.loads(succeed(pbb, "assess", "t.csv", *PREDICTIONS, "--cap=100", "--json").out)
    assert found["measured"]["absolute_error"] == pytest.approx(50)


def test_a_float32_score_meets_its_threshold_as_it_does_in_numpy():
    scores = np.array([0.1, 0.7, 0.9] * 200, dtype=np.float32)
    run = api.assess(scores > 0.8, scores=scores, threshold="auto", require="precision>=0.95")
    assert run.passed and (scores > 0.8)[scores >= run.threshold].all()


def test_labels_of_one_class_and_booleans_beside_bits_are_read(assess):
    positives = pd.DataFrame({"y": [1] * 20, "score": [0.2, 0.9, 0.9, 0.9] * 5})
    assert assess(positives, *SCORES, "--metrics", "recall")["measured"] == {"recall": 0.75}
    bits = pd.DataFrame({"y": [True, False] * 10, "guess": [1, 0, 1, 1] * 5})
    assert assess(bits, *PREDICTIONS, out="bits")["measured"] == {"error": 0.25}


def test_a_third_label_cannot_turn_a_cost_matrix_round(pbb):
    pd.DataFrame({"y": ["fraud", "ok"] * 10 + ["refund"], "score": 0.5}).to_csv("t.csv", index=False)
    assert_refused(
        pbb("assess", "t.csv", *SCORES, "--positive=fraud", "--costs=[[0,1],[9,0]]"), "no order to follow"
    )


def test_a_requirement_that_the_cap_alone_meets_is_not_met(assess):
    frame = pd.DataFrame({"y": np.arange(50) + 0.5, "guess": 1000})
    found = assess(frame, *PREDICTIONS, "--cap", "5", "--require", "absolute_error<=10", status=1)
    assert found["uncapped"] == {"absolute_error": 975}


def test_verify_allows_an_assessment_no_near_tie(assess, pbb):
    assess(pd.DataFrame({"y": [0, 1] * 600, "guess": [1, 1] + [0, 1] * 599}), *PREDICTIONS)
    entry = (result := read_result(Path("run")))["certificate"]["zero_one"]
    entry["terms"][0].update(empirical=0, empirical_upper=0)
    entry["value"] = api.clopper_pearson(errors=0, n=1200, delta=0.035)
    Path("run/result.json").write_text(json.dumps(result))
    assert_fails(pbb("verify", "run"), "counting again gives")


def test_the_best_of_two_models_pays_for_both(assess, pbb):
    frame = scored_cases(200)
    assess(frame.assign(guess="no"), *PREDICTIONS, out="worse")
    assess(frame, *PREDICTIONS, out="better")
    best = json.loads(succeed(pbb, "table", "worse", "better", "--best", "--format=json").out)
    assert best["folder"].endswith("better") and best["at_most"] == pytest.approx(
        upper(frame.guess != frame.y, 0.0175)
    )


@pytest.mark.parametrize(
    ("flag", "setting"),
    [
        ("--confidence=0.99", "certify={delta:0.4}"),
        ("--require=error<=0.5", "certify={require:['error<=0.1']}"),
    ],
)
def test_v15_a_flag_is_not_overridden_from_inside_a_sections_braces(pbb, flag, setting):
    scored_cases(300).to_csv("t.csv", index=False)
    assert_refused(
        pbb("assess", "t.csv", "--label=y", "--prediction=guess", flag, setting), flag.split("=")[0]
    )
