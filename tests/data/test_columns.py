"""What each column of a table is taken for: a number, an id or a copy of the target."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import (
    CASES,
    blobs,
    case,
    columns_of,
    customers,
    flat,
    question_about,
    read_table_split,
    save_arrays,
    save_table,
    succeed,
)

from pbb_cli import api
from pbb_cli.runtime.seeds import shuffled_rows

BRIEF = {"dataset": "table", "prior.epochs": 40, "train.epochs": 1, "certify.draws": 3000}


def with_column(name, values):
    """What a column is taken for, beside a feature and a target that have nothing to do with it."""
    generator = np.random.default_rng(0)
    others = {"noise": generator.normal(size=len(values)), "ok": generator.choice(["no", "yes"], len(values))}
    return columns_of(read_table_split(pd.DataFrame({name: values} | others).to_csv(index=False)))[name]


def test_an_index_that_was_saved_twice_gives_nothing_away():
    run = api.train(BRIEF | {"dataset.path": CASES / "index_saved_twice.csv"})
    assert [column.reason for column in run.result.data.form.table.columns[:2]] == ["a row number"] * 2
    assert run.certificate > 0.5


SPARSE = np.sort(np.random.default_rng(0).choice(10**6, 120, replace=False))


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("income", SPARSE, "number"),
        ("income", SPARSE[::-1], "number"),
        ("Sample code", SPARSE, "id"),
        ("level_0", SPARSE[::-1], "id"),
        ("X", SPARSE, "id"),
        ("level_1", np.arange(120) % 40, "number"),
        ("level_0", [f"dept{index % 4}" for index in range(120)], "category"),
        ("first", np.arange(120) + 5000, "id"),
        ("first", np.arange(20), "id"),
        ("first", np.random.default_rng(0).permutation(120), "id"),
        ("NO", np.arange(120) % 40, "number"),
    ],
)
def test_a_row_number_is_told_from_a_measurement(name, values, kind):
    assert with_column(name, values).kind == kind


def test_the_column_that_a_file_is_sorted_by_is_a_feature():
    split = case("sorted_by_income.csv")
    assert columns_of(split)["income"].kind == "number"
    content = (CASES / "sorted_by_income.csv").read_bytes()  # but row numbers would look just the same
    assert "dataset.numeric=[income]" in question_about(content)
    assert not question_about(content, "dataset.numeric=[income]")


@pytest.mark.parametrize(
    ("file", "name", "word"), [("dashes_for_gaps.csv", "width", "-"), ("infinities.csv", "f0", "inf")]
)
def test_a_word_that_stands_for_a_missing_number_is_named(pbb, file, name, word):
    outcome = succeed(pbb, "train", "dataset=table", f"dataset.path={CASES / file}", "train.epochs=1")
    assert f"With '{word}' for a missing value: {name}" in outcome.err
    split, cells = case(file), pd.read_csv(CASES / file, dtype=str)[name]
    assert columns_of(split)[name].kind == "number" and columns_of(split)[name].has_gaps
    assert split.train.inputs[:, 0].isnan().sum() == cells.str.endswith(word).sum() > len(cells) / 10


@pytest.mark.parametrize(
    ("values", "kind", "stand_ins"),
    [
        (["2", "3", "4", "more"] * 30, "category", ()),
        ([*range(2, 11), *"JQKA"] * 20, "category", ()),
        ([f"{index}.5" if index % 4 == 0 else "n.a." for index in range(120)], "number", ("n.a.",)),
        (
            [f"2024-03-{index % 28 + 1:02}" if index % 3 else "never" for index in range(120)],
            "date",
            ("never",),
        ),
        ([f"V{index}" if index % 4 == 0 else f"{index}" for index in range(120)], "free text", ()),
        ([f"see order {index}" if index % 4 == 0 else f"{index}.5" for index in range(120)], "number", ()),
        (pd.date_range("2015-01-01", periods=120).strftime("%Y%m%d"), "date", ()),
    ],
)
def test_words_are_stand_ins_only_among_many_values(values, kind, stand_ins):
    column = with_column("a", values)
    assert (column.kind, column.stand_ins) == (kind, stand_ins)


def test_large_and_close_numbers_are_learnt_from_as_small_ones_are():
    frame = pd.read_csv(CASES / "unix_time.csv")
    frame.assign(unix_time=frame.unix_time - 1_700_000_000).to_csv("small.csv", index=False)
    large, small = (
        api.train(BRIEF | {"dataset.path": path}) for path in (CASES / "unix_time.csv", "small.csv")
    )
    assert large.certificate == pytest.approx(small.certificate, abs=0.02) and large.certificate < 0.15
    assert small.result.data.form.table.columns[0].offset == 0
    assert not large.result.warnings and not large.predict(frame).warnings
    assert "range of 17000000" in large.predict(frame.assign(unix_time=1000 * frame.unix_time)).warnings[0]


def test_v2_the_bound_set_decides_no_offset_and_no_stand_in():
    frame = pd.read_csv(CASES / "unix_time.csv").astype(object)
    before = columns_of(read_table_split(frame.to_csv(index=False)))
    frame.loc[shuffled_rows(400, 0, "split")[200:], ["unix_time", "x"]] = 5, "-"
    after = columns_of(read_table_split(frame.to_csv(index=False)))
    assert list(map(vars, before.values())) == list(map(vars, after.values())) and after["unix_time"].offset


def test_an_exports_script_reads_offsets_and_stand_ins_as_pbb_does(pbb, train):
    frame = pd.read_csv(CASES / "unix_time.csv")
    data = save_table(Path("a.csv"), frame.assign(x=frame.x.where(frame.index % 3 > 0, "-")))
    export = train(*data, "prior.epochs=30")["folder"] / "export"
    succeed(pbb, "export", export.parent)
    labels = pd.Series(succeed(pbb, "predict", export, "a.csv").out.splitlines()[1:]).str.split(",").str[1]
    script = [sys.executable, export / "predict.py"]
    assert subprocess.check_output([*script, "a.csv"], text=True).split() == labels.tolist()
    assert (labels == frame.y).mean() > 0.9 and b"all 5 examples" in subprocess.check_output(script)


def test_an_array_that_float32_blurs_is_warned_of(train):
    x, y = blobs(100)
    data = save_arrays("a.npz", x + np.array([0, 1.7e9, 0, 0, 0, 0]), y)
    assert "column 2 of x are too large" in train(*data)["warnings"][0]
    assert not any(
        "float32" in text for text in train(*save_arrays("b.npz", x / np.float64(3), y))["warnings"]
    )


def test_a_copy_of_the_label_is_named_with_advice_that_keeps_what_is_dropped():
    content = (CASES / "label_copy.csv").read_bytes()
    assert "Column ok_code gives the target away" in (question := question_about(content))
    assert '"dataset.drop=[ok_code]"' in question and not question_about(content, "dataset.drop=[ok_code]")

    frame = customers(200).assign(verdict=lambda rows: rows.bought.str.upper())
    question = question_about(frame.to_csv(index=False), "dataset.target=bought", "dataset.drop=[age]")
    assert "dataset.drop=[age,verdict]" in question


def test_a_numeric_target_in_another_unit_is_a_copy():
    frame = customers(200).assign(log_income=lambda rows: np.log(rows.income))
    settings = ("dataset.target=income", "dataset.regression=true")
    assert "Column log_income gives the target away" in question_about(frame.to_csv(index=False), *settings)
    assert not question_about(customers(200).to_csv(index=False), *settings)


@pytest.mark.parametrize(
    "declared", ["classes=[0.0,1.0]", "classes=['0.0','1.0']", "classes=[0,1]", "binary=[['0.0'],[1.0]]"]
)
def test_labels_may_be_declared_as_a_file_of_floats_spells_them(declared):
    split = case("float_labels.csv", f"dataset.{declared}")
    assert split.train.labels.equal(case("float_labels.csv").train.labels) and not split.caveats.warnings


def test_labels_and_stand_ins_may_be_fractions():
    content = "a,y\n" + "".join(
        f"{-9.99 if i % 4 == 0 else i / 8},{[0.5, 1.5][i % 3 > 0]}\n" for i in range(40)
    )
    split = read_table_split(content, "dataset.classes=[1.5,0.5]", "dataset.missing=[-9.99]")
    assert (split.train.labels.sum(), split.train.inputs.isnan().sum()) == (14, 10)


def test_each_dropped_column_is_in_the_result_with_its_reason(train):
    frame = customers(200).assign(empty=None, same=7, row=range(200))
    result = train(*save_table(Path("a.csv"), frame), "dataset.target=bought", "dataset.drop=[city]")
    columns = result["data"]["form"]["table"]["columns"]
    assert {column["name"]: column["reason"] for column in columns if column["reason"]} == {
        "customer_id": "named like an id",
        "name": "text that seldom repeats",
        "city": "dataset.drop",
        "empty": "no values",
        "same": "one value",
        "row": "a row number",
    }
    assert "empty (no values); same (one value)" in flat(result["out"])
