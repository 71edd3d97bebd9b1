"""V10 and V12: what is said beside a certificate."""

import csv
import io
from html import unescape
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from safetensors.torch import load_file
from support import TINY, blobs, customers, flat, save_table
from torch import nn

from pbb_cli import api
from pbb_cli.report.tables.columns import Measure


def test_every_place_that_prints_a_claim_names_the_weights_and_lists_its_conditions(
    pbb, train, tmp_path, drawn
):
    result = train(*save_table(tmp_path / "a.csv", pd.concat([customers(200), customers(200)[:9]])))
    folder, conditions = result["folder"], [*result["assumptions"][:2], *result["warnings"]]
    assert len(conditions) > 2 and pbb("report", folder).status == 0
    shown = [result["out"], pbb("verify", folder, "--draws=500").out, pbb("predict", folder, "a.csv").err]
    shown += [pbb("table", folder, "--best").out, unescape(Path("report.html").read_text())]
    for options in ([], ["--best"]):
        (row,) = csv.DictReader(io.StringIO(pbb("table", folder, "--format=csv", *options).out))
        shown.append(" ".join(row.values()))
    for text in map(flat, shown):
        assert result["weights_sha256"][:16] in text and all(condition in text for condition in conditions)
    assert all(condition in flat(pbb("table", folder).out) for condition in conditions)


def test_verifying_needs_no_test_file_and_the_page_says_what_it_is_about(pbb, train, tmp_path, drawn):
    frame = customers(150).assign(ward=lambda rows: rows.index // 3)
    customers(60, seed=1).assign(ward=np.arange(60) // 3).to_csv("test.csv", index=False)
    settings = ["dataset.target=bought", "dataset.group=ward", "dataset.test_path=test.csv"]
    result = train(*save_table(tmp_path / "a.csv", frame), *settings)
    assert pbb("report", result["folder"]).status == 0
    page = unescape(Path("report.html").read_text())
    for words in (
        "of the time, as a mean over groups",
        "the column ward",
        "the column bought, as no or yes",
        f"on {result['created']}, by pbb {result['environment']['pbb']}",
        result["data"]["train_sha256"],
        "not of the file's bytes",
    ):
        assert words in page
    command = ["verify", result["folder"], "--draws=500"]
    frame[60:90].to_csv("test.csv", index=False)
    assert pbb(*command).status == 0
    Path("test.csv").unlink()
    assert pbb(*command).status == 0 and pbb("export", result["folder"]).status == 0
    frame.assign(name=frame.name.replace("Name 7", "Ann")).to_csv("a.csv", index=False)
    assert "altered" in pbb(*command).err


def test_training_again_does_not_clear_weights_that_were_fitted_to_the_bound_set():
    settings, module = {"prior.epochs": 3, "train.epochs": 1, "certify.draws": 1000}, nn.Linear(6, 3)
    first = api.train_on(*blobs(200), settings, module=module)
    first.export()
    module.weight.data = load_file(first.folder / "export" / "model.safetensors")["model.net.weight"]
    verdict = api.train_on(*blobs(200), settings, module=module).verify(full=True, draws=500)
    assert verdict.passed and not any("bound set" in fact for fact in verdict.established)
    assert any("not even --full" in doubt for doubt in verdict.open_questions)


def test_certifying_again_is_called_another_try_even_if_the_source_has_no_certificate(pbb, train, data):
    folder = train(*data, "certify.enabled=false")["folder"]
    assert "another try" in pbb("certify", folder).err


def test_v12_a_capped_limit_is_never_shown_without_its_cap(pbb):
    data = save_table(
        "t.csv",
        pd.DataFrame(np.random.default_rng(0).integers(7, size=(100, 2)), columns=["x", "y"]),
    )
    settings = ["dataset.regression=true", "dataset.target=y", "certify.cap=2", "hydra.run.dir=capped"]
    assert pbb("train", *TINY, *data, *settings).status == 0
    for form in ("text", "tex", "csv"):
        table = pbb("table", "capped", "--columns=certificate_absolute_error", f"--format={form}").out
        assert "An error larger than 2 counts as 2." in flat(table) and "96.5" in table


def test_v12_a_table_neither_rounds_nor_averages_a_threshold(pbb):
    Path("p.csv").write_text("y,score\n" + "1,1\n0,0\n" * 40)
    command = ["assess", "p.csv", "--label=y", "--score=score", "--threshold=0.9999996", "--out=a"]
    assert pbb(*command).status == 0
    for form in ("text", "md", "tex", "csv"):
        assert "0.9999996" in pbb("table", "a", f"--format={form}").out
    threshold = Measure("threshold", "", float, defines_claim=True)
    runs = [SimpleNamespace(result=value) for value in (0.25, 0.5, 0.25)]
    assert threshold.cells(runs) == ("0.25, 0.5, 0.25", "") and threshold.cells(runs[::2]) == ("0.25", "")
