import bz2
import gzip
import lzma
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import (
    TINY,
    assert_refused,
    customers,
    kinds,
    question_about,
    read_table_split,
    same_tensors,
    save_table,
    stored_tensors,
    zipped,
)

from pbb_cli.data.inputs import read_examples
from pbb_cli.data.table.table import LIMITS
from pbb_cli.errors import InputError
from pbb_cli.runtime.seeds import shuffled_rows
from pbb_cli.settings.datasets import InputSettings

FRAME = customers(120)
CLEAN = FRAME.to_csv(index=False)
SHARED = Path(os.environ.get("PBB_DATA", "/nonexistent")) / "tables"


def assert_same(found, expected):
    torch.testing.assert_close(found.inputs, expected.inputs, equal_nan=True)
    assert torch.equal(found.labels, expected.labels)


def test_columns_are_typed_and_hold_the_files_values():
    split, rows = read_table_split(CLEAN), FRAME.iloc[shuffled_rows(120, 0, "split")]
    assert list(kinds(split).values()) == ["id", "free text", "number", "number", "category", "target"]
    assert split.schema.classes == ("no", "yes") and split.schema.table.columns[4].categories == (
        "",
        "gent",
        "köln",
        "oslo",
    )
    np.testing.assert_allclose(split.train.inputs[:, :2], rows[["age", "income"]], rtol=1e-6)
    assert (
        split.train.inputs[:, 2].tolist()
        == rows.city.map({"Gent": 1, "Köln": 2, "Oslo": 3}).fillna(0).tolist()
    )
    assert split.train.labels.tolist() == (rows.bought == "yes").tolist() and not split.caveats.warnings


def workbook(path):
    with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        pd.DataFrame([["see the next sheet"]]).to_excel(book, sheet_name="Notes", header=False, index=False)
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)


def dressed(pattern, **options):
    return FRAME.assign(income=FRAME.income.map(pattern)).to_csv(index=False, **options)


LINES = CLEAN.splitlines(keepends=True)
VARIANTS = {
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "bars": FRAME.to_csv(index=False, sep="|"),
    "spaces": FRAME.to_csv(index=False, sep=" ", na_rep="NA"),
    "decimal comma": FRAME.to_csv(index=False, sep=";", decimal=","),
    "decimal comma, no header": FRAME.to_csv(index=False, sep=";", decimal=",", header=False),
    "quoted decimal comma": FRAME.to_csv(index=False, decimal=","),
    "thousands": dressed("${:,.2f}".format),
    "thousands with points": dressed(lambda x: f"{x:,.2f} €".translate({44: ".", 46: ","}), sep=";"),
    "no header": FRAME.to_csv(index=False, header=False, na_rep="?"),
    "an index": FRAME.to_csv(),
    "R's row names": FRAME.to_csv(index_label=False),
    "all quoted": FRAME.to_csv(index=False, quoting=1),
    "padded": CLEAN.replace(",", ", "),
    "padded and quoted": FRAME.to_csv(index=False, quoting=1).replace('","', '", "'),
    "aligned": FRAME.assign(name=FRAME.name.str.replace(" ", "_")).fillna("NA").to_string(index=False),
    "some trailing separators": CLEAN.replace("no\n", "no,,\n", 20),
    "a cell of two lines": CLEAN.replace("Name 7,", '"Name\n7",'),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "title and notes": f"Customers, 2024\n\n{CLEAN}\nSource: the shop\n",
    "padded title": f"Customers,,,,,\n,,,,,\n{CLEAN},,,,,\n",
    "Excel's hint": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "units and totals": "".join([LINES[0], ",,years,EUR,,\n", *LINES[1:], "Total,,4000,99999,,\n"]),
    "header again": "".join([*LINES[:50], "\n", LINES[0], *LINES[50:]]),
    "capitals": CLEAN.replace("Oslo", "OSLO.", 3),
    "joined, each with a BOM": "".join(["\ufeff", *LINES[:50], "\ufeff", LINES[0], *LINES[50:]]),
    "a comment with a comma": "".join([*LINES[:50], "# batch 2, day 3\n", *LINES[50:]]),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 unmarked": CLEAN.encode("utf-16-le"),
    "cp1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped({"shop/a.csv": CLEAN, "shop/README": "Hello", "__MACOSX/shop/._a.csv": "\0"}),
    "zipped Parquet": zipped({"a": FRAME.to_parquet()}),
    "a header that ends in a comma": CLEAN.replace("\n", ",\n", 1),
    "JSON Lines": FRAME.to_json(orient="records", lines=True),
    "JSON Lines in UTF-16": FRAME.to_json(orient="records", lines=True, force_ascii=False).encode("utf-16"),
    "indented JSON": FRAME.to_json(orient="records", indent=2),
    "JSON in an envelope": f'{{"count": 120, "tags": ["new"], "rows": {FRAME.to_json(orient="records")}}}',
    **{
        f"JSON by {way}": FRAME.to_json(orient=way)
        for way in ("columns", "index", "split", "table", "values")
    },
    "Parquet": FRAME.to_parquet,
    "workbook": workbook,
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_files_examples(name):
    found, expected = read_table_split(VARIANTS[name]), read_table_split(CLEAN)
    assert_same(found.train, expected.train)
    assert [c.categories for c in found.schema.table.features] == [
        c.categories for c in expected.schema.table.features
    ]


@pytest.mark.parametrize("name", ["decimal comma", "no header", "workbook", "reordered", "dotted labels"])
def test_a_test_file_may_be_saved_in_another_way(name):
    expected = read_table_split(CLEAN, "dataset.test_path=t.dat").test
    more = {
        "reordered": FRAME.iloc[:, ::-1].assign(extra=1).to_csv(index=False),
        "dotted labels": CLEAN.replace("yes\n", "Yes.\n"),
    }
    read_table_split((VARIANTS | more)[name], "dataset.target=bought" if name == "reordered" else "seed=0")
    Path("t.dat").rename("test.dat")
    assert_same(read_table_split(CLEAN, "dataset.test_path=test.dat").test, expected)


def test_each_guess_can_be_overridden():
    split = read_table_split(
        CLEAN, "dataset.target=5", "dataset.categorical=[age]", "dataset.numeric=[1]", "dataset.drop=[income]"
    )
    assert list(kinds(split).values()) == [
        "number",
        "free text",
        "category",
        "excluded",
        "target",
        "category",
    ]
    assert (
        "Rows without a label" in split.caveats.assumptions[0].text
        and len(split.train) == FRAME.city.notna().sum()
    )
    text = "a,b\n" + "".join(f'"{i + 1},{i:03}",{"xy"[i % 2]}\n' for i in (*range(40), 5))
    assert read_table_split(
        text, "dataset.decimal=comma", "dataset.numeric=[a]"
    ).train.inputs.max() == pytest.approx(40.039)
    assert read_table_split(text, "dataset.decimal=point", "dataset.numeric=[a]").train.inputs.max() == 40039
    assert (
        read_table_split(
            text,
            "dataset.decimal=point",
            "dataset.missing=[y]",
            "dataset.classes=[x,z]",
            "dataset.numeric=[a]",
        ).train.n
        == 20
    )
    odd = ("x~y\nnot~this\n" + FRAME.to_csv(index=False, sep="~", header=False)).encode("cp850")
    split = read_table_split(
        odd, "dataset.separator=~", "dataset.skip_rows=2", "dataset.header=false", "dataset.encoding=cp850"
    )
    assert split.schema.table.columns[4].categories[2] == "köln" and len(split.train) == 120


@pytest.mark.parametrize(
    ("content", "overrides", "words"),
    [
        (CLEAN, ["dataset.target=income"], "looks continuous"),
        (CLEAN, ["dataset.target=age"], "looks continuous"),
        (CLEAN, ["dataset.target=name"], "different values"),
        (CLEAN, ["dataset.target=sold"], "Its columns are customer_id, name"),
        (CLEAN, ["dataset.group=city"], "no value in the group column"),
        (CLEAN, ["dataset.drop=[age,income,city]"], "no column is left"),
        (CLEAN, ["dataset.encoding=klingon"], "does not exist"),
        (CLEAN.replace("yes\n", "Yes\n", 1), [], "Spell them alike"),
        ("".join([*LINES[:9], "9,Ann,31,yes\n", *LINES[9:]]), [], r"line 10 \(9, Ann, 31, yes\) has 4 cells"),
        ("".join([*LINES[:9], "9,Lee,Ann,31,5.5,Oslo,yes\n", *LINES[9:]]), [], "line 10 .* has 7 cells"),
        (CLEAN + '121,Ann,3,4,Oslo,"yes', [], "stray quote in line 122"),
        (
            "a,b\n" + "".join(f'"{i % 9 + 1},{i:03}",{i % 2}\n' for i in range(40)),
            [],
            "dataset.decimal=comma",
        ),
        (
            "".join([*LINES[:9], '9,"Ann,3,4,Oslo,no\n', *LINES[9:30], '9,Al",3,4,Oslo,no\n', *LINES[30:]]),
            [],
            "quote in its line 10 .* look like rows",
        ),
        ("a,b\n" + "1,x,y\n2,x,z\n" * 20, [], "header has 2 cells"),
        (CLEAN.replace("no\n", "NA\n"), [], "If that is a class"),
        ("", [], "no rows"),
        (LINES[0], ["dataset.target=bought"], "no rows"),
        ("1\n2\n3\n", [], "one column"),
        (b"\x89PNG\r\n\x1a\n\0\1\2" * 9, [], "not text, but image/png"),
        (b"PAR1 and no more", [], "damaged Parquet"),
        (b"PK\x03\x04 and no more", [], "truncated"),
        (gzip.compress(CLEAN.encode())[:200], [], "truncated"),
        (workbook, ["dataset.sheet=2023"], "Notes, Data"),
    ],
    ids=lambda value: value if isinstance(value, str) and 0 < len(value) < 30 else "",
)
def test_a_bad_table_is_refused_with_its_cause(content, overrides, words):
    with pytest.raises(InputError, match=words):
        read_table_split(content, *overrides)


@pytest.mark.parametrize(
    ("test", "words"),
    [
        (FRAME.drop(columns="age"), "lacks the column age"),
        (FRAME.assign(bought="maybe"), "are not those"),
        (FRAME.assign(age=FRAME.name), "should hold numbers"),
    ],
)
def test_a_test_file_that_does_not_match_is_refused(test, words):
    test.to_csv("test.csv", index=False)
    with pytest.raises(InputError, match=words):
        read_table_split(CLEAN, "dataset.test_path=test.csv")


@pytest.mark.parametrize("noun", ["rows", "columns", "cells"])
@pytest.mark.parametrize("parquet", [False, True])
def test_a_table_past_a_limit_is_refused(monkeypatch, noun, parquet):
    monkeypatch.setitem(LIMITS, noun, 5)
    with pytest.raises(InputError, match=f"limit of 5 {noun}"):
        read_table_split(FRAME.to_parquet if parquet else customers(400).to_csv(index=False))


@pytest.mark.parametrize("end", ["\n", ""])
def test_the_limit_on_rows_is_exact(monkeypatch, end):
    monkeypatch.setitem(LIMITS, "rows", 120)
    assert len(read_table_split(f"Customers\n{CLEAN.rstrip()}{end}").train) == 120
    with pytest.raises(InputError, match="limit of 120 rows"):
        read_table_split(f"{CLEAN}{LINES[1].rstrip()}{end}")


def test_no_setting_of_the_training_file_is_advised_for_a_line_of_the_test_file():
    Path("test.csv").write_text(f"{CLEAN}Source: the shop, 2024\n")
    with pytest.raises(InputError, match="In a test file, remove") as stop:
        read_table_split(CLEAN, "dataset.test_path=test.csv")
    assert "skip_footer" not in str(stop.value)


def test_a_code_in_another_column_does_not_settle_a_targets_decimal_mark():
    frame = pd.DataFrame({"size": np.arange(60) % 7, "price": [f"{120 + row},020" for row in range(60)]})
    with pytest.raises(InputError, match=r"dataset\.decimal"):
        read_table_split(frame.replace({"size": {3: "1,2"}}).to_csv(index=False), "dataset.regression=true")
    months = frame.assign(size=frame["size"].map("{}.2024".format), price=frame.price.str.replace(",", "."))
    with pytest.raises(InputError, match=r"dataset\.decimal"):
        read_table_split(months.to_csv(index=False, sep=";"), "dataset.regression=true")
    content = frame.assign(size=frame["size"] / 4).to_csv(index=False)
    assert read_table_split(content, "dataset.regression=true").train.labels.min() == 120_020


def test_a_target_in_per_cent_and_rs_row_names_are_stated():
    content = FRAME.assign(bought=FRAME.index.map("{}%".format)).to_csv(index_label=False)
    caveats = read_table_split(content, "dataset.regression=true").caveats
    assert [each.id for each in (*caveats.warnings, *caveats.assumptions)] == ["shares", "row_names"]


@pytest.mark.parametrize("points", ["--cap=10", "--tolerance=1", "--require=absolute_error<=5"])
def test_an_error_that_may_be_in_percentage_points_is_refused(pbb, points):
    Path("a.csv").write_text(
        "y,guess\n" + "".join(f"{row * 37 % 101}%,{row * 37 % 97}%\n" for row in range(90))
    )
    command = ("assess", "a.csv", "--label=y", "--prediction=guess", "--metrics=absolute_error,within")
    cap = [] if points.startswith("--cap") else ["--cap=0.5"]
    assert_refused(pbb(*command, *cap, points, "dataset.independent=true"), "percentage points")
    assert pbb(*command, "--cap=0.5", "dataset.independent=true").status == 0


def test_an_awkward_path_and_target_work_and_the_guesses_are_printed(pbb, tmp_path):
    (folder := tmp_path / "données (1)").mkdir()
    data = save_table(
        folder / "a,b=c${x}.csv", customers(300).rename(columns={"bought": "Gekauft? (ja, nein)"})
    )
    outcome = pbb("train", *TINY, *data, "dataset.target=Gekauft? (ja, nein)")
    assert outcome.status == 0 and "Risk certificate" in outcome.out and "Test," not in outcome.out
    for words in (
        "separated by ',', a header; 300 rows",
        "Dropped (named like an id): customer_id",
        "Dropped (text that seldom repeats): name",
    ):
        assert words in outcome.err
    assert_refused(pbb("train", "dataset=table", "dataset.path=absent.csv"), "absent.csv", "no such file")


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["prior=random", "prior.scale_grid=false", "dataset.classes=[no,yes]"],
        ["train.class_weights=balanced"],
    ],
)
def test_v2_types_categories_imputation_and_scaling_ignore_the_bound_set(train, tmp_path, overrides):
    frame = customers(400).astype(object).assign(spare="same")
    first = train(*save_table(tmp_path / "a.csv", frame), "dataset.target=bought", *overrides)
    prior_rows, bound_rows = np.split(shuffled_rows(400, 0, "split"), [first["data"]["n_prior"]])
    frame.loc[bound_rows, ["customer_id", "name", "city", "spare"]] = 7, "Ann", "Lima", "other"
    frame.loc[bound_rows, "income"] = [None if row % 2 else 1e9 for row in bound_rows]
    frame.loc[bound_rows[::3], ["age", "bought"]] = "old", "maybe"
    second = train(*save_table(tmp_path / "b.csv", frame), "dataset.target=bought", *overrides)
    assert len(prior_rows) >= 20 and first["data"]["form"] == second["data"]["form"]
    assert same_tensors(*(stored_tensors(run, "prior.", "fixed.") for run in (first, second)))
    frame.loc[prior_rows, "income"] *= 2
    third = train(*save_table(tmp_path / "c.csv", frame), "dataset.target=bought", *overrides)
    assert not same_tensors(*(stored_tensors(run, "fixed.") for run in (first, third)))


def test_a_useless_certificate_is_warned_of(train, tmp_path):
    frame = customers(300)
    (useless,) = train(*save_table(tmp_path / "a.csv", frame.assign(bought=frame.index % 9 == 0)))["warnings"]
    assert "commonest class, False" in useless


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("PATIENTID", []), ("patient_nbr", ["dataset.drop=[1]"]), ("mrn", ["dataset.group=name"])],
)
def test_a_repeated_id_is_noticed_though_it_is_dropped_or_another_column_is_the_group(name, overrides):
    frame = FRAME.assign(customer_id=FRAME.index % 30).rename(columns={"customer_id": name})
    assert f"dataset.group={name}" in question_about(frame.to_csv(index=False), *overrides)


def test_a_stand_in_for_missing_features_is_an_ordinary_label_and_workbook_numbers_keep_their_points():
    frame = pd.DataFrame({"x": [2.845, -1.0, 3.92] * 20, "y": [1, -1] * 30})
    for content, decimal in (
        (frame.to_csv(index=False), "point"),
        (lambda path: frame.to_excel("t.xlsx", index=False) or Path("t.xlsx").rename(path), "comma"),
    ):
        split = read_table_split(content, "dataset.missing=[-1]", f"dataset.decimal={decimal}")
        assert split.schema.classes == ("-1", "1") and split.train.inputs.nan_to_num(
            0
        ).unique().tolist() == pytest.approx([0, 2.845, 3.92])


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the UCI tables in $PBB_DATA/tables")
def test_adults_test_file_is_read_with_its_title_and_its_full_stops():
    split = read_table_split(
        (SHARED / "adult.data").read_bytes(), f"dataset.test_path={SHARED / 'adult.test'}"
    )
    assert (len(split.train), int(split.train.labels.sum())) == (32_561, 7841)
    assert (len(split.test), int(split.test.labels.sum())) == (16_281, 3846)


def test_new_rows_keep_their_groups_when_that_column_is_called_row():
    frame = customers(300).assign(row=np.arange(300) // 3)
    content = frame.to_csv(index=False)
    schema = read_table_split(content, "dataset.target=bought", "dataset.group=row").schema
    Path("new.csv").write_text(content)
    groups = read_examples(Path("new.csv"), schema, InputSettings(name="table")).groups
    assert groups.tolist() == frame["row"].tolist()
