import copy
import csv
import io
import json
import math
import random
import shutil
import statistics
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import ROOT, assert_refused, read_result
from typesetting import assert_compiles, needs_latex

from pbb_cli.bounds.binary_kl import kl_inverse
from pbb_cli.commands.verify.comparison import faults_in_parts
from pbb_cli.report.tables.columns import Measure
from pbb_cli.report.tables.latex import latex_text
from pbb_cli.settings.validate import flatten
from pbb_cli.store.collection import collect

AWKWARD = ["a_b & <i>", "=1+1", r"$\x{50%} #~^|[*]--é数"]


@pytest.fixture
def result(train, data, once):
    once("tabled", lambda: train(*data))
    return read_result(Path("run0"))


def store(folder, result, **changes):
    """Writes a copy of `result`, changed at paths such as config__seed."""
    result = copy.deepcopy(result)
    for path, value in changes.items():
        *parents, last = path.split("__")
        node = result
        for key in parents:
            node = node[key]
        node[last] = value
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "result.json").write_text(json.dumps(result))


def rows(outcome):
    return list(csv.DictReader(io.StringIO(outcome.out)))


def test_seeds_are_averaged_and_only_differing_settings_become_columns(pbb, result, tmp_path):
    values = [0.2, 0.3, 0.40000001]
    for seed, value in enumerate(values):
        store(tmp_path / "t" / f"s{seed}", result, config__seed=seed, certificate__zero_one__value=value)
    shutil.copytree(tmp_path / "t" / "s0", tmp_path / "t" / "copy")
    store(tmp_path / "t" / "bbb", result, config__objective__name="bbb", config__train__epochs=9)
    store(tmp_path / "t" / "cnn", result, config__architecture={"name": "cnn4", "widths": [3]})
    table = rows(pbb("table", "t", "t/s1", "--format", "csv"))
    assert list(table[0])[:6] == ["dataset", "architecture", "prior", "objective", "train.epochs", "runs"]
    assert [(row["architecture"], row["objective"], row["runs"]) for row in table] == [
        ("fcn", "quad", "3"),
        ("fcn", "bbb", "1"),
        ("cnn4", "quad", "1"),
    ]
    assert table[0]["certificate_zero_one"] == "0.300001"
    assert float(table[0]["certificate_zero_one_sd"]) == pytest.approx(statistics.stdev(values), abs=1e-6)
    assert "0.3001 ± 0.1000" in pbb("table", "t", "--columns=certificate_zero_one").out
    assert "| quad | 2 | 3 | 0.3001 ± 0.1000 |" in pbb("table", "t", "--format", "md").out


def test_broken_and_unfinished_runs_are_named_and_skipped(pbb, result, tmp_path):
    store(tmp_path / "t" / "good", result)
    store(tmp_path / "t" / "future", result, format=99)
    store(tmp_path / "t" / "nan", result, certificate__zero_one__value=math.nan)
    store(tmp_path / "t" / "cut", result)
    (tmp_path / "t" / "cut" / "result.json").write_text(json.dumps(result)[:500])
    (tmp_path / "t" / "running").mkdir()
    (tmp_path / "t" / "running" / "config.json").write_text("{}")
    outcome = pbb("table", "t", "--format", "csv")
    assert outcome.status == 0 and len(rows(outcome)) == 1
    assert {line.split(":")[0] for line in outcome.err.splitlines()} == {
        f"Skipped t/{name}" for name in ("future", "nan", "cut", "running")
    }
    assert "Upgrade pbb" in outcome.err
    assert_refused(pbb("table", "t/cut"), "no finished run")
    assert_refused(pbb("table", "nowhere"), "does not exist")


def test_no_edit_to_a_result_crashes_a_command(pbb, result, tmp_path):
    generator = random.Random(0)
    paths = sorted(
        {key.rsplit(".", cut)[0].replace(".", "__") for key in flatten(result) for cut in range(3)}
    )
    for path in paths:
        store(tmp_path / "t", result, **{path: generator.choice([None, "x", -1, 1e308, [], {}, [{}]])})
        for command in (["table", "t"], ["table", "t", "--best"], ["resume", "t"]):
            assert pbb(*command).status in (0, 2), path


def test_v9_best_divides_each_delta_by_every_run_launched(pbb, train, data, tmp_path):
    runs = [train(*data, "prior.sigma=0.5"), train(*data)]
    train(*data, "certify.enabled=false")
    (tmp_path / "failed").mkdir()
    (tmp_path / "failed" / "config.json").write_text("{}")
    for loss in ("zero_one", "cross_entropy"):
        (best,) = rows(pbb("table", tmp_path, "--best", "--loss", loss, "--format", "csv"))
        (term,) = runs[1]["certificate"][loss]["terms"]
        upper = kl_inverse(term["empirical"], math.log(2 * 4 / 0.01) / term["monte_carlo"]["draws"])
        expected = kl_inverse(upper, (term["kl"] + math.log(2 * 200**0.5 * 4 / 0.025)) / 200)
        assert (best["run"], best["candidates"], best["confidence"]) == (str(runs[1]["folder"]), "4", "0.965")
        assert 0 <= float(best["certificate"]) - expected < 1e-6


def test_v9_best_uses_one_budget_and_one_task(pbb, train, data):
    strict, lax = train(*data, "certify.method=blocks"), train(*data, "certify.delta=0.4")
    (best,) = rows(pbb("table", strict["folder"], lax["folder"], "--best", "--format", "csv"))
    assert best["confidence"] == "0.965"
    assert float(best["certificate"]) > lax["certificate"]["zero_one"]["value"]
    (alone,) = rows(pbb("table", strict["folder"], "--best", "--format", "csv"))
    assert float(alone["certificate"]) == pytest.approx(strict["certificate"]["zero_one"]["value"], abs=1e-6)
    binary = train(*data, "dataset.binary=[[0],[1,2]]")
    assert_refused(pbb("table", strict["folder"], binary["folder"], "--best"), "one task")


@pytest.fixture
def awkward(result, tmp_path):
    for number, name in enumerate(AWKWARD):
        changes = {"config__dataset__path": f"/data/{name}", "config__objective__name": name}
        store(tmp_path / "t" / str(number), result, **changes)
    return tmp_path / "t"


def test_a_tiny_deviation_is_not_printed_as_zero():
    runs = [SimpleNamespace(result=value) for value in (3e-6, 4e-6, 5e-6)]
    assert Measure("kl_over_n", "", float, places=5).cells(runs) == ("4.0e-06", "1.0e-06")


def test_names_stay_text_in_csv_markdown_and_latex(pbb, awkward):
    assert {row["dataset"] for row in rows(pbb("table", awkward, "--format", "csv"))} == {
        AWKWARD[0],
        "'=1+1",
        AWKWARD[2],
    }
    assert r"| a\_b \& \<i\> |" in pbb("table", awkward, "--format", "md").out
    assert r"a\_b \& \textless{}i\textgreater{} &" in pbb("table", awkward, "--format", "tex").out
    assert latex_text("\\input{x}\n数") == r"\textbackslash{}input\{x\} (U+6570)"
    assert latex_text("λΣ") == r"$\lambda$$\Sigma$"


@needs_latex
def test_the_latex_compiles(pbb, awkward):
    body = "".join(pbb("table", awkward, "--format=tex", *options).out for options in ([], ["--best"]))
    assert_compiles(body, must_fit=False)


def test_the_report_is_self_contained_and_names_stay_text(pbb, awkward, tmp_path):
    class Page(HTMLParser):
        def __init__(self):
            super().__init__()
            self.tags, self.links, self.texts = set(), [], []

        def handle_starttag(self, tag, attributes):
            self.tags.add(tag)
            self.links += [value for key, value in attributes if key in ("src", "href")]

        def handle_data(self, text):
            self.texts.append(text)

    shutil.copy(tmp_path / "run0" / "history.csv", awkward / "2")
    (awkward / "1" / "history.csv").write_text("stage\nposterior\n")
    outcome = pbb("report", awkward, "--out", "out/r.html")
    assert outcome.status == 0 and "history.csv is damaged" in outcome.err
    page = Page()
    page.feed((tmp_path / "out" / "r.html").read_text())
    assert set(AWKWARD) <= set(page.texts) and not page.tags & {"i", "script", "link"}
    assert {link[:22] for link in page.links} == {"data:image/png;base64,"}
    figures = sorted((tmp_path / "out" / "r-figures").iterdir())
    assert [file.read_bytes()[1:4] for file in figures] == [b"PDF", b"PNG"] * len(page.links)
    assert_refused(pbb("report", awkward, "--out", awkward / "0" / "result.json"), ".html")


def test_a_group_with_nothing_to_draw_gets_no_panel(pbb, result, tmp_path, drawn):
    store(tmp_path / "untested", result, config__architecture__name="cnn4", test=None)
    assert pbb("report", "run0", "untested").status == 0
    certificates, composition, *_, curves = drawn[::2]
    assert [len(figure.axes) for figure in (certificates, composition, curves)] == [1, 2, 3]


def test_a_bound_that_does_not_apply_is_named_and_has_no_figure(pbb, result):
    outcome = pbb("table", "run0", "--bounds=kl,vc", "--format=csv")
    (row,) = rows(outcome)
    assert row["bound_kl"] == row["certificate_zero_one"] and row["bound_vc"] == ""
    assert "do not apply: vc." in outcome.err


def test_a_report_needs_no_certificate_and_no_test_set(pbb, train, data, tmp_path):
    assert pbb("report", train(*data, "certify.enabled=false", "train.epochs=0")["folder"]).status == 0
    assert "Validation (mean)" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("separator", "encoding"), [(",", "utf-8"), (";", "utf-8-sig"), ("\t", "utf-16"), (";", "cp1252")]
)
def test_published_figures_stand_beside_ours(pbb, result, tmp_path, separator, encoding):
    store(tmp_path / "t", result)
    text = "A title\r\n\r\nObjective,dataset,architecture,prior,Pérez\r\nquad,blobs.npz,fcn,learnt,.0279\r\n"
    (tmp_path / "p.csv").write_bytes(text.replace(",", separator).encode(encoding))
    assert rows(pbb("table", "t", "--beside", "p.csv", "--format", "csv"))[0]["Pérez"] == ".0279"


def test_every_recorded_result_opens_and_recomputes():
    recorded = collect([ROOT / "results"])
    assert len(recorded.runs) > 20 and not recorded.skipped
    for run in recorded.runs:
        result = run.result
        assert not list(faults_in_parts(result.certificates)), run.folder.path
        if result.test and result.has_bound and result.main_certificate.predictor != "exact_vote":
            # Two test sets are about a point harder than their training sets.
            allowance = 0.013 if result.data.name == "fmnist" or "optdigits" in run.folder.path.name else 0
            assert result.test_error() < result.main_certificate.value + allowance, run.folder.path


def test_runs_that_differ_only_in_an_ignored_key_are_not_averaged_as_seeds(pbb, train, data):
    runs = [train(*data, "method=gibbs", f"train.epochs={epochs}")["folder"] for epochs in (1, 2)]
    (row,) = rows(pbb("table", *runs, "--format=csv"))
    assert row["runs"] == "1" and "train.epochs" not in row
