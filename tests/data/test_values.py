"""A value means the same from CSV, a workbook, Parquet and a DataFrame."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import CASES, assert_refused, read_table_split

from pbb_cli import api
from pbb_cli.data.table import dates
from pbb_cli.data.table.meaning import meanings, positions_in
from pbb_cli.errors import InputError
from pbb_cli.runtime.seeds import shuffled_rows

BRIEF = {"dataset": "table", "prior.epochs": 30, "train.epochs": 1, "certify.draws": 3000}


def test_a_run_on_a_workbook_of_dates_predicts_and_verifies_from_its_csv():
    run = api.train(BRIEF | {"dataset.path": CASES / "dates.xlsx", "dataset.numeric": ["month"]})
    workbook, text = (run.predict(CASES / name, predictor="mean") for name in ("dates.xlsx", "dates.csv"))
    np.testing.assert_array_equal(workbook.probabilities, text.probabilities)
    assert np.mean(pd.read_csv(CASES / "dates.csv").y != text.labels) < run.certificate < 0.1
    assert api.load(run.folder, {"dataset.path": CASES / "dates.csv"}).verify(draws=500).passed


def visits(count=200):
    generator = np.random.default_rng(0)
    columns = {
        "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(generator.integers(700, size=count), "D"),
        "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(generator.integers(10**5, size=count), "min"),
        "rate": generator.integers(1, 99, size=count) / 100,
        "dose": generator.choice([0.5, 1.25, 2], count),
        "town": generator.choice(["Köln", "İzmir", "Århus"], count),
        "member": generator.random(count) < 0.5,
    }
    return pd.DataFrame(columns).assign(y=lambda rows: np.where(rows.day > "2024", "late", "early"))


def test_every_way_of_saving_new_rows_gives_the_same_predictions():
    frame = visits()
    frame.to_excel("a.xlsx", index=False)
    run = api.train(
        BRIEF | {"dataset.path": "a.xlsx", "dataset.categorical": ["dose"], "dataset.numeric": ["day"]}
    )
    assert [column.kind for column in run.result.data.form.table.features[:3]] == ["date", "date", "number"]
    frame.to_parquet("a.parquet")
    frame.to_csv("iso.csv", index=False)
    frame.to_csv("german.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    frame.to_csv("american.csv", index=False, date_format="%m/%d/%y %I:%M %p")
    frame.to_csv("words.csv", index=False, date_format="%d %b %Y %H:%M:%S")
    shown = frame.assign(
        rate=frame.rate.map("{:.0%}".format),
        dose=frame.dose.map("{:.3f}".format),
        town=[unicodedata.normalize("NFD", town.upper()) for town in frame.town],
        member=frame.member.map({True: "TRUE", False: "FALSE"}),
    )
    shown.to_csv("shown.csv", index=False)
    zoned = frame.assign(seen=frame.seen.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"))
    zoned.to_parquet("zoned.parquet")
    expected = run.predict("a.xlsx", predictor="mean")
    for data in (
        frame,
        zoned,
        frame.assign(day=frame.day.dt.date),
        *Path().glob("*.csv"),
        *Path().glob("*.parquet"),
    ):
        found = run.predict(data, predictor="mean")
        np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-5, err_msg=str(data))
    for copy in ("a.parquet", "iso.csv"):
        assert read_table_split(Path(copy).read_bytes()).train_sha256 == run.result.data.train_sha256


def test_day_and_month_are_asked_for_when_nothing_tells_them_apart(pbb, train):
    frame = pd.read_csv(CASES / "dates.csv", parse_dates=["month"])
    frame.to_csv("a.csv", index=False, date_format="%d/%m/%Y")
    assert_refused(
        pbb("train", "dataset=table", "dataset.path=a.csv"), "column month", "dataset.dates=day_first"
    )
    told = read_table_split(Path("a.csv").read_bytes(), "dataset.dates=day_first")
    assert told.train.inputs.equal(read_table_split((CASES / "dates.csv").read_bytes()).train.inputs)

    folder = train("dataset=table", f"dataset.path={CASES / 'dates.xlsx'}", "dataset.numeric=[month]")[
        "folder"
    ]
    assert_refused(pbb("predict", folder, "a.csv"), "day or the month first")
    told, plain = ["a.csv", "dataset.dates=day_first"], [CASES / "dates.csv"]
    assert pbb("predict", folder, *told, "--seed=0").out == pbb("predict", folder, *plain, "--seed=0").out


def test_v2_the_bound_set_does_not_settle_the_order_of_a_date():
    days = np.array([f"0{index % 9 + 1}/02/2024" for index in range(40)])
    days[shuffled_rows(40, 0, "split")[20:]] = "25/02/2024"
    with pytest.raises(InputError, match="day or the month first"):
        read_table_split(pd.DataFrame({"day": days, "y": np.arange(40) % 2}).to_csv(index=False))


def test_a_year_of_two_digits_that_may_come_first_is_asked_for():
    frame = pd.DataFrame({"day": pd.date_range("2024-03-01", periods=60), "y": np.arange(60) % 2})
    short = frame.to_csv(index=False, date_format="%y-%m-%d")
    with pytest.raises(InputError, match="year first or last"):
        read_table_split(short)
    due = read_table_split(frame.to_csv(index=False)).train.inputs
    assert read_table_split(short, "dataset.dates=year_first").train.inputs.equal(due)
    assert read_table_split(frame.to_csv(index=False, date_format="%d-%m-%y")).train.inputs.equal(due)


def test_new_dates_that_are_read_in_the_order_of_training_get_a_notice(pbb, train):
    visits()[["day", "y"]].to_csv("a.csv", index=False, date_format="%d/%m/%Y")
    Path("b.csv").write_text("day,y\n01/02/2024,late\n")
    folder = train("dataset=table", "dataset.path=a.csv", "dataset.numeric=[day]")["folder"]
    assert "01/02/2024 are read as day_first" in pbb("predict", folder, "b.csv").err
    assert "are read as" not in pbb("predict", folder, "a.csv").err


def test_dates_that_are_written_in_two_ways_are_refused():
    with pytest.raises(InputError, match="written in two ways"):
        read_table_split("day,y\n" + "25/02/2024,a\n02/26/2024,b\n" * 20)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-03-05T18:00:00.000Z", "2024-03-05 18:00:00"),
        ("2024-03-05 01:00:00+02:00", "2024-03-04 23:00:00"),
        ("March 5, 2024 12:30 AM", "2024-03-05 00:30:00"),
        ("5-Mar-24", "2024-03-05"),
        ("5-Mar-55", "1955-03-05"),
        ("2024-03", "2024-03-01"),
        ("25.3.2024", "2024-03-25"),
        ("05/03/2024", None),
        ("2024-02-30", None),
        ("9999-12-31 23:59:59-05:00", None),
        ("1.2.10", None),
        ("2024", None),
        ("20240305", "2024-03-05"),
        ("20241305", None),
        ("Sept 2024", "2024-09-01"),
        ("2024 Feb 29", "2024-02-29"),
        ("31 Smarch 2024", None),
    ],
)
def test_a_date_has_one_spelling(text, expected):
    assert dates.iso_spellings([text]).get(text) == expected


def test_iso_dates_are_the_same_days_alone_as_among_dates_in_other_spellings():
    texts = ["2024-02-29", "1931-07-04 23:59:07", "2001-01-01T00:01", "0001-01-01", "9999-12-31", "NA"]
    for more in ([], ["2023-02-29"], ["2020-01-01T10"]):
        alone = dates.days(pa.array([*texts, *more]), ["NA"], None)
        among = dates.days(pa.array([*texts, *more, "1 May 2024"]), ["NA"], None)
        np.testing.assert_array_equal(alone, among[:-1])
        assert alone[0] == 19_782 and np.isnan(alone[3:]).all()


def test_text_is_matched_by_its_spelling_first_and_then_by_its_meaning():
    known = ["007", "7", "0.5", "köln", "12:30:00", "100"]
    found = positions_in(known, ["007", "7.00", "50%", "KO\u0308LN", "12:30", "1e2", "0,500", "koln"])
    assert found == [0, -1, 2, 3, 4, 5, -1, -1]
    assert len({*meanings(["1" * 30, "1" * 29 + "2"])}) == 2


def test_accents_are_composed_whatever_pyarrow_does(monkeypatch):
    monkeypatch.delattr(pa.compute, "utf8_normalize")
    split = read_table_split("town,y\n" + "Ko\u0308ln,e\u0301te\u0301\nKöln,été\nGent,hiver\n" * 20)
    assert (split.schema.table.columns[0].categories, split.schema.classes) == (
        ("gent", "köln"),
        ("hiver", "été"),
    )
