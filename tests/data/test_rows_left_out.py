"""V11: the order of a file's rows never decides which are used, and those that are not are counted."""

import csv
import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import customers, read_table_split

from pbb_cli.config.compose import plan
from pbb_cli.data.table.labelled import read_training_table
from pbb_cli.errors import InputError

ROWS = "".join(f"{index % 7}.5,{index % 5},{'yes' if index % 3 else 'no'}\n" for index in range(40))
DIGITS = "".join(f"{index % 7}.5,{index % 5},{'ab'[index % 2]},{index % 4}\n" for index in range(40))
LABELS = (["yes", "no"], ["0", "1"], ["#1", "#2"], ["total", "part"], ["a b", "c"], ["1", "2", "3"])


def awkward_table(generator):
    """Rows that look like titles, units, notes, totals or a header, all with ordinary labels."""
    count, width = int(generator.choice([30, 90, 700])), int(generator.integers(1, 7))
    pools = (
        [f"{value:.2f}" for value in generator.normal(size=50)],
        [str(value) for value in range(9)],
        ["red", "green", "Total", "mean", "#3", "kg"],
    )
    columns = [generator.choice(pools[generator.integers(3)], count) for _ in range(width)]
    cells = np.array(columns, dtype=object).T
    cells[generator.random(cells.shape) < generator.choice([0, 0.3])] = ""
    cells[generator.random(count) < generator.choice([0, 0.2, 0.5])] = ""
    # One word and a label could be a header, as x,y is above the classes y and n. That stops a run.
    for row in generator.integers(count, size=generator.integers(3) if width > 1 else 0):
        cells[row] = generator.choice(["unknown", "Total", "# none", "Sum"])
    target = int(generator.choice([0, width]))
    labels = generator.permutation(np.resize(LABELS[generator.integers(len(LABELS))], count))
    return np.insert(cells, target, labels, axis=1).tolist(), target


@pytest.mark.parametrize("seed", [*range(60), 294])
def test_shuffling_or_sorting_a_table_never_changes_how_many_rows_are_used(seed):
    generator = np.random.default_rng(seed)
    rows, target = awkward_table(generator)
    width, separator = len(rows[0]), str(generator.choice([",", ";", "\t"]))
    top = [[f"column {chr(65 + index)}" for index in range(width)]] if generator.random() < 0.5 else []
    if generator.random() < 0.3 and top:
        top = [["The figures for last year"], [], *top]
    keys = [
        lambda row: generator.random(),
        lambda row: sum(map(bool, row)),
        lambda row: sum(cell[:1].isalpha() for cell in row),
        lambda row: row[-1],
        lambda row: row,
    ]
    config = plan(["dataset=table", "dataset.path=t.csv", f"dataset.target={target + 1}"]).jobs[0].config
    questions = 0
    for key in keys:
        for reverse in (False, True):
            with Path("t.csv").open("w", newline="") as file:
                csv.writer(file, delimiter=separator).writerows(
                    [*top, *sorted(rows, key=key, reverse=reverse)]
                )
            try:
                read = read_training_table(Path("t.csv"), config.dataset)
            except InputError as error:
                assert "could be a header or an example" in str(error)
                read = read_training_table(Path("t.csv"), replace(config.dataset, header=bool(top)))
                questions += 1
            assert len(read.examples) == len(rows), Path("t.csv").read_text()[:300]
    assert questions <= 2


def test_a_sorted_workbook_keeps_its_sparse_rows():
    frame = pd.read_csv(io.StringIO(",,no\n,,yes\n" * 5 + ROWS), header=None)
    frame.to_excel("a.xlsx", index=False, header=False)
    assert len(read_table_split(Path("a.xlsx").read_bytes()).train) == 50


def advised(content, *overrides):
    """The split under the last setting that the stop advises."""
    with pytest.raises(InputError) as stop:
        read_table_split(content, *overrides)
    return read_table_split(content, *overrides, re.findall(r"dataset\.\w+=\w+", str(stop.value))[-1])


def test_units_below_the_header_are_left_out_and_stated():
    split = read_table_split(f"a,b,ok\nmm,deg,verdict\n{ROWS}")
    assert (len(split.train), split.caveats.left_out, split.schema.classes) == (
        40,
        {"units": 1},
        ("no", "yes"),
    )
    assert "verdict" in split.caveats.assumptions[0].text


@pytest.mark.parametrize(
    ("content", "overrides", "left_out"),
    [
        (f"a,b,ok\n{ROWS}Total,80,27\n", [], {"skipped": 1}),
        (f"a,b,ok\n{ROWS}\nTotal,80,27\nMean,2,0.7\n\nSource: us\n", [], {"skipped": 3, "blank": 2}),
        (
            f"a,b,ok\n{ROWS}Total,80,\nMean,2,\n",
            ["dataset.target=b", "dataset.regression=true"],
            {"skipped": 2},
        ),
        (f"a,b,ok\n{ROWS}Source: the shop, 2024\n", [], {"skipped": 1}),
        (f"a,b,ok\n{ROWS}12\n", [], {"skipped": 1}),
        (f",,Sheet,1\nw,x,y,z\n{DIGITS}", [], {"skipped": 1}),
        (f"Seen,,,v\nSent,,,v\nw,x,y,z\n{DIGITS}", [], {"skipped": 2}),
        (f"3\n{DIGITS}", [], {"skipped": 1}),
        (f"Data set number 1\n{DIGITS}", [], {"skipped": 1}),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_a_line_that_could_be_an_example_stops_the_run_with_the_setting_that_skips_it(
    content, overrides, left_out
):
    split = advised(content, *overrides)
    assert (len(split.train), split.caveats.left_out) == (40, left_out)


@pytest.mark.parametrize("line", ["mm,deg,verdict\n", "Total,80,27\n", "4.5,yes\n"])
def test_no_advice_skips_examples_with_an_odd_line_among_them(line):
    lines = ROWS.splitlines(keepends=True)
    with pytest.raises(InputError, match=r"line 37 .* If not, remove it\.$"):
        read_table_split("".join(["a,b,ok\n", *lines[:35], line, *lines[35:]]))


def test_a_line_that_looks_like_totals_is_an_example_on_request():
    content = f"a,b,ok\n{ROWS}Total,80,27\n"
    assert len(read_table_split(content, "dataset.classes=[no,yes,27]").train) == 41
    numeric = ("dataset.target=b", "dataset.regression=true", "dataset.skip_footer=0")
    assert len(read_table_split(content, *numeric).train) == 41


def test_a_line_is_numbered_as_an_editor_numbers_it():
    with pytest.raises(InputError, match="line 44 "):
        read_table_split(f'a,b,ok\n"1\n",2,no\n{ROWS}4.5,yes\n')


def test_every_row_that_is_left_out_is_counted_in_the_result(train):
    Path("a.csv").write_text(
        f"Parts\na,b,ok\n{ROWS}\n1,2,\na,b,ok\n{ROWS}" + "1,2,maybe\n" * 3 + "See the notes\n"
    )
    result = train(
        "dataset=table",
        "dataset.path=a.csv",
        "dataset.binary=[[yes],[no]]",
        "dataset.limit=70",
        "dataset.target=ok",
        "dataset.independent=true",
    )
    reasons = {"title": 1, "blank": 1, "unlabelled": 1, "repeated_header": 1, "note": 1, "other_class": 3}
    assert result["data"]["left_out"] == reasons | {"limit": 10} and result["data"]["n_train"] == 70
    assert "3 of other classes" in " ".join(result["out"].split())


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (f"a,b,ok\n{ROWS}yes\n", "line 42 .* has 1 cells"),
        (f"a,b,ok\n#7,yes\n{ROWS}", "line 2 .* has 2 cells"),
        ("a,label\n" + "x,yes\nz,no\n" * 20 + "paris;yes\n", "line 42 .* has 1 cells"),
        (f"a,b,ok\n{ROWS}" + "1.5 2 rare\n" * 11, "line 42 .* has 1 cells"),
        ('a,label\n1,no\n2,yes\n"' + "3,no\n" * 11 + '4",yes\n', "quote in its line 4 "),
        (f",,no\na,b,ok\n{ROWS}", "stands above the header"),
        (f'a,b,ok\n{ROWS}1,2,"no\n\n' + "3,4,rare\n" * 3 + '5,6,rare"\n', "quote in its line 42 "),
        (f"a,b,ok\n{ROWS}" + "--- a,yes\n" * 3, "line 42 .* has 2 cells"),
        (f"a,b,ok\n{ROWS}# 1 fan, really,2,rare\n", "line 42 .* has 4 cells"),
        ("id,b,ok\n" + "".join(f"{index},{index % 2},no,yes\n" for index in range(40)), "header has 3 cells"),
        (
            "file,b,ok\n" + "".join(f"{index}.png,{index % 2},no,yes\n" for index in range(40)),
            "header has 3 cells",
        ),
        (
            f"a,b,ok,\n{ROWS}".replace("\n", ",\n").replace(",,", ",") + "1, 2,3,no,\n",
            "line 42 .* has 5 cells",
        ),
        (f'a,b,ok\n{ROWS}1,"2,no\n3,4",yes\n', "quote in its line 42 "),
    ],
    ids=[
        "a label alone",
        "like a comment",
        "another separator",
        "a new class",
        "two columns joined",
        "above the header",
        "a whole class in quotes",
        "like a rule",
        "like a long comment",
        "a name is missing",
        "no name for the last column",
        "shifted onto an empty cell",
        "joined by a quote",
    ],
)
def test_a_labelled_line_that_cannot_be_read_is_refused_and_not_skipped(content, words):
    with pytest.raises(InputError, match=words):
        read_table_split(content)


@pytest.mark.parametrize(
    ("content", "header", "rows"),
    [
        ("x,y\n" + "".join(f"{index}.5,{'yn'[index % 2]}\n" for index in range(30)), True, 30),
        (f"age,2,ok\n{ROWS}", True, 40),
        (f"3,1,rare\n{ROWS}", False, 41),
        ("a,b,ok\n" + ROWS.replace("no\n", "no\na,b,ok\n"), True, 40),
        ("bird,fish\n" + "cat,cat\ndog,dog\n" * 20, False, 41),
        ("none,unknown,y\n" * 5 + ROWS * 5, False, 205),
    ],
    ids=[
        "named after a class",
        "a number for a name",
        "a class of one",
        "small files joined",
        "two rare classes",
        "a class of equal rows",
    ],
)
def test_a_first_line_that_could_be_a_header_or_an_example_stops_the_run(content, header, rows):
    with pytest.raises(InputError, match=r"line 1 .* dataset\.header=true or dataset\.header=false"):
        read_table_split(content)
    assert len(read_table_split(content, f"dataset.header={header}").train) == rows


def test_skipping_labelled_rows_on_request_becomes_an_assumption():
    split = read_table_split(ROWS, "dataset.skip_rows=3")
    assert (
        split.caveats.left_out == {"skipped": 3}
        and "The 3 skipped line(s) with a label" in split.caveats.assumptions[0].text
    )


def test_sparse_rows_at_the_top_of_a_test_file_or_of_new_rows_are_kept(pbb, train):
    customers(200).to_csv("a.csv", index=False)
    Path("b.csv").write_text(",,,,Oslo,no\n" * 5 + customers(50, seed=1).to_csv(index=False, header=False))
    result = train("dataset=table", "dataset.path=a.csv", "dataset.test_path=b.csv")
    assert result["data"]["n_test"] == 55
    assert len(pbb("predict", result["folder"], "b.csv").out.splitlines()) == 56


@pytest.mark.parametrize("header", ["", "file,breed\n"])
def test_a_list_of_images_may_have_a_header(train, header):
    for index in range(30):
        Image.new("L", (2, 2), 100 + index).save(f"{index}.png")
    Path("a.csv").write_text(header + "".join(f"{i}.png,{'ab'[i % 2]}\n" for i in range(30)))
    assert train("dataset=images", "dataset.path=a.csv", "architecture=fcn")["data"]["n_train"] == 30


@pytest.mark.parametrize("sparse", [",,,rare", "unknown,,,rare"])
@pytest.mark.parametrize("full", ["teal,oak,3.5,rare", "teal,ash,3.5,rare"])
def test_a_class_that_is_sorted_to_the_top_is_no_title_above_a_header(sparse, full):
    rest = [
        f"{['red', 'blue'][i % 2]},{['ash', 'elm'][i % 3 > 0]},{i % 7}.5,{'ab'[i % 2]}" for i in range(90)
    ]
    rows = [*[sparse] * 30, full, *rest]
    for order in (rows, rows[::-1]):
        assert len(read_table_split("\n".join(order), "dataset.header=false").train) == 121
    with pytest.raises(InputError, match="stands above the header"):
        read_table_split("\n".join([*[sparse] * 30, "colour,wood,size,kind", *rest]))


@pytest.mark.parametrize(
    ("content", "left_out"),
    [
        (f"w,x,y,z\n{DIGITS}Page 1 of the report\n", {"note": 1}),
        (f"Version,1\n\nw,x,y,z\n{DIGITS}Total,80,,\n", {"title": 1, "blank": 1, "totals": 1}),
        (DIGITS.replace("a,0\n", "a,0\n#next\n"), {"note": 10}),
        (DIGITS.replace("\n", "\n-----\n"), {"note": 40}),
        ("".join(f"Key {index},,,v{index}\n" for index in range(12)) + f"w,x,y,z\n{DIGITS}", {"title": 12}),
        ("# A comment\n" * 12 + DIGITS, {"title": 12}),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_lines_with_no_label_are_left_out_with_no_question(content, left_out):
    split = read_table_split(content)
    assert (len(split.train), split.caveats.left_out) == (40, left_out)


@pytest.mark.parametrize("header", ["3,1,label", "0,1,2", "0,1,ok", "x1,x2,ok"])
def test_a_header_may_have_numbers_for_names(header):
    split = read_table_split(f"{header}\n{ROWS}")
    assert len(split.train) == 40 and split.schema.table.has_header


@pytest.mark.parametrize("rare", ["no show", "-"])
def test_a_class_in_the_first_column_is_no_title_however_it_is_spelt(rare):
    rest = "".join(f"{['came', 'late'][i % 2]},{i % 7}.5,{i % 5},{i % 3},{i % 4}\n" for i in range(90))
    content = f"{rare},,,,\n" * 30 + f"{rare},none,none,none,none\n" + rest
    assert len(read_table_split(content, "dataset.target=1").train) == 121
    with pytest.raises(InputError, match=r"line 91 .* has 1 cells"):
        read_table_split(rest + f"{rare}\n", "dataset.target=1")


def test_texts_of_several_lines_are_one_row_each_though_some_have_a_rows_commas():
    rows = "".join(
        f"{['good', 'bad', 'fair'][index % 3]},{['yes', 'no'][index % 2]}\n" for index in range(120)
    )
    texts = '"well,maybe\nor rather",yes\n' + '"Good, but slow.\nFine",no\n' * 3
    assert len(read_table_split(f"text,label\n{rows}{texts}").train) == 124


@pytest.mark.parametrize("row", ["bird,bird", "bird,"])
def test_a_class_may_have_one_example(row):
    content = "ok,guess\n" + "cat,cat\ndog,cat\ndog,dog\n" * 20 + row
    assert len(read_table_split(content, "dataset.target=ok").train) == 61


def test_rows_that_equal_a_header_of_numbers_are_examples():
    split = read_table_split("0,1\n" + "0,0\n0,1\n1,1\n" * 20, "dataset.header=true")
    assert (len(split.train), split.caveats.left_out) == (60, {})
