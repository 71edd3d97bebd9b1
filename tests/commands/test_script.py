"""An export's predict.py gives the answers of `pbb predict`, or refuses the file."""

import itertools
import json
import tracemalloc
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import blobs, customers, flat, labels, read_table_split, run_script, save_table, succeed

from pbb_cli import standalone
from pbb_cli.data.inputs import read_examples
from pbb_cli.settings.datasets import InputSettings

HEADER, ROW = "note,size,day,kind", "x,2.5,2024-01-05,Oslo"
KINDS = ["Oslo", "0.5", "7", "06:30:00", "İzmir", "ΟΔΟΣ", "Straße", "Ａ1", "Inc.", "2024-03-01", "A+", ""]


def schema_of(*overrides, **saved):
    rows = np.arange(1200)
    frame = pd.DataFrame(
        {
            "note": [f"Note {row}" for row in rows],
            "size": pd.Series(rows % 97 / 4, dtype=object).where(rows % 5 > 0, "-"),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rows * 7 % 1000, "D"),
            "kind": np.resize(KINDS, len(rows)),
            "y": rows // 12 % 2,
        }
    )
    if saved.get("sep") == ";":
        frame["size"] = frame["size"].astype(str).str.replace(".", ",")
    return read_table_split(frame.to_csv(index=False, **saved), "dataset.categorical=[4]", *overrides).schema


def read_by_script(content, schema):
    Path("new.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return np.concatenate(list(standalone.from_csv(Path("new.csv"), asdict(schema)))).astype(np.float32)


def assert_read_alike(content, schema):
    inputs = read_by_script(content, schema)
    due = np.concatenate(list(read_examples(Path("new.csv"), schema, InputSettings(name="table")).batches))
    np.testing.assert_array_equal(inputs, due)
    return inputs


def test_plain_cells_are_read_as_pbb_reads_them(capsys):
    sizes = ["1.234", "-.5", "+3.", "1E-3", "007", " 4 ", "-", "", "NA", "-999", "-999.00", "-9.99e2"]
    days = ["2024-02-29", "2024-03-25T10:00", "2024-03-25 10:00:30.25", "9999-12-31", "0001-01-01", "NA"]
    days += ["2024-03-25T23:00:00-02:30", "2024-03-25T10:00:00Z", "9999-12-31T23:00:00-05:00", "1066-10-14"]
    known = [*KINDS, "OSLO", " oslo ", "7.0", "İZMİR", "a1", "inc", "NA", "-999"]
    unknown = ["Lima", "0.6", "70", "06:45:00", "A-", "10-19"]
    cells = zip(itertools.cycle(sizes), itertools.cycle(days), known + unknown)
    content = "\n".join([HEADER, *(f"x,{','.join(row)}" for row in cells)])
    inputs = assert_read_alike(content, schema_of("dataset.missing=[NA,-999]"))
    assert np.isnan(inputs[6:12, 0]).all() and (inputs[:, 2] < 0).tolist() == [False] * 20 + [True] * 6
    assert "Column kind: 6 of 26 values are unknown." in capsys.readouterr().err


def test_any_other_cell_is_refused_with_its_line_and_its_column():
    odd = {
        "size": [
            "inf",
            "nan.",
            "1_000",
            "5%",
            "1,234",
            "$5",
            "1 000",
            "(5)",
            "٣",
            "1e39",
            "1e",
            "0x10",
            "none",
        ],
        "day": [
            "01/02/2024",
            "2024-02-30",
            "20240105",
            "2024-01",
            "today",
            "NaT",
            "2024-01-05T24:00",
            "45000",
        ],
        "kind": [
            "0.50",
            "50%",
            "0,5",
            "5e-1",
            "07",
            "6:30",
            "STRASSE",
            "οδος",
            "1 Mar 2024",
            "2024-03-01T00:00",
        ],
    }
    schema, plain = schema_of(), dict(zip(HEADER.split(","), ROW.split(","), strict=True))
    for name, cells in odd.items():
        for cell in cells:
            with pytest.raises(ValueError) as refusal:
                read_by_script(pd.DataFrame([plain, plain | {name: cell}, plain]).to_csv(index=False), schema)
            assert str(refusal.value).startswith(f"line 3, column {name}: {cell!r} ")


def test_after_training_on_decimal_commas_a_point_is_taken_unless_it_could_separate_thousands():
    schema = schema_of(sep=";")
    assert assert_read_alike(f"{HEADER}\nx,1.2340,,\nx,0.125,,\n", schema)[:, 0].tolist() == pytest.approx(
        [1.234, 0.125]
    )
    for cell in ("1.234", "-12.500", '"1,234"', '"2,5"'):
        with pytest.raises(ValueError, match="line 2, column size"):
            read_by_script(f"{HEADER}\nx,{cell},,\n", schema)


@pytest.mark.parametrize(
    "content",
    [
        f"\ufeff{HEADER}\r\n{ROW}\r\n{ROW}\r\n",
        f"\n{HEADER}\n\n{ROW}\n,,,\n  \n{ROW}",
        f'{HEADER}\n"two\nlines, ""quoted""",2.5,2024-01-05,"Oslo"\n{ROW}\n',
        "kind, y, day, size, more\n" + "Oslo, 1, 2024-01-05, 2.5, 3\n" * 2,
    ],
)
def test_the_rows_and_columns_are_those_that_pbb_finds(content):
    schema = schema_of()
    assert (
        assert_read_alike(content, schema).tolist() == read_by_script(f"{HEADER}\n{ROW}", schema).tolist() * 2
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (f"Sales in 2024\n{HEADER}\n{ROW}", "line 1 must name the column 'size' once"),
        (f"{HEADER}\n{ROW}".replace(",", ";"), "line 1 must name the column 'size' once"),
        (f"{HEADER},size\n{ROW},1", "line 1 must name the column 'size' once"),
        (f"{HEADER}\n{ROW}\n{HEADER}\n{ROW}", "line 3 repeats the header"),
        (f"{HEADER}\n{ROW}\nTotal,2.5,,", "line 3 starts with 'Total'"),
        (f"{HEADER}\n{ROW}\nSource: our shop", "line 3 has 1 cell"),
        (f"{HEADER}\n{ROW},\n", "line 2 has 5 cell"),
        (f'{HEADER}\n"{ROW}\nx"{ROW[1:]}', "a stray quote in line 2"),
        (f'{HEADER}\n{ROW}\n"{ROW}\n{ROW}', "line 3 is not valid CSV"),
        ((f"{HEADER}\n" + f"{ROW}\n" * 1000 + "x,1,,Köln").encode("cp1252"), "line 1002 is not UTF-8"),
        (HEADER, "no rows"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_any_other_layout_is_refused(content, words):
    with pytest.raises(ValueError, match=words):
        read_by_script(content, schema_of())


def test_without_a_header_columns_go_by_position_with_or_without_the_target():
    schema = schema_of(header=False)
    for end in ("", ",1", ","):
        assert assert_read_alike(f"{ROW}{end}\n" * 2, schema)[:, 0].tolist() == [2.5, 2.5]
    for content, words in (
        (f"{HEADER}\n{ROW}", "line 1, column 2"),
        (f",{ROW}", "spare comma"),
        ("1,2", "have 4"),
    ):
        with pytest.raises(ValueError, match=words):
            read_by_script(content, schema)


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(standalone, "CELLS_PER_BATCH", 1000)
    form, peaks = asdict(schema_of()), []
    for rows in (2000, 20_000):
        Path("new.csv").write_text(f"{HEADER}\n" + f"{ROW}\n" * rows)
        tracemalloc.start()
        assert sum(map(len, standalone.from_csv(Path("new.csv"), form))) == rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("header", [True, False])
def test_the_script_labels_plain_rows_however_the_training_file_was_saved(pbb, train, header):
    generator = np.random.default_rng(0)
    frame = customers(400).assign(
        day=pd.Timestamp("2024-01-25") + pd.to_timedelta(generator.integers(9, size=400), "D"),
        rate=generator.integers(50, size=400) / 100,
    )
    frame["bought"] = np.where(generator.random(400) < 0.5, frame.pop("bought"), frame.day.dt.day % 2)
    frame.assign(rate=frame.rate.map("{:.0%}".format)).to_csv(
        "a.csv", index=False, header=header, sep=";", decimal=",", date_format="%d.%m.%Y"
    )
    frame.to_csv("plain.csv", index=False, header=header)
    succeed(pbb, "export", train("dataset=table", "dataset.path=a.csv")["folder"], "--out=out")
    assert "all 5 examples" in run_script("out").stdout
    assert run_script("out", "plain.csv").stdout.split() == labels(pbb, "out", "a.csv")
    refused = run_script("out", "a.csv")
    assert (refused.returncode, refused.stdout) == (1, "") and "`pbb predict`" in refused.stderr
    shipped = json.loads(Path("out/examples.json").read_text())
    pd.DataFrame(shipped["inputs"]).to_csv("shipped.csv", index=False)
    assert not header or labels(pbb, "out", "shipped.csv") == shipped["labels"]


def test_help_lists_the_columns_and_a_late_refusal_leaves_only_right_answers(pbb, train):
    frame = customers(300)
    succeed(pbb, "export", train(*save_table("a.csv", frame))["folder"], "--out=out")
    described = flat(run_script("out", "--help").stdout)
    assert "age: a number income: a number city: a category" in described and "'köln'" in described
    pd.concat([frame] * 50 + [frame[:1].assign(age="old")]).to_csv("long.csv", index=False)
    stopped = run_script("out", "long.csv")
    assert stopped.returncode == 1 and "long.csv: line 15002, column age: 'old'" in stopped.stderr
    printed = stopped.stdout.split()
    assert printed and printed == (labels(pbb, "out", "a.csv") * 50)[: len(printed)]


def test_the_script_takes_arrays_and_images(pbb, train, data):
    np.save("x.npy", blobs(50, seed=2)[0])
    succeed(pbb, "export", train(*data)["folder"], "--out=arrays")
    assert run_script("arrays").returncode == 0
    assert run_script("arrays", "x.npy").stdout.split() == labels(pbb, "arrays", "x.npy")

    assert "of shape N x 6." in run_script("arrays", "--help").stdout
    np.save("x.npy", np.array([[0] * 6, [1e300] * 6]))
    assert "x[1] has a missing or infinite value" in run_script("arrays", "x.npy").stderr

    Path("new").mkdir()
    for index, pixels in enumerate(
        np.random.default_rng(0).integers(256, size=(9, 12, 10, 4), dtype=np.uint8)
    ):
        Image.fromarray(pixels).save(f"new/{index}.png")
    succeed(pbb, "export", train("dataset=digits")["folder"], "--out=images")
    assert run_script("images", *sorted(Path("new").iterdir())).stdout.split() == labels(pbb, "images", "new")

    succeed(
        pbb,
        "export",
        train("dataset=digits", "architecture=compact", "train.epochs=0")["folder"],
        "--out=conv",
    )
    assert "--onnx" in run_script("conv").stderr and "checks out" in succeed(pbb, "verify", "conv").out


@pytest.mark.parametrize("settings", [[], ["dataset.pixel_range=[0,4095]"]])
def test_a_folder_of_deep_images_gets_the_labels_of_pbb_predict(pbb, train, settings):
    generator, white = np.random.default_rng(0), 4095 if settings else 65535
    for index in range(80):
        (folder := Path("set", "ab"[index % 2])).mkdir(parents=True, exist_ok=True)
        pixels = white * (generator.random((4, 4)) + index % 2) / 2
        Image.fromarray(pixels.astype(np.uint16)).save(folder / f"{index}.png")
    run = train("dataset=images", "dataset.path=set", "architecture=fcn", "prior.epochs=20", *settings)
    succeed(pbb, "export", run["folder"], "--out=out")
    Image.new("L", (9, 5), 20).save("set/a.jpg", exif=b"Exif\0\0camera 7", dpi=(72, 72))
    for stray in ("notes.txt", "a/._0.png"):
        Path("set", stray).write_text("stray")
    assert run_script("out", "set").stdout.split() == labels(pbb, "out", "set") == [*"a" * 40, "a", *"b" * 40]

    for name in ("set/b/z.png", "set/a/z.heic"):
        Path(name).write_text("no image")
        assert (refused := run_script("out", "set")).returncode == 1 and str(Path(name)) in refused.stderr
