"""The text that ends a run: its order, its width, its small figures and its names for classes."""

import csv
import io
import json
import re
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from rich.cells import cell_len
from support import ROOT, flat, succeed

from pbb_cli.data.sources.mnist import FILES
from pbb_cli.report.claims import claim
from pbb_cli.report.numbers import figure, percent, percent_down, percent_up
from pbb_cli.report.summary import summarise
from pbb_cli.statement import class_key
from pbb_cli.store.result import class_names
from pbb_cli.store.run_folder import RunFolder

DEFAULT = RunFolder(ROOT / "results" / "default").read_result()


def test_a_figure_is_printed_as_zero_only_if_it_is_zero():
    printed = [figure(value, 1) for value in (0.0, 0.04, 0.0996, 0.1299, 12345.67, 3e-12)]
    assert printed == ["0.0", "0.040", "0.10", "0.13", "12,345.7", "3.0e-12"]
    printed = [percent(share) for share in (0.0, 1 / 30_000, 0.1004, 0.99999, 1.0)]
    assert printed == ["0.00%", "0.0033%", "10.04%", "99.999%", "100.00%"]
    assert (percent_down(0.00003999), percent_up(1e-12)) == ("0.0039%", "0.01%")


def test_every_recorded_run_leads_with_its_claim_and_conditions_and_fits_a_terminal():
    folders = [*ROOT.glob("results/*/**/result.json"), *ROOT.glob("tests/released/*/*/result.json")]
    results = [RunFolder(file.parent).read_result() for file in folders]
    assert len({result.method for result in results}) >= 9 and any(result.warnings for result in results)
    for result in results:
        text = summarise(result)
        assert max(map(cell_len, text.splitlines())) <= 80, text
        claim, rest = text.split("\n\n", 1)
        if not result.certificate:
            assert "nothing is guaranteed" in flat(claim)
            continue
        assert re.match(r"With [\d.]+% confidence", claim) and rest.startswith("Assumed:")
        before_the_figures = flat(rest.partition("\n---")[0])
        assert all(flat(each) in before_the_figures for each in (*result.assumptions, *result.warnings))


def test_the_manual_quotes_the_claim_of_the_default_run():
    quoted = flat((ROOT / "docs" / "certificate.md").read_text().replace("\n> ", "\n"))
    assert claim(DEFAULT.statement()) in quoted


@pytest.mark.parametrize("label", ["word " * 30 + "end", "猫" * 60])
def test_a_long_class_name_is_wrapped_and_not_cut(label):
    config = DEFAULT.config | {"certify": {"per_class": True}}
    data = replace(DEFAULT.data, classes=(label, "b"), class_counts=())
    certificate = DEFAULT.certificate | {class_key(label): DEFAULT.main_certificate}
    text = summarise(replace(DEFAULT, config=config, data=data, certificate=certificate, profile=None))
    assert max(map(cell_len, text.splitlines())) <= 80
    assert text.count("word") == label.count("word") and text.count("猫") == label.count("猫")


def test_classes_have_names_only_where_the_labels_are_the_published_ones():
    assert class_names({"name": "cifar10"}, ["3", "0+8", "12"]) == {"3": "cat", "0+8": "airplane, ship"}
    assert class_names({"name": "cifar10", "family": "permuted_labels"}, ["3"]) == {}
    assert class_names({"name": "arrays"}, ["3"]) == class_names({"name": "mnist"}, ["3"]) == {}


def test_names_are_shown_beside_the_labels_which_stay_numbers(pbb, train, drawn):
    labels = np.array([5, 7] * 50, dtype=np.uint8)
    images = np.random.default_rng(0).integers(30, size=(100, 28, 28), dtype=np.uint8) * labels[:, None, None]
    for name, array in zip(FILES, (images, labels) * 2, strict=True):
        Path(name).write_bytes(
            struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()
        )
    task = [
        "dataset.classes=[5,7]",
        "certify.per_class=true",
        "certify.metrics=[recall]",
        "certify.positive=7",
    ]
    result = train("dataset=fmnist", "dataset.root=.", *task)
    folder = result["folder"]
    assert result["data"]["classes"] == ["5", "7"] and "zero_one/7" in result["certificate"]
    assert "a case of the class 7 (Sneaker)" in flat(result["out"]) and "\n5 (Sandal) " in result["out"]
    assert "The classes are 5 (Sandal), 7 (Sneaker)" in (folder / "log.txt").read_text()
    succeed(pbb, "report", folder)
    page = Path("report.html").read_text()
    assert "as 5 (Sandal) or 7 (Sneaker)" in page and ">5 (Sandal)</td>" in page
    names = {"5": "Sandal", "7": "Sneaker"}
    assert json.loads(succeed(pbb, "export", folder, "--json").out)["class_names"] == names
    np.save("new.npy", images[:4])
    for source in (folder, folder / "export"):
        rows = list(csv.DictReader(io.StringIO(succeed(pbb, "predict", source, "new.npy").out)))
        assert len(rows) == 4 and all(
            row["label_name"] == names[row["label"]] and row["p(7)"] for row in rows
        )
