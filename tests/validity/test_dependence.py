"""V13: data that shows a sign of dependence or of a leak stops the run, and honest data does not."""

import json
import os
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import (
    TINY,
    assert_fails,
    assert_refused,
    blobs,
    customers,
    flat,
    question_about,
    read_result,
    save_arrays,
    save_table,
    scored_cases,
    succeed,
)

from pbb_cli import api
from scripts.made_up_tables import honest_table, slow_series, visits

# The kernel machine remembers its rows, as it must for dependent rows to give a false limit.
AUTO = ["train", "method=auto", "method.learners=[kernel]", "dataset.target=y"]
REAL_TABLES = Path(os.environ.get("PBB_DATA", "nowhere"), "tables")


def copied(table, times):
    return table.loc[table.index.repeat(times)]


def by_person(name, values):
    table, whose = visits(100, 5, noise=0.2)
    return table.assign(**{name: np.asarray(values)[whose]}).sample(frac=1, random_state=0)


def numbered_after_sorting():
    table = visits(400, 1)[0].sort_values("y")
    return table.assign(record=np.sort(np.random.default_rng(0).choice(10**5, 400, replace=False)))


def hourly(table):
    return table.assign(time=pd.date_range("2020-01-01", periods=len(table), freq="h"))


# The labels are coin flips for any new case. Each has the figures of its evidence, and the first remedy.
COIN_FLIPS = {
    "joined": (lambda: copied(visits(100, 1)[0], 8), "700 of 800", "dataset.merge_copies=true"),
    "near-copies": (
        lambda: visits(100, 5, noise=0.03)[0].sample(frac=1),
        "100%",
        "dataset.merge_copies=true",
    ),
    "patient_id": (
        lambda: by_person("patient_id", [f"P{n}" for n in range(100)]),
        "100 values",
        "group=patient_id",
    ),
    "email": (
        lambda: by_person("contact", [f"p{n}@example.org" for n in range(100)]),
        "500 rows",
        "group=contact",
    ),
    "case_no": (lambda: by_person("case_no", 7000 + np.arange(100)), "100 values", "group=case_no"),
    "unnamed id": (lambda: by_person("k", 7 * np.arange(100)), "share their label", "dataset.group=k"),
    "series": (lambda: slow_series(2400, 10, 0.99), "% of the step", "dataset.block="),
    "dated series": (lambda: hourly(slow_series(2400, 10, 0.99)), "% of the step", "dataset.block="),
    "row numbers": (numbered_after_sorting, "400 rows", "dataset.drop=[record]"),
    "shuffled row numbers": (
        lambda: numbered_after_sorting().sample(frac=1),
        "400 rows",
        "dataset.drop=[record]",
    ),
    "label copy": (
        lambda: visits(400, 1)[0].assign(refund=lambda rows: rows.y.map({0: "no", 1: "yes"})),
        "400 of 400",
        "dataset.drop=[refund]",
    ),
    "days that are -1 for one class": (
        lambda: visits(400, 1)[0].assign(days=lambda rows: np.where(rows.y, np.arange(400) % 90, -1)),
        "400 of 400",
        "dataset.drop=[days]",
    ),
    "amount that only one class has": (
        lambda: visits(400, 1)[0].assign(refund=lambda rows: rows.y * (5 + rows.f0)),
        "400 of 400",
        "dataset.drop=[refund]",
    ),
}


def first_remedy(outcome):
    return shlex.split(re.search(r"set (\"[^\"]+\"|[\w.]+=\w+)", outcome.err)[1])


@pytest.mark.parametrize("name", COIN_FLIPS)
def test_v13_coin_flips_stop_before_training_and_the_remedy_gives_a_true_limit(pbb, name):
    make, evidence, remedy = COIN_FLIPS[name]
    np.random.seed(0)
    command = [*AUTO, *save_table("t.csv", make()), "hydra.run.dir=run"]
    stopped = pbb(*command)
    assert_refused(stopped, evidence, remedy)
    assert "Cross-validated" not in stopped.err and not Path("run").exists()
    succeed(pbb, *command, *first_remedy(stopped))
    assert read_result(Path("run"))["certificate"]["zero_one"]["value"] > 0.5
    assert "checks out" in succeed(pbb, "verify", "run").out


def orders(times, **varying):
    """Customers with few values in each column, and no id. `varying` gives other columns their numbers of values."""
    generator = np.random.default_rng(0)
    values = {"age": 60, "region": 8, "plan": 3, "tenure": 15, "children": 4, "y": 2}
    table = copied(pd.DataFrame({name: generator.integers(n, size=300) for name, n in values.items()}), times)
    more = {name: generator.integers(n, size=len(table)) for name, n in varying.items()}
    return table.assign(**more).sample(frac=1, random_state=0)


def with_noisy_labels(table):
    return table.assign(y=table.y ^ (np.random.default_rng(0).random(len(table)) < 0.08))


def few_subjects():
    table, whose = visits(15, 80, noise=0.7)
    return table.assign(subject=whose).sample(frac=1, random_state=0)


def windows():
    series = slow_series(1500, 1, 0.9)
    lags = {f"lag{lag}": series.f0.shift(lag) for lag in range(1, 8)}
    return series.assign(**lags).dropna().sample(frac=1, random_state=0)


def stations():
    days, generator = slow_series(300, 6, 0.9), np.random.default_rng(0)
    return pd.concat([days + np.pad(generator.normal(0, 0.1, (300, 6)), [(0, 0), (0, 1)]) for _ in range(12)])


def in_batches():
    table = visits(1000, 1)[0]
    return table.assign(ticket=500_000 * table.y + np.arange(1000) + 100_000 * (np.arange(1000) > 700))


LESS_PLAIN = {
    "a join with an amount": (
        lambda: orders(8, amount=10**5),
        "plan, children, region, tenure, age together",
    ),
    "a join with small columns that vary": (lambda: orders(8, hour=24, till=2, day=7), "together have only"),
    "an uneven join": (lambda: orders(np.random.default_rng(0).geometric(1 / 8, 300)), "merge_copies=true"),
    "noisy labels": (
        lambda: with_noisy_labels(by_person("ticker", [f"T{n}" for n in range(100)])),
        "group=ticker",
    ),
    "few subjects": (few_subjects, "group=subject"),
    "coarse sensors": (lambda: (slow_series(3000, 5, 0.998) * ([3] * 5 + [1])).round(), "dataset.block="),
    "two slow columns of eight": (
        lambda: visits(3000, 1, width=8)[0].assign(**slow_series(3000, 2, 0.998)),
        "dataset.block=",
    ),
    "a shuffled series with Unix times": (
        lambda: (
            slow_series(2400, 4, 0.99)
            .assign(timestamp=1_700_000_000 + 60 * np.arange(2400))
            .sample(frac=1, random_state=0)
        ),
        "order of column timestamp",
    ),
    "shuffled windows": (windows, "moved by one column"),
    "stacked stations": (stations, "00 rows away"),
    "ids in batches": (in_batches, "dataset.drop=[ticket]"),
}


@pytest.mark.parametrize("name", LESS_PLAIN)
def test_v13_less_plain_dependence_is_asked_about(name):
    make, evidence = LESS_PLAIN[name]
    assert evidence in question_about(make().to_csv(index=False), "dataset.target=y")


def test_v13_blocks_do_not_answer_stacked_stations():
    assert "rows away" in question_about(stations().to_csv(index=False), "dataset.block=100")


def test_v13_a_common_case_with_mixed_labels_is_not_merged():
    table = visits(2000, 1)[0]
    table.iloc[:150, :-1] = 0
    assert "150 of 2,000" in question_about(table.to_csv(index=False), "dataset.merge_copies=true")


def test_v13_redundant_columns_and_an_order_that_is_dropped_are_no_signs():
    generator = np.random.default_rng(0)
    cm, y = generator.normal(170, 9, 2000).round(1), generator.integers(2, size=2000)
    assert not question_about(
        pd.DataFrame({"cm": cm, "inch": (cm / 2.54).round(2), "y": y}).to_csv(index=False)
    )
    sizes = pd.DataFrame(cm[:, None] + generator.normal(0, 0.5, (2000, 3))).add_prefix("side")
    by_size = sizes.assign(cm=cm, y=y).sort_values("cm").to_csv(index=False)
    assert not question_about(by_size, "dataset.drop=[cm]")


def test_v13_quarter_turns_of_an_image_are_merged():
    images = np.random.default_rng(0).integers(256, size=(60, 1, 16, 16), dtype=np.uint8)
    x = np.concatenate([np.rot90(images, turns, (2, 3)) for turns in range(4)])
    settings = {"dataset.merge_copies": True, "prior.epochs": 0, "train.epochs": 0, "certify.draws": 100}
    run = api.train_on(x, np.arange(240) % 2, settings | {"architecture.widths": [4]})
    assert run.result.data.n_train == 60


def test_v13_an_assessment_looks_at_the_models_inputs_and_at_whose_errors_they_are(pbb):
    x, y = (np.repeat(each, 10, axis=0) for each in blobs(60))
    order = np.random.default_rng(0).permutation(600)
    arguments = {"y": y[order], "model": lambda rows: (rows[:, 0] > 0).astype(int), "x": x[order]}
    with pytest.raises(api.InputError, match=r"has only 60 values.*merge_copies=True.*rows of x"):
        api.assess(**arguments)
    assert api.assess(**arguments, merge_copies=True).result.data.n_bound == 60

    whose, labels = order % 100, np.random.default_rng(1).integers(2, size=600)
    table = pd.DataFrame({"name": [f"n{each}" for each in whose], "y": labels, "p": labels ^ (whose < 25)})
    table.to_csv("t.csv", index=False)
    assert_refused(pbb("assess", "t.csv", "--label=y", "--prediction=p"), "--group name")


def test_v13_oversampled_rows_that_are_merged_count_once(pbb):
    table = visits(600, 1)[0].assign(y=np.arange(600) < 120)
    table = pd.concat([table, table[table.y].sample(360, replace=True, random_state=0)])
    assert_refused(pbb(*AUTO, *save_table("t.csv", table)), "360 of 960")
    succeed(pbb, *AUTO, *save_table("t.csv", table), "dataset.merge_copies=true", "hydra.run.dir=run")
    result = read_result(Path("run"))
    assert result["data"]["n_train"] == 600 and 0.2 < result["certificate"]["zero_one"]["value"] < 0.3


def test_v13_a_few_rare_cases_that_fill_their_class_are_copies():
    table = visits(3000, 1)[0].assign(y=np.arange(3000) < 6)
    table = pd.concat([table, table[table.y].sample(300, replace=True, random_state=0)])
    assert "300 of 3,300" in question_about(table.to_csv(index=False))


def test_v13_rows_that_are_equal_by_chance_are_not_merged_in_silence():
    table = pd.DataFrame(np.random.default_rng(0).integers(3, size=(600, 4)), columns=list("abcy"))
    assert not question_about(table.to_csv(index=False))
    assert "equal by chance" in question_about(table.to_csv(index=False), "dataset.merge_copies=true")
    assert "more than chance" in question_about(copied(table, 4).to_csv(index=False))


def test_v13_blocks_that_are_too_short_stop_again_and_a_shuffled_series_is_found_by_its_dates():
    table = hourly(slow_series(2400, 10, 0.99))
    content = table.to_csv(index=False)
    assert "blocks of 20 rows are too short" in question_about(
        content, "dataset.target=y", "dataset.block=20"
    )
    shuffled = table.sample(frac=1, random_state=0).to_csv(index=False)
    for more in ([], ["dataset.block=120"], ["dataset.drop=[time]"]):
        assert "order of column time" in question_about(shuffled, "dataset.target=y", *more)


def test_v13_each_persons_own_series_needs_only_its_group():
    table = pd.concat(slow_series(60, 4, 0.95, seed).assign(patient=seed) for seed in range(40))
    assert not question_about(table.to_csv(index=False), "dataset.target=y", "dataset.group=patient")


def test_v13_every_question_is_asked_at_once_and_the_widest_id_is_named():
    table, whose = visits(300, 4, noise=1)
    table = table.assign(
        visit_id=np.arange(1200) // 2, household_id=whose // 3, patient_id=whose, verdict=table.y
    )
    question = question_about(table.to_csv(index=False), "dataset.target=y")
    for words in (
        "patient_id, visit_id repeat too, and household_id contains them",
        "group=household_id",
        "[verdict]",
    ):
        assert words in question
    crossing = table.assign(household_id=np.arange(1200) % 50).to_csv(index=False)
    assert "household_id cuts across them" in question_about(crossing, "dataset.target=y")


def test_v13_what_the_user_vouches_for_travels_with_the_claim(pbb):
    table = copied(visits(100, 1)[0], 3).assign(verdict=lambda rows: rows.y)
    vouching = ["dataset.independent=true", "dataset.numeric=[verdict]"]
    assert_refused(pbb(*AUTO, *save_table("t.csv", table), vouching[0]), "gives the target away")
    shown = [succeed(pbb, *AUTO, *save_table("t.csv", table), *vouching, "hydra.run.dir=run").out]
    shown += [succeed(pbb, command, "run").out for command in ("table", "export", "verify")]
    for text in (*shown, Path("run/export/certificate.html").read_text()):
        assert "vouched that the examples are independent, although 200 of 300" in flat(text)
        assert "vouched that column verdict is known" in flat(text)


def test_v13_near_copies_of_photos_stop_and_are_merged(pbb, train):
    generator = np.random.default_rng(0)
    for number in range(60):
        photo, folder = (
            generator.uniform(40, 200, (8, 8, 3)),
            Path("photos", generator.choice(["cat", "dog"])),
        )
        folder.mkdir(parents=True, exist_ok=True)
        for version in range(4):
            pixels = photo[:, :: (-1) ** version] * generator.uniform(0.8, 1.2) + generator.normal(
                0, 3, photo.shape
            )
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}_{version}.png")
    data = ["dataset=images", "dataset.path=photos", "architecture=fcn"]
    assert_refused(pbb("train", *data), "100% of the examples have a near-copy", "dataset.merge_copies=true")
    result = train(*data, "dataset.merge_copies=true")
    assert result["data"]["n_train"] == 60 and result["certificate"]["zero_one"]["value"] > 0.5


def test_v13_tuning_and_the_api_stop_too(pbb):
    x, y = (np.repeat(each, 4, axis=0) for each in blobs(100))
    outcome = pbb("tune", *save_arrays("a.npz", x, y), "prior.lr=0.1,0.01", "hydra.run.dir=tuned")
    assert_refused(outcome, "300 of 400")
    assert not Path("tuned").exists()
    with pytest.raises(api.InputError, match="300 of 400"):
        api.train_on(x, y)
    with pytest.raises(api.InputError, match=r"train_on sets dataset.path"):
        api.train_on(x, y, {"dataset.path": "other.npz"})


def test_v13_copied_scores_stop_an_assessment_and_count_once_when_merged(pbb):
    table = scored_cases(200)[["y", "score"]].sample(frac=10, replace=True, random_state=0)
    table.to_csv("t.csv", index=False)
    command = ["assess", "t.csv", "--label=y", "--score=score", "--out=run"]
    assert_refused(pbb(*command), "1,800 of 2,000", "dataset.merge_copies=true")
    succeed(pbb, *command, "dataset.merge_copies=true")
    assert read_result(Path("run"))["data"]["n_bound"] == 200
    with pytest.raises(api.InputError, match="set merge_copies=True"):
        api.assess(table.y, scores=table.score)
    assert api.assess(table.y, scores=table.score, merge_copies=True).result.data.n_bound == 200


def test_v13_errors_that_come_in_runs_stop_an_assessment_and_sorted_ones_do_not():
    series = slow_series(3000, 1, 0.99)
    with pytest.raises(api.InputError, match="errors come in runs"):
        api.assess(series.y, (series.f0 > 0).astype(int))
    for order in (["score"], ["y", "score"], ["y", "guess"]):
        table = scored_cases(2000).round(4).sort_values(order)
        assert (
            api.assess(table.y, table.guess).certificate
            == api.assess(table.y, scores=table.score).certificate
            > 0
        )


def test_v13_of_200_honest_tables_at_most_2_are_stopped():
    questions = {}
    for seed in range(2000, 2200):
        table, is_number = honest_table(seed)
        try:
            questions[seed] = question_about(table.to_csv(index=False), f"dataset.regression={is_number}")
        except api.InputError as error:  # a tiny table may leave nothing to learn from
            assert "no column is left" in str(error) or "only one class" in str(error)
    assert len(questions) > 190 and len(stopped := list(filter(None, questions.values()))) <= 2, stopped


@pytest.mark.skipif(not REAL_TABLES.is_dir(), reason="needs the UCI tables in $PBB_DATA/tables")
def test_v13_of_the_public_tables_only_spambase_and_red_wine_stop():
    settings = {
        "penguins.csv": ["dataset.target=species"],
        "titanic.csv": ["dataset.target=Survived"],
        "ringnorm_data.csv": ["dataset.target=1"],
        "california_housing.csv": ["dataset.target=median_house_value", "dataset.regression=true"],
    }
    stopped = {
        file.name
        for file in REAL_TABLES.iterdir()
        if question_about(file.read_bytes(), *settings.get(file.name, ()))
    }
    assert stopped == {"spambase.data", "winequality-red.csv"}


@pytest.mark.parametrize("more", [[], ["dataset.drop=[time]"]])
def test_v13_rows_in_the_order_of_a_date_give_a_claim_about_that_period(pbb, more):
    table = hourly(visits(480, 1)[0])
    shown = [succeed(pbb, *AUTO, *save_table("t.csv", table), *more, "hydra.run.dir=run").out]
    shown += [succeed(pbb, "export", "run").out, Path("run/export/certificate.html").read_text()]
    shown += [succeed(pbb, "assess", "t.csv", "--label=y", "--score=f0", "--threshold=0").out]
    for text in shown:
        assert "in the period from 2020-01-01 to 2020-01-20, and in no later one" in flat(text)
    assert "covers no later one" in flat(succeed(pbb, "verify", "run").out)
    assert "period" not in succeed(pbb, *AUTO, *save_table("t.csv", table.sample(frac=1, random_state=0))).out


def test_v13_a_requirement_fails_if_the_uncapped_mean_breaks_it(pbb):
    generator = np.random.default_rng(0)
    table = visits(2000, 1, width=2)[0]
    table["y"] = 100 * table.f0 + generator.normal(0, 20, 2000) + 1e6 * (np.arange(2000) % 250 == 0)
    settings = ["dataset.regression=true", "certify.cap=500", "hydra.run.dir=run"]
    outcome = pbb(*AUTO, *save_table("t.csv", table), *settings, "--require", "absolute_error<=100")
    result = read_result(Path("run"))
    assert (
        result["certificate"]["absolute_error"]["value"] * 500
        < 100
        < 1000
        < result["uncapped"]["absolute_error"]
    )
    assert "Without that cap, the mean absolute error" in flat(outcome.out)
    for each in (outcome, pbb("export", "run"), pbb("verify", "run"), pbb("verify", "run/export")):
        assert_refused(each, "is not met", "the mean without the cap is", status=1)
    Path("run/result.json").write_text(json.dumps(result | {"uncapped": {"absolute_error": 50}}))
    assert_fails(pbb("verify", "run"), "uncapped mean")


def test_v13_a_test_set_that_contradicts_the_limit_stops_the_run_and_keeps_its_training(pbb):
    x, y = blobs(100, seed=1)
    data = save_arrays("a.npz", *blobs(400), test=(x, (y + 1) % 3))
    outcome = pbb("train", *TINY, *data, "hydra.run.dir=run")
    assert_refused(outcome, "The test error", "significantly above", "dataset.independent=true")
    assert "confidence" not in outcome.out and not Path("run/result.json").exists()
    resumed = succeed(pbb, "resume", "run", "dataset.independent=true")
    assert "epoch" not in resumed.err and "does not cover data like the test's" in flat(resumed.out)


def test_v13_the_training_data_is_refused_as_a_test_file_and_by_check(pbb):
    table = customers(400)
    command = [
        "train",
        "method=auto",
        "method.learners=[linear]",
        *save_table("a.csv", table),
        "hydra.run.dir=run",
    ]
    table.sample(frac=0.3, random_state=0).to_csv("part.csv", index=False)
    for file in ("a.csv", "part.csv"):
        assert_refused(pbb(*command, f"dataset.test_path={file}"), "are training examples too")
    succeed(pbb, *command)
    succeed(pbb, "export", "run", "--out=sent/export")
    succeed(pbb, "export", "run")
    for folder, file in (
        ("run", "a.csv"),
        ("run", "part.csv"),
        ("run/export", "part.csv"),
        ("sent/export", "a.csv"),
    ):
        assert_refused(pbb("check", folder, file), "cannot test it")
    customers(200, seed=1).to_csv("new.csv", index=False)
    succeed(pbb, "check", "run", "new.csv")


def test_v13_new_rows_with_few_values_are_no_training_data(pbb):
    for seed, name in enumerate(("a.csv", "b.csv")):
        pd.DataFrame(np.random.default_rng(seed).integers(3, size=(500, 5)), columns=list("abcdy")).to_csv(
            name, index=False
        )
    succeed(pbb, *AUTO, "dataset=table", "dataset.path=a.csv", "dataset.test_path=b.csv", "hydra.run.dir=run")
    succeed(pbb, "check", "run", "b.csv")
    assert_refused(pbb("check", "run", "a.csv"), "cannot test it")


def test_v2_weights_that_pbb_exported_must_not_have_seen_the_bound_set(pbb, train):
    Path("net.py").write_text("import torch\n\ndef make():\n    return torch.nn.Linear(6, 3)\n")
    own = ["architecture=custom", "architecture.target=net.py:make"]
    first = train(*own, *save_arrays("a.npz", *blobs(200)))["folder"]
    succeed(pbb, "export", first, "--allow-code")
    start = f"architecture.weights={first}/export/model.safetensors"
    again = ["train", *TINY, *own, "dataset=arrays", "dataset.path=a.npz", "dataset.split_seed=1"]
    assert_refused(pbb(*again, start), "100 examples of the bound set were used")

    Path("copy.safetensors").write_bytes((first / "export" / "model.safetensors").read_bytes())
    assert_refused(pbb(*again, "architecture.weights=copy.safetensors"), "not at hand")
    second = train(*own, *save_arrays("b.npz", *blobs(200, seed=1)), start)["folder"]
    succeed(pbb, "export", second, "--allow-code")
    assert_refused(pbb(*again, f"architecture.weights={second}/export/model.safetensors"), "or its ancestors")
