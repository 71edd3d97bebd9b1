"""What a release asks: a comparison, requirements on subgroups, logs of answers, a recent change, and the page."""

import hashlib
import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import CASES, assert_fails, assert_refused, flat, read_result, scored_cases, succeed

from pbb_cli import api

PREDICTIONS = ("--label=y", "--prediction=new")


def upper(errors, n, delta):
    return stats.beta.isf(delta, errors + 1, n - errors)


@pytest.fixture
def assess(pbb):
    def run(frame, *arguments, status=0, out="run"):
        frame.to_csv(f"{out}.csv", index=False)
        outcome = pbb("assess", f"{out}.csv", *arguments, "--json", f"--out={out}")
        assert outcome.status == status, outcome.err
        return json.loads(outcome.out) if status < 2 else outcome

    return run


def two_models(only_new=180, only_old=220, both=300, n=5000, seed=0):
    generator = np.random.default_rng(seed)
    kind = generator.permutation(
        np.repeat([0, 1, 2, 3], [only_new, only_old, both, n - only_new - only_old - both])
    )
    y = generator.random(n) < 0.5
    columns = {"y": y, "new": y ^ np.isin(kind, [0, 2]), "old": y ^ np.isin(kind, [1, 2])}
    return pd.DataFrame({name: np.where(each, "yes", "no") for name, each in columns.items()})


def test_a_paired_limit_proves_what_two_separate_limits_cannot(assess, pbb):
    found = assess(two_models(), *PREDICTIONS, "--baseline=old", "--require=error_increase<=0")
    theta, rho = upper(180, 400, 0.95 * 0.035), 1 - upper(4600, 5000, 0.05 * 0.035)
    assert found["claims"] == {"error_increase": {"at_most": pytest.approx(rho * (2 * theta - 1))}}
    assert found["passed"] and found["measured"] == {"error_increase": pytest.approx(-40 / 5000)}
    assert "percentage points below the baseline's" in flat(succeed(pbb, "verify", "run").out)
    assert "-0.000" in succeed(pbb, "table", "run").out

    swapped = ("--label=y", "--prediction=old", "--baseline=new", "--require=error_increase<=1%")
    found = assess(two_models(), *swapped, status=1, out="swapped")
    theta, rho = upper(220, 400, 0.95 * 0.035), upper(400, 5000, 0.05 * 0.035)
    assert found["claims"]["error_increase"]["at_most"] == pytest.approx(rho * (2 * theta - 1))


def test_a_comparison_is_the_same_from_classes_scores_grades_or_python(assess):
    frame = two_models(20, 35, 30, 600)
    due = assess(frame, *PREDICTIONS, "--baseline=old")["claims"]
    assert list(due) == ["error", "error_increase"]
    scored = frame.assign(new=np.where(frame.new == "yes", 0.8, 0.3), old=frame.old.str.upper())
    assert assess(scored, "--label=y", "--score=new", "--baseline=old", out="scored")["claims"] == due
    graded = pd.DataFrame({"ok": frame.new == frame.y, "old": (frame.old == frame.y).astype(int)})
    assert assess(graded, "--correct=ok", "--baseline=old", out="graded")["claims"] == due
    limits = {name: claim["at_most"] for name, claim in due.items()}
    assert api.assess(frame.y, frame.new, baseline=frame.old).limits == limits
    assert api.assess(correct=graded.ok, baseline=graded.old).limits == limits


def test_equal_models_differ_by_nothing_and_copies_in_a_group_count_once(assess):
    frame = two_models(0, 0, 30, 200)
    assert assess(frame, *PREDICTIONS, "--baseline=old")["measured"]["error_increase"] == 0
    frame = two_models(4, 12, 30, 200).assign(case=range(200))
    flags = (*PREDICTIONS, "--baseline=old", "--require=error_increase<=0")
    copies = assess(frame.loc[frame.index.repeat(8)], *flags, "--group=case", status=1, out="copies")
    assert 0 < copies["claims"]["error_increase"]["at_most"] < 0.05


@pytest.mark.parametrize(
    ("old", "words"),
    [
        (lambda frame: frame.old.mask(frame.index < 3), "3 rows have nothing in column old"),
        (lambda frame: frame.old.replace({"yes": 1, "no": 0}), "which is no row's label"),
        (lambda frame: frame.old.mask(frame.index == 5, "timeout"), "'timeout'"),
        (lambda frame: np.where(frame.old == frame.y, "yes", "no"), "hardly better than chance"),
        (lambda frame: np.linspace(0, 1, len(frame)), "Turn scores into classes"),
    ],
)
def test_a_baseline_that_is_misread_cannot_flatter_the_model(assess, old, words):
    frame = two_models(20, 10, 30, 300)
    assert_refused(assess(frame.assign(old=old(frame)), *PREDICTIONS, "--baseline=old", status=2), words)


def test_predictions_are_not_taken_for_a_baselines_grades_unless_the_user_vouches(assess):
    frame = two_models()
    graded = pd.DataFrame({"ok": frame.new == frame.y, "old": frame.old})
    assert_refused(assess(graded, "--correct=ok", "--baseline=old", status=2), "with no regard to where")
    found = assess(graded, "--correct=ok", "--baseline=old", "dataset.weak_baseline=true")
    assert any(
        f"wrong on {(frame.old == 'no').mean():.2%} of the rows. The user vouched" in each
        for each in found["assumptions"]
    )


def test_verify_catches_a_changed_baseline_and_a_forged_count(assess, pbb):
    assess(frame := two_models(20, 30, 30, 300), *PREDICTIONS, "--baseline=old")
    result = read_result(Path("run"))
    result["certificate"]["paired"]["terms"][0]["histogram"]["counts"] = [40, 250, 10]
    Path("run/result.json").write_text(json.dumps(result))
    assert_fails(pbb("verify", "run"), "its parts give")
    frame.assign(old=frame.y).to_csv("run.csv", index=False)
    assert_fails(pbb("verify", "run"), "recorded hash")


def patients(n=4000, seed=0):
    """The model finds nine in ten of the men who are ill, and about six in ten of the women."""
    generator = np.random.default_rng(seed)
    sex, is_ill = generator.choice(["female", "male"], n), generator.random(n) < 0.15
    logits = 1.2 * generator.normal(size=n) - 3 + is_ill * np.where(sex == "male", 4.5, 3.3)
    days = np.datetime64("2026-01-01") + generator.integers(90, size=n)
    return pd.DataFrame(
        {"day": days, "sex": sex, "ill": is_ill.astype(int), "score": 1 / (1 + np.exp(-logits))}
    )


SCORED = ("--label=ill", "--score=score", "--by=sex")


def test_a_requirement_on_each_subgroup_fails_where_that_on_the_whole_passes(assess, pbb):
    frame = patients()
    found = assess(frame, *SCORED, "--require=recall>=0.6", "--require-each=recall>=0.6", status=1)
    women = frame.score[(frame.sex == "female") & (frame.ill == 1)]
    limit = 1 - upper((women < 0.5).sum(), len(women), 0.035 / 4)
    assert found["requirements"] == {"recall>=0.6": True, "each recall>=0.6": False}
    assert found["subgroups"]["female"]["recall"]["at_least"] == pytest.approx(limit)
    assert_refused(pbb("verify", "run"), "in the weakest subgroup, female", status=1)
    succeed(pbb, "verify", "run", "--require-each", f"recall>={limit - 1e-6}")
    assert not api.assess(frame.ill, scores=frame.score, by=frame.sex, require_each="recall>=0.6").passed


def test_a_subgroup_with_no_cases_or_no_subgroup_at_all_meets_nothing(assess, pbb):
    frame = patients()
    frame.loc[frame.index[frame.ill == 0][:20], "sex"] = "other"
    assess(frame, *SCORED, "--require-each=recall>=0", status=1)
    unlabelled = frame.assign(ill=frame.ill.mask(frame.sex == "other"))
    found = assess(unlabelled, *SCORED, "--require-each=recall>=0", status=1, out="unlabelled")
    assert "other has a label" in found["warnings"][-1]
    assert_refused(assess(frame, *SCORED[:2], "--require-each=recall>=0.1", status=2, out="b"), "with --by")
    assess(frame, *SCORED[:2], out="whole")
    assert_refused(pbb("verify", "whole", "--require-each=error<=1"), "there are no subgroups", status=1)


def test_a_threshold_is_chosen_for_the_weakest_subgroup_and_pays_for_the_choice(assess):
    frame = patients()
    found = assess(frame, *SCORED, "--threshold=auto", "--require-each=recall>=0.7")
    women = frame.score[(frame.sex == "female") & (frame.ill == 1)]

    def limit(threshold):
        return 1 - upper((women < threshold).sum(), len(women), 0.035 / 4 / 135)

    assert found["subgroups"]["female"]["recall"]["at_least"] == pytest.approx(limit(found["threshold"]))
    assert limit(found["threshold"]) >= 0.7 > limit(found["threshold"] + 0.01)


def test_a_cap_hides_no_subgroups_errors(assess):
    frame = pd.DataFrame({"y": np.arange(4000) / 7, "site": ["a"] * 3000 + ["b"] * 1000})
    frame["new"] = frame.y + np.where(frame.index.isin([3100, 3500]), 4000, 0.1)
    flags = ("--cap=10", "--by=site", "--require=absolute_error<=3", "--require-each=absolute_error<=3")
    found = assess(frame.sample(frac=1, random_state=0), *PREDICTIONS, *flags, status=1)
    assert list(found["requirements"].values()) == [True, False]


def test_each_class_has_a_limit_which_allows_for_a_chosen_threshold_and_for_groups(assess):
    frame = patients()
    ill = frame.score[frame.ill == 1]
    found = assess(frame, *SCORED[:2])["by_class"]["1"]
    assert found["at_most"] == pytest.approx(upper((ill < 0.5).sum(), len(ill), 0.035 / 2))
    chosen = assess(frame, *SCORED[:2], "--threshold=auto", "--require=recall>=0.9", out="chosen")
    misses = (ill < chosen["threshold"]).sum()
    assert chosen["by_class"]["1"]["at_most"] == pytest.approx(upper(misses, len(ill), 0.035 / 2 / 4000))
    assess(two_models().assign(case=np.arange(5000) // 2), *PREDICTIONS, "--group=case", out="grouped")
    assert read_result(Path("grouped"))["certificate"]["zero_one/no"]["terms"][0]["delta"] == pytest.approx(
        0.035 / 50
    )


@pytest.mark.parametrize("words", [(True, False), (1.0, 0.0), ("Pass", "FAIL"), ("C", "I"), ("yes", "no")])
def test_a_column_of_right_and_wrong_counts_an_ungraded_answer_as_wrong(assess, words):
    grades = np.random.default_rng(0).permutation(np.repeat(np.array([*words, None], object), [170, 25, 5]))
    found = assess(pd.DataFrame({"id": range(200), "ok": grades}), "--correct=ok")
    assert found["claims"] == {"error": {"at_most": pytest.approx(upper(30, 200, 0.035))}}
    assert found["warnings"][0].startswith("5 rows have no grade") and not (
        found["by_class"] or found["classes"]
    )


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("ok\n" + "1\n0\n\n" * 10, (), "empty line"),
        ("ok,ms\n" + "1,5\n0,7\n1,6\n,\n" * 10, (), "10 empty line"),
        ("ok\n" + "1\n0\n1\n" * 10, ("dataset.merge_copies=true",), "failures that look alike"),
        ("ok\n" + "1\n0.5\n" * 10, (), "'0.5', which is neither right nor wrong"),
        ("ok,y\n" + "1,a\n0,b\n" * 10, ("--label=y",), "takes the place of --label"),
        ("ok\n" + "1\n0\n1\n" * 10, ("--require=recall>=0.5",), "have no classes"),
        ("ok\n" + "1\n0\n1\n" * 10, ("--cap=1",), "no classes, scores or amounts"),
    ],
)
def test_a_log_that_could_be_misread_is_refused(pbb, text, flags, words):
    Path("log.csv").write_text(text)
    assert_refused(pbb("assess", "log.csv", "--correct=ok", *flags, "dataset.independent=true"), words)


@pytest.mark.parametrize("column", ["question", "problem_idx", "testIdx", "asked"])
@pytest.mark.parametrize("prompts", [30, 200])
def test_several_samples_of_a_prompt_are_one_example(assess, column, prompts):
    generator = np.random.default_rng(0)
    texts = np.array(
        [f"what is {a} times {b}, in words?" for a, b in generator.integers(9999, size=(prompts, 2))]
    )
    chances = generator.beta(2, 1, prompts).repeat(6)
    frame = pd.DataFrame({column: texts.repeat(6), "ok": generator.random(6 * prompts) < chances})
    frame = frame.assign(seconds=generator.random(len(frame))).sample(frac=1, random_state=0)
    assert_refused(assess(frame, "--correct=ok", status=2), f"--group {column}")
    found = assess(frame, "--correct=ok", f"--group={column}")
    assert read_result(Path("run"))["data"]["n_bound"] == prompts
    assert found["claims"]["error"]["at_most"] > upper((~frame.ok).sum(), len(frame), 0.035)


def test_empty_lines_are_no_calls_if_each_call_has_an_id(pbb):
    Path("log.csv").write_text("id,ok\n" + "".join(f"{row},{row % 7 > 0}\n" for row in range(70)) + ",\n\n\n")
    found = succeed(pbb, "assess", "log.csv", "--correct=ok", "dataset.independent=true", "--json")
    assert json.loads(found.out)["measured"] == {"error": pytest.approx(1 / 7)}


def test_a_failed_call_counts_in_python_too():
    grades = np.random.default_rng(0).choice(np.array([True, None], object), 200, p=[0.7, 0.3])
    kinds = np.where(grades == None, None, "a")  # noqa: E711
    assert api.assess(correct=grades, by=kinds).result.limits[0].measured == pytest.approx(
        pd.isna(grades).mean()
    )


def test_free_answers_get_a_limit_on_their_exact_match(assess, pbb):
    frame, flags = pd.read_csv(CASES / "free_answers.csv"), ("--label=target", "--prediction=prediction")
    found = assess(frame, *flags)
    assert found["claims"] == {"error": {"at_most": pytest.approx(upper(32, 150, 0.035))}}
    assert found["grading"] == "exact_match" and "exactly its label" in flat(
        succeed(pbb, "verify", "run").out
    )
    shouted = assess(
        frame.assign(prediction=frame.prediction.mask(frame.index == 1, "TMEIOT")), *flags, out="b"
    )
    assert shouted["measured"]["error"] == pytest.approx(33 / 150) and "capitals" in shouted["warnings"][0]
    frame[:20].assign(prediction="no idea").to_csv("new.csv", index=False)
    assert_refused(pbb("check", "run", "new.csv"), "contradicts the certificate of error", status=1)


def test_numbers_are_free_answers_only_if_the_user_says_so(assess):
    numbers = np.random.default_rng(0).permutation(10_000)[:200]
    frame = pd.DataFrame({"y": numbers, "new": (numbers + (numbers % 5 == 0)).astype(float)})
    assert_refused(assess(frame, *PREDICTIONS, status=2), "dataset.exact_match=true")
    found = assess(frame, *PREDICTIONS, "dataset.exact_match=true")
    assert found["measured"]["error"] == pytest.approx((numbers % 5 == 0).mean())


def week(recall, seed, n=500):
    generator = np.random.default_rng(seed)
    y = generator.random(n) < 0.2
    return pd.DataFrame({"y": y, "new": generator.random(n) < np.where(y, recall, 0.02)}).astype(int)


def test_check_fails_on_a_bad_week_after_ten_good_ones_and_says_where(assess, pbb):
    limit = assess(week(0.72, 99), *PREDICTIONS, "--metrics=recall")["claims"]["recall"]["at_least"]
    good = pd.concat([week(0.75, seed) for seed in range(10)])
    good.to_csv("new.csv", index=False)
    succeed(pbb, "check", "run", "new.csv")
    both = pd.concat([good.assign(app="a"), week(0.29, 10).assign(app="b")], ignore_index=True)
    both.assign(n=both.index, week=both.index // 500).to_csv("new.csv", index=False)
    outcome = pbb("check", "run", "new.csv", "--json")
    (found,) = json.loads(outcome.out)["findings"]
    assert outcome.status == 1 and found["measured"] > limit > 0.55 and found["stretch"]["measured"] < 0.4
    assert abs(found["stretch"]["first"] - good.y.sum()) < 20 and "In cases" in outcome.err


def test_a_new_region_at_the_end_is_not_taken_for_a_sorted_file(assess, pbb):
    def cases(seed):
        return week(0.9, seed, 4000).assign(region=np.random.default_rng(seed).choice(list("abc"), 4000))

    assess(cases(0), *PREDICTIONS, "--by=region")
    pd.concat([cases(1), week(0, 2, 150).assign(region="d")]).to_csv("new.csv", index=False)
    assert_refused(pbb("check", "run", "new.csv"), "In cases 4,0", status=1)


@pytest.mark.parametrize("key", ["y", "score", "topic", "errors"])
def test_a_sorted_file_raises_no_false_alarm(assess, pbb, key):
    assess(scored_cases(2000), "--label=y", "--score=score", "--threshold=0.8")
    new = scored_cases(4000, seed=1).drop(columns="guess")
    errors = (new.score >= 0.8) != (new.y == "yes")
    new["topic"] = np.where(np.random.default_rng(0).random(4000) < np.where(errors, 0.6, 0.2), "law", "art")
    new.assign(errors=errors).sort_values(key, kind="stable").drop(columns="errors").to_csv(
        "new.csv", index=False
    )
    assert "judged as a whole" in flat(succeed(pbb, "check", "run", "new.csv").out)


def test_check_tests_a_comparison_only_while_the_file_has_the_baseline(assess, pbb):
    assess(two_models(), *PREDICTIONS, "--baseline=old")
    worse = two_models(250, 20, 200, seed=1)
    worse.to_csv("new.csv", index=False)
    assert_refused(pbb("check", "run", "new.csv"), "the certificate of error_increase", status=1)
    worse.drop(columns="old").to_csv("new.csv", index=False)
    assert "error_increase is not checked" in flat(succeed(pbb, "check", "run", "new.csv").out)


def sheet_of(pbb, folder):
    succeed(pbb, "report", folder)
    sheet = Path("report.html").read_text().partition("<body>")[2].partition("<details>")[0]
    return flat(html.unescape(re.sub("<[^>]+>", " ", sheet)))


def test_the_page_answers_an_auditor_and_gives_no_commands(assess, pbb):
    Path("model.pkl").write_bytes(b"weights")
    frame = patients()
    frame["ill"] = frame.ill.astype(object).mask(frame.index == 9, "NA")
    flags = ("--require=error<=0.08", "--require-each=recall>=0.6", "--model-file=model.pkl")
    found = assess(frame, *SCORED, *flags, "--model-name=<i>Triage</i> ${oc.env:HOME}", status=1)
    sheet = sheet_of(pbb, "run")
    in_order = (
        "Risk certificate: <i>Triage</i> ${oc.env:HOME}",
        "Failed",
        "✓ Met The model is wrong at most 8% of the time.",
        "✗ Not met In every subgroup, the model finds at least 60% of the positives. In the weakest subgroup, female",
        f"model.pkl, with the hash {hashlib.sha256(b'weights').hexdigest()}",
        "the column ill",
        "score (the model's scores), sex (the subgroups)",
        "2026-01-01 to 2026-03-31, by the column day",
        f"{found['by_class']['1']['measured']:.2%}",
        "1 rows have no label",
        "SMOTE: ",
    )
    places = [sheet.index(words) for words in in_order]
    assert places == sorted(places) and "dataset.classes" in found["warnings"][0]
    assert not re.search(r"`|--\w|\w\.\w+=|dataset\.|certify\.|pbb [a-z]", sheet)
    assert_refused(assess(frame, *SCORED, "--model-file=.", status=2, out="b"), "is no file")


def test_an_exports_page_has_its_requirements_its_columns_and_each_classs_error(pbb, train):
    patients(1500).drop(columns="day").to_csv("patients.csv", index=False)
    folder = train("dataset=table", "dataset.path=patients.csv", "dataset.target=ill")["folder"]
    assert "No limit is given for single classes" in sheet_of(pbb, folder)
    found = json.loads(pbb("export", folder, "--require=error<=0.001", "--json").out)
    sheet = sheet_of(pbb, folder / "export")
    for words in (
        "✗ Not met",
        "Columns used sex, score.",
        f"{found['by_class']['1']['measured']:.2%}",
        "Prior: ",
    ):
        assert words in sheet
    assert not re.search(r"`|--\w|\w\.\w+=|dataset\.|certify\.|pbb [a-z]{4}", sheet.replace("pbb on", ""))


def test_a_warning_cannot_be_hidden_from_the_page_as_advice(assess, pbb):
    assess(two_models().assign(new="no"), *PREDICTIONS)
    result = read_result(Path("run"))
    result["warning_remedies"] = [result["warnings"][0].partition(" ")[2]]
    Path("run/result.json").write_text(json.dumps(result))
    assert_fails(pbb("verify", "run"), "assumptions and warnings")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_crowded_page_prints_on_one_sheet(assess, pbb, tmp_path):
    generator = np.random.default_rng(0)
    y, new, old = generator.integers(30, size=(3, 6000))
    frame = pd.DataFrame({"y": y, "new": np.where(old < 3, new, y), "old": np.where(new < 4, old, y)})
    frame["region"] = [f"Sales region {each}" for each in generator.integers(40, size=6000)]
    flags = ("--baseline=old", "--by=region", "--positive=3", "--metrics=error,recall,precision,specificity")
    assess(frame, *PREDICTIONS, *flags, "--require=recall>=0.5", "--require-each=error<=0.1", status=1)
    succeed(pbb, "report", "run")
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-first-run",
    ]
    as_root = ["--no-sandbox"] * (Path("report.html").stat().st_uid == 0)
    command = ["chromium", "--headless", *quiet, *as_root, f"--user-data-dir={tmp_path / 'profile'}"]
    subprocess.run([*command, "--print-to-pdf=page.pdf", "report.html"], check=True, capture_output=True)
    assert len(re.findall(rb"/Type /Page\b", Path("page.pdf").read_bytes())) == 1
