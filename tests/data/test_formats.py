"""Each kind of file gives the rows that it holds, or is refused by name."""

import gzip
import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support import (
    CASES,
    assert_refused,
    case,
    columns_of,
    kinds,
    question_about,
    read_table_split,
    save_table,
    succeed,
    zipped,
)

from pbb_cli.errors import InputError
from pbb_cli.runtime.seeds import shuffled_rows

PARTS = pd.read_csv(CASES / "header_ends_in_comma.csv", usecols=range(3))


def in_order(split):
    """The inputs, in the file's order."""
    return split.train.inputs.numpy()[np.argsort(shuffled_rows(len(split.train), 0, "split"))]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "Hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def rows_of(frame):
    return [list(frame.columns), *frame.to_numpy().tolist()]


@pytest.mark.parametrize("name", ["header_ends_in_comma.csv", "rows.arff"])
def test_a_file_gives_its_120_rows_under_their_names(name):
    split = case(name, "dataset.target=ok")
    assert kinds(split) == {"width": "number", "tilt": "number", "ok": "target"}
    np.testing.assert_allclose(in_order(split), PARTS[["width", "tilt"]], rtol=1e-6)


def test_json_lines_are_records():
    split = case("rows.jsonl", "dataset.target=ok")
    assert kinds(split) == {"width": "number", "tilt": "number", "zone": "category", "ok": "target"}
    assert (len(split.train), split.schema.classes) == (200, ("no", "yes"))


def test_records_that_are_nested_or_differ_need_a_target_and_are_matched_by_key():
    records = [{"size": {"width": row.width}, "ok": row.ok, "tilt": row.tilt} for row in PARTS.itertuples()]
    del records[0]["tilt"]
    with pytest.raises(InputError, match=r"Set dataset\.target"):
        read_table_split(json.dumps(records))
    split = read_table_split(json.dumps(records), "dataset.target=ok")
    found = pd.DataFrame(in_order(split), columns=[column.name for column in split.schema.table.features])
    np.testing.assert_allclose(found[["size.width", "tilt"]][1:], PARTS[["width", "tilt"]][1:], rtol=1e-6)
    assert np.isnan(found.tilt[0])


@pytest.mark.parametrize("overrides", [[], ["dataset.target=1"]])
def test_libsvm_has_its_label_first(overrides):
    split = case("libsvm.txt", *overrides)
    assert list(kinds(split).values()) == ["target", "number", "number", "number"]
    np.testing.assert_allclose(in_order(split)[:, :2], PARTS[["width", "tilt"]], rtol=1e-6)


@pytest.mark.parametrize("first", ["1 1:NaN 2:1 3:1", "  1.0E0 1:Inf", "1"])
def test_no_first_row_makes_libsvm_pass_for_csv(first):
    assert read_table_split(f"{first}\n{(CASES / 'libsvm.txt').read_text()}").schema.classes == ("-1", "1")


@pytest.mark.parametrize("orient", ["columns", "index"])
def test_the_targets_name_tells_which_keys_of_json_are_the_rows(orient):
    frame = (
        pd.DataFrame(np.random.default_rng(0).normal(size=(40, 60))).add_prefix("x").assign(ok=[0, 1] * 20)
    )
    content = frame.rename(index="r{}".format).to_json(orient=orient)
    assert read_table_split(content, "dataset.target=ok").train.inputs.shape == (40, 60)


def test_new_rows_that_could_be_read_in_two_ways_are_not_read_in_silence(pbb, train):
    folder = train("dataset=table", f"dataset.path={CASES / 'rows.arff'}")["folder"]
    PARTS.assign(ok=None).to_csv("shifted.csv", index_label=False)
    assert_refused(pbb("predict", folder, "shifted.csv"), "header has 3 cells and its rows have 4")
    Path("quoted.csv").write_text('width,tilt,note\n1,2,"big\n3,4,\n5,6,disk 5"\n7,8,\n')
    assert_refused(pbb("predict", folder, "quoted.csv"), "lines that look like rows")
    for text, words in [("width,tilt\n5,1,2\n", "header has 2 cells"), (",1,2\n", "first column is empty")]:
        Path("unclear.csv").write_text(text)
        assert_refused(pbb("predict", folder, "unclear.csv"), words)
    Path("dashes.csv").write_text("width,tilt\n-,-\n" + "1,2\n" * 20)
    assert len(succeed(pbb, "predict", folder, "dashes.csv").out.splitlines()) == 22
    Path("one.csv").write_text("width;tilt\n4,669;1\n")
    assert "4,669 is read as thousands" in pbb("predict", folder, "one.csv").err


def test_the_kind_of_file_is_told_from_the_lines_that_are_not_skipped():
    below = read_table_split('{"source": "shop"}\n' + PARTS.to_csv(index=False), "dataset.skip_rows=1")
    assert len(below.train) == 120


def test_a_control_character_or_any_run_of_spaces_may_separate_cells():
    assert len(read_table_split(PARTS.to_csv(index=False, sep="\x01"), "dataset.separator=\x01").train) == 120
    split = read_table_split("a b ok\n" + '"x\ty" 1 no\n z\t2  yes\n' * 20)
    assert columns_of(split)["a"].categories == ("x y", "z")


def test_a_feature_that_new_libsvm_rows_omit_is_zero(pbb, train):
    folder = train("dataset=table", f"dataset.path={CASES / 'libsvm.txt'}")["folder"]
    Path("sparse.txt").write_text("# new rows\n0\n0 2:0.5 9:1\n")
    Path("dense.csv").write_text("feature 1,feature 2,feature 3\n0,0,0\n0,0.5,0\n")
    sparse, dense = (
        succeed(pbb, "predict", folder, name, "--seed=0") for name in ("sparse.txt", "dense.csv")
    )
    assert sparse.out == dense.out


def test_rows_of_one_libsvm_query_are_noticed():
    content = "".join(f"{index % 2} qid:{index // 4} 1:{index % 7}.5\n" for index in range(200))
    assert "dataset.group='query id'" in question_about(content)


def test_arff_keeps_its_declared_types_and_its_quoted_and_sparse_rows():
    head = (
        "% Parts\n@RELATION parts\n@attribute 'made on' date \"yyyy-MM-dd\"\n@attribute grade {1,2,3}\n"
        "@attribute 'an integer count' integer\n@attribute ok {'no, never',yes}\n@data\n"
    )
    rows = "".join(f"2024-03-{day % 28 + 1:02},{day % 3 + 1},{day % 5}.5,'no, never'\n" for day in range(40))
    split = read_table_split(head + rows + "{0 2024-03-01,2 7,3 yes}\n?,?,?,yes\n" * 10)
    assert kinds(split) == {
        "made on": "date",
        "grade": "category",
        "an integer count": "number",
        "ok": "target",
    }
    assert split.schema.classes == ("no, never", "yes")
    np.testing.assert_equal(in_order(split)[39:42, 2], [4.5, 7, np.nan])


def test_an_old_workbook_and_a_zipped_one_give_what_the_new_one_does():
    expected = case("dates.xlsx").train_sha256
    assert case("dates.xls").train_sha256 == expected
    assert read_table_split(zipped({"a.xlsx": (CASES / "dates.xlsx").read_bytes()})).train_sha256 == expected


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp1252", ["Orléans", "Nîmes", "Köln"]),
        ("cp1250", ["Łódź", "Gdańsk", "Wrocław"]),
        ("koi8-r", ["Москва", "Казань", "Тверь"]),
        ("big5", ["臺北", "高雄", "臺南"]),
        ("cp1251", ["Москва", "Казань", "Тверь"]),
        ("cp932", ["東京", "大阪", "さいたま"]),
        ("utf-32", ["Łódź", "東京", "Köln"]),
    ],
)
def test_the_encoding_is_found(encoding, towns):
    split = read_table_split(PARTS.assign(tilt=towns * 40).to_csv(index=False).encode(encoding))
    assert set(columns_of(split)["tilt"].categories) == {town.lower() for town in towns}


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [("cp1252", ["Málaga", "Coruña", "Århus"]), ("cp1250", ["Plzeň", "Děčín", "Třebíč"])],
)
def test_text_that_fits_two_code_pages_is_asked_about(encoding, towns):
    content = PARTS.assign(tilt=towns * 40).to_csv(index=False).encode(encoding)
    with pytest.raises(
        InputError, match=rf"could be '({'|'.join(towns)})' in {encoding}.*encoding={encoding}"
    ):
        read_table_split(content)
    split = read_table_split(content, f"dataset.encoding={encoding}")
    assert set(columns_of(split)["tilt"].categories) == {town.lower() for town in towns}


def test_one_accent_far_down_a_file_decides_its_encoding():
    content = "a,label\n" + f"{'x' * 4000},no\nz,yes\n" * 600 + "z,sí\n"
    for encoding in ("utf-8", "cp1252"):
        split = read_table_split(content.encode(encoding), "dataset.classes=[no,yes,'sí']")
        assert split.train.labels.max() == 2


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("<?xml version='1.0'?>\n<rows>\n" + "<row a='1' ok='no'/>\n" * 50, "XML or HTML"),
        (PARTS.to_html(), "XML or HTML"),
        ("- a: 1\n  ok: no\n" * 50, "YAML"),
        ("-- A dump\n" + "INSERT INTO parts VALUES (1,2,'no');\n" * 50, "SQL"),
        ("\\begin{tabular}{ll}\n" + "1 & no \\\\\n" * 50, "LaTeX"),
        ("version https://git-lfs.example/spec/v1\nsize 12\n", "Git LFS pointer"),
        (b"SQLite format 3\0" + bytes(100), "sqlite3"),
        (b"%PDF-1.4\n1 0 obj\n", "pdf"),
        (pickle.dumps(PARTS), "it is not text"),
        (zipped({"mimetype": "", "content.xml": ""}), "is not read as a table"),
        (zipped({"x.npy": "", "y.npy": ""}), "dataset=arrays"),
        (zipped({"train.csv": "a", "test.csv": "b"}), "it holds train.csv, test.csv"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "no whole workbook"),
        ('{"a": 1, "ok": "no"}\n{"a": 2, "ok": }\n', "broken in line 2"),
        ("// Parts\n" + '{"a": 1, "ok": "no"}\n' * 50, "broken in line 1"),
        ('{"train": [{"a": 1}], "test": [{"a": 2}]}', "not one table"),
        ("[[1, 2], [3]]", "not one table"),
        (json.dumps({"X": [[1, 0], [2, 1]] * 30, "y": [0, 1] * 30}), "not one table"),
        (PARTS.rename(index="r{}".format).to_json(), "by rows or by columns"),
        ("{'a': 1, 'ok': 'no'}\n" * 50, "JSON is broken"),
        ("yes 1:0.5 2:1\n" * 50, "one label to a row"),
        (
            "@relation a\n@attribute a numeric\n@attribute ok {y,n}\n@data\n1,50%,y\n",
            "line 5 has not one value",
        ),
        (
            "@relation a\n@attribute a numeric\n@attribute ok {y,n}\n@data\n1,y\n2\n",
            "line 6 has not one value",
        ),
        ("1,2 1:0.5\n" * 50, "one label to a row"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_file_that_is_no_table_is_refused_by_name(content, words):
    with pytest.raises(InputError, match=words):
        read_table_split(content)


@pytest.mark.parametrize(
    "content",
    [
        PARTS.to_csv(index=False, header=["[width]", "[tilt]", "[ok]"]),
        PARTS.to_csv(index=False, header=["<WIDTH>", "<TILT>", "<OK>"]),
        PARTS.to_csv(index=False, header=["[1] width", "tilt", "ok [class]"]),
        "---\ntitle: Parts\n---\n" + PARTS.to_csv(index=False),
        "".join(f"{index % 2},2024-01-{index % 28 + 1:02} 12:30\n" for index in range(120)),
    ],
    ids=["brackets", "angles", "numbered", "front matter", "times"],
)
def test_separated_text_that_begins_like_another_format_is_not_taken_for_it(content):
    assert len(read_table_split(content, f"dataset.target={1 if content[0] == '0' else 3}").train) == 120


def test_the_row_that_holds_the_targets_name_is_the_header(pbb, train):
    result = train("dataset=table", f"dataset.path={CASES / 'two_headers.csv'}", "dataset.target=ok")
    assert [column["name"] for column in result["data"]["form"]["table"]["columns"]] == ["ID", *PARTS]
    assert (result["data"]["n_train"], result["data"]["left_out"]) == (120, {"title": 1})
    assert len(succeed(pbb, "predict", result["folder"], CASES / "two_headers.csv").out.splitlines()) == 121
    assert list(kinds(case("two_headers.csv", "dataset.target=Y")))[1:] == ["X1", "X2", "Y"]


def test_a_name_that_two_columns_have_is_refused_with_their_positions(pbb, train):
    data = ["dataset=table", f"dataset.path={CASES / 'two_columns_named_y.csv'}"]
    assert_refused(pbb("train", *data, "dataset.target=y"), "columns 1 and 5 are both called y")
    assert_refused(pbb("train", *data, "dataset.target=1"), "\"dataset.drop=['y (5)']\"")
    result = train(*data, "dataset.target=1", "dataset.drop=['y (5)']")
    succeed(pbb, "predict", result["folder"], CASES / "two_columns_named_y.csv")
    assert "both called" not in pbb("check", result["folder"], CASES / "two_columns_named_y.csv").err


def test_new_rows_that_have_a_features_name_twice_are_refused(pbb, train):
    folder = train("dataset=table", f"dataset.path={CASES / 'rows.arff'}")["folder"]
    Path("new.csv").write_text("width,tilt,width\n50,1,5\n")
    assert_refused(pbb("predict", folder, "new.csv"), "columns 1 and 3 are both called width")


def test_the_first_sheet_that_has_the_target_is_read_and_the_others_are_named():
    first, later = pd.read_excel(CASES / "scratch_sheet.xlsx", None, engine="calamine").items()
    split = case("scratch_sheet.xlsx", "dataset.target=ok")
    assert len(split.train) == len(first[1]) < len(later[1])
    assert f"{first[0]} was read, and not {later[0]}" in split.caveats.warnings[0].text
    assert not case("scratch_sheet.xlsx", f"dataset.sheet={first[0]}").caveats.warnings


def test_a_sheet_that_describes_the_columns_is_not_taken_for_the_table():
    legend = [["column", "meaning"], *([name, f"The part's {name}"] for name in reversed(PARTS.columns))]
    legend += [[f"x{index}", "unused"] for index in range(20)]
    counts = [["ok", "count"], ["no", 60], ["yes", 60]]
    content = workbook(
        Legend=legend, Empty=[], Counts=counts, Hidden=rows_of(PARTS[:60]), Parts=rows_of(PARTS)
    )
    for overrides in ([], ["dataset.target=ok"]):
        assert (
            "Parts was read, and not Legend, Counts, Hidden."
            in read_table_split(content, *overrides).caveats.warnings[0].text
        )


def with_formulas(stored):
    """As a program writes them that does not compute them, or that does."""
    frame = PARTS.assign(tilt=[f"=A{row}*2" for row in range(2, 122)])
    archive = zipfile.ZipFile(io.BytesIO(workbook(Parts=rows_of(frame))))
    members = {name: archive.read(name) for name in archive.namelist()}
    return zipped({name: re.sub(rb"<v ?/>|<v></v>", stored, part) for name, part in members.items()})


@pytest.mark.parametrize("stored", [b"<v/>", b"<v>0</v>"])
def test_a_formula_with_no_stored_value_is_named(stored):
    split = read_table_split(with_formulas(stored))
    assert columns_of(split)["tilt"].reason == "formulas with no stored value"
    assert "formula in B2, B3, B4 and 117 more" in split.caveats.warnings[0].text
    with pytest.raises(InputError, match="column tilt, has formulas"):
        read_table_split(with_formulas(stored), "dataset.target=tilt")


def test_a_formula_that_was_computed_is_its_value():
    split = read_table_split(with_formulas(b"<v>3</v>"), "dataset.numeric=[tilt]")
    assert set(in_order(split)[:, 1]) == {3} and "formula" not in str(split.caveats.warnings)


def test_a_comma_may_end_a_row_of_arff():
    content = (CASES / "rows.arff").read_text()
    assert (
        read_table_split(content.replace("no\n", "no,\n", 3)).train_sha256 == case("rows.arff").train_sha256
    )


def test_a_stray_quote_between_tabs_is_text():
    rows = ['ham\t"Sorry, later\n', "spam\tWin now\n", 'ham\tShe said "no" twice\n', 'spam\tA 5" screen\n']
    split = read_table_split("".join(rows * 30), "dataset.target=1")
    assert len(split.train) == 120 and '"sorry, later' in columns_of(split)["2"].categories
    with pytest.raises(InputError, match="stray quote in line 122"):
        read_table_split(PARTS.to_csv(index=False, sep="\t", quoting=1) + '"1\t2\tno\n')


def test_a_name_that_a_stacked_header_repeats_gets_advice_that_keeps_the_names():
    rows = "".join(f"{index / 8},{index % 3},{index % 40},{index % 4}\n" for index in range(120))
    content = f"Harbour,Harbour,Harbour,Harbour\nheat,heat,damp,damp\n,quality,,quality\n{rows}"
    for settings in (["dataset.target=heat"], ["dataset.target=1"]):
        with pytest.raises(InputError, match=r"dataset\.skip_rows=1"):
            read_table_split(content, "dataset.regression=true", *settings)
    split = read_table_split(content, "dataset.regression=true", "dataset.target=1", "dataset.skip_rows=1")
    assert (list(kinds(split)), len(split.train)) == (["heat", "heat (2)", "damp", "damp (4)"], 120)


def with_a_far_cell():
    book = openpyxl.load_workbook(io.BytesIO(workbook(Parts=rows_of(PARTS))))
    book.active["XFD1048576"] = "x"
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (with_a_far_cell, "100 million cells"),
        (
            lambda: json.dumps([{"y": 0, "counts": {f"w{index}": 1}} for index in range(15_000)]),
            "omitted cells",
        ),
        (lambda: json.dumps({f"w{index}": {str(index): 1} for index in range(15_000)}), "omitted cells"),
        (lambda: "".join(f"1 {index}:1\n" for index in range(15_000)), "omitted cells"),
        (lambda: "1 1:0.5 1000000000:1\n" * 50, "Number them from 1"),
        (
            lambda: "@relation a\n" + "@attribute a real\n" * 15_000 + "@data\n" + "{}\n" * 15_000,
            "omitted cells",
        ),
        (lambda: gzip.compress(b"a,y\n" + b"x" * 2**24 + b",1\n", 1), "4 MiB"),
        (lambda: "a," * 9999 + "y\n" * 2 + "\n" * 200_000, "1,000,000,000 cells"),
    ],
)
def test_a_small_file_that_stands_for_a_huge_table_is_refused_by_its_limit(make, words):
    with pytest.raises(InputError, match=f"t.dat: .*limit of .*{words}"):
        read_table_split(make(), "dataset.target=y")


def test_new_rows_keep_every_line_that_could_be_one(pbb, train):
    frame = PARTS.assign(tilt=pd.date_range("2024-01-01 10:00", periods=120, freq="61min").astype(str))
    frame = frame.sample(frac=1, random_state=0)
    folder = train(*save_table("a.csv", frame[["tilt", "ok"]]), "dataset.independent=true")["folder"]
    Path("spaced.csv").write_text("tilt\n2024-01-02 10:00\n2024-01-03 11:00\n")
    Path("sparse.csv").write_text("2024-01-02,\n2024-01-03 11:00,no\n")
    for name in ("spaced.csv", "sparse.csv"):
        outcome = succeed(pbb, "predict", folder, name)
        assert len(outcome.out.splitlines()) == 3 and "title" not in outcome.err
