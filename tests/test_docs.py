"""The manual: its guides work as written, its figures are the recorded ones, and its links lead somewhere."""

import math
import re
import runpy
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from support import ROOT, TINY, assert_refused, flat, read_result, succeed
from tickets import save_encoder, tickets
from typesetting import HAS_LATEX, assert_compiles

from pbb_cli import api, components
from pbb_cli.report.numbers import rounded_up
from scripts import doc_tables, publish, readme_figure

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@dataclass
class Session:
    """What a reader has after following a page."""

    printed: list[str] = field(default_factory=list)  # the standard output of each shell command
    variables: dict = field(default_factory=dict)  # of the Python blocks


def made_small(arguments):
    """A guide's own settings win over TINY's, except for the number of draws."""
    command, *rest = arguments
    if command in ("train", "tune"):
        own = {argument.partition("=")[0] for argument in rest}
        small = [argument for argument in TINY if argument.partition("=")[0] not in own]
        if "method=auto" in rest:
            small.append("method.learners=[linear,kernel]")
        return [
            command,
            *small,
            *rest,
            "certify.draws=1000",
            *(["tune.trials=2"] if command == "tune" else []),
        ]
    if command == "verify" and Path(rest[0], "result.json").exists():
        return [*arguments, "--draws=1000"]
    return arguments


@pytest.fixture
def follow(pbb, capfd, monkeypatch):
    """Does what a page says, in this process. A block that starts with a file's name, as `# NAME.py`, is saved."""

    def run_command(program, *arguments, fails):
        if program == "pbb" and fails:
            outcome = pbb(*made_small(arguments))
            assert outcome.status == 1
            return outcome.err
        if program == "pbb":
            return succeed(pbb, *made_small(arguments)).out
        assert program == "python"
        monkeypatch.setattr(sys, "argv", list(arguments))
        runpy.run_path(arguments[0], run_name="__main__")
        return capfd.readouterr().out

    def run_page(name):
        session = Session()
        for language, code in CODE_BLOCK.findall((DOCS / name).read_text()):
            if language == "sh":
                for line in code.replace("\\\n", "").splitlines():
                    session.printed.append(
                        run_command(*shlex.split(line, comments=True), fails=line.endswith("# fails"))
                    )
            elif file := re.match(r"(?:# @package.*\n)?# ([\w/]+\.(py|yaml))\n", code):
                Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
                Path(file[1]).write_text(code)
            elif language != "text":
                exec(code.replace("20_000", "1_000"), session.variables)  # the number of draws
        return session

    return run_page


def error_limit(folder):
    return read_result(Path(folder))["certificate"]["zero_one"]["value"]


def test_every_guide_has_a_test():
    for guide in (DOCS / "guides").glob("*.md"):
        assert f"test_guide_{guide.stem.replace('-', '_')}" in globals()


def test_guide_compare_objectives(follow, in_process):
    printed = follow("guides/compare-objectives.md").printed
    _, _, table, best, tuned, _, ablation, _ = printed
    limits = [error_limit(f"runs/objectives/{number}") for number in (0, 1)]
    assert all(words in table for words in ("quad", "bbb", "Certificate", *map(rounded_up, limits)))
    assert float(re.search(r"at most (\d\.\d+)", flat(best))[1]) > min(limits)

    assert all(words in table for words in ("mcallester", "Lowest"))
    assert "dataset.set_aside=450 dataset.set_aside_hash=hc5a9cac7eb" in tuned
    assert ablation.count(r"\begin{table}") == 1 and "over 2 seeds" in ablation and r"\textbf" in ablation
    if HAS_LATEX:
        assert_compiles(ablation)
    figures = {file.stem for file in Path("ablation-figures").glob("*.pdf")}
    along_keys = {"against-objective.kl_penalty", "against-prior.fraction"}
    assert Path("ablation.html").exists()
    assert figures == {"certificates", "composition", "history", "learning-curves", *along_keys}


def test_guide_your_own_ideas(follow, pbb, in_process):
    *_, latex, _ = follow("guides/your-own-ideas.md").printed
    results = [read_result(file.parent) for file in sorted(Path("runs").rglob("result.json"))]
    assert len({result["weights_sha256"] for result in results}) == 8
    for result in results:  # the guide's bound is a relaxation of the certificate's
        assert result["certificate"]["zero_one"]["value"] < result["unverified"]["zero_one"] < 0.5
    learnt = re.findall(r"The objective learnt log_rate = (\S+)\.", " ".join(results[0]["remarks"]))
    assert float(*learnt) != -1  # where it starts
    assert all(name in latex for name in ("Cautious", "caution", "proximal", "quad", "jittered", "spirals"))
    assert "nverified" in latex and not any(word in latex for word in ("custom", "null", ".py"))
    if HAS_LATEX:
        assert_compiles(latex)
    assert Path("ideas-figures/certificates.pdf").exists() and "Cautious" in Path("ideas.html").read_text()
    assert_refused(pbb("certify", "runs/ideas/quad/0"), "--allow-code")


def test_guide_tighter_certificate(follow):
    tuned, prior_alone, _ = follow("guides/tighter-certificate.md").printed
    assert "dataset.set_aside=750" in tuned and "Validation, prior mean" in prior_alone
    assert not any(row in prior_alone for row in ("Risk certificate", "Hold-out", "Test,"))
    results = [read_result(file.parent) for file in Path("runs").rglob("result.json")]
    (rehearsal,) = (result for result in results if result["config"]["dataset"]["limit"])
    final = read_result(Path("runs/tight"))
    assert rehearsal["data"]["n_train"] <= final["data"]["n_prior"] and rehearsal["test"] is None
    assert final["certificate"]["zero_one"]["bound"] == "catoni"


def test_guide_deployed_network(follow):
    *_, verified, mean, noisy = follow("guides/deployed-network.md").printed
    limit, reference = read_result(Path("runs/limit")), read_result(Path("runs/certified"))
    assert max(limit["test"]["model"]["zero_one"], reference["holdout"]["value"]) < error_limit("runs/limit")
    assert "checks out" in verified and "mean predictor" in flat(mean) and "no worst case" in flat(noisy)


def test_guide_your_own_data(follow):
    digits = load_digits(n_class=2)
    for number, (pixels, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        (folder := Path("scans", ["zero", "one"][label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray((15 * pixels).astype("uint8")).save(folder / f"{number}.png")
    _, _, exported, verified, _, from_script, _ = follow("guides/your-own-data.md").printed
    cases, scans = (read_result(Path("runs", name)) for name in ("cases", "scans"))
    assert cases["scoring"]["metrics"] == ["error", "recall"] and cases["method"] == "auto"
    assert cases["data"]["n_train"] == 529 and error_limit("runs/cases") < 0.25
    assert scans["data"]["classes"] == ["one", "zero"] and scans["data"]["n_train"] == 360

    (limit,) = re.findall(r"finds at least ([\d.]+%)", flat(exported))
    assert limit in verified and limit in Path("handover/certificate.html").read_text()
    predictions = pd.read_csv("predictions.csv")
    assert len(predictions) == 40 and set(predictions.predictor) == {"exported model"}
    assert re.findall("benign|malignant", from_script) == list(predictions.label)


def test_guide_text(follow):
    pytest.importorskip("onnxscript")
    tickets(400).set_axis(["text", "category"], axis=1).to_csv("tickets.csv", index=False)
    save_encoder("all-MiniLM-L6-v2")  # a folder takes the place of the hub's model
    shutil.copytree("all-MiniLM-L6-v2", "sentence-transformers/all-MiniLM-L6-v2")
    *_, verified, predicted, from_script = follow("guides/text.md").printed
    assert error_limit("runs/tickets") < 0.1 and "encoder.onnx is the certified encoder" in flat(verified)
    found = from_script.split()
    assert len(found) == 2 and all(label in predicted for label in found)


def test_guide_certify_any_model(follow):
    session = follow("guides/certify-any-model.md")
    _, verified, refused, assessed, planned = session.printed
    (limit,) = re.findall(r"finds at least ([\d.]+%)", flat(verified))
    assert limit in refused and f"finds at least <b>{limit}</b>" in Path("certificate.html").read_text()
    assert session.variables["run"].passed and assessed.count("is met") == 2 and "691" in planned


def test_guide_your_own_network(follow, pbb):
    follow("guides/your-own-network.md")
    assert error_limit("runs/own-network") < 0.25
    assert_refused(pbb("verify", "runs/own-network"), "--allow-code")


def test_guide_python(follow):
    variables = follow("guides/python.md").variables
    assert variables["run"].certificate < 0.2 and variables["model"].certificate < 0.2
    assert variables["predictions"].certified and variables["verdict"].passed
    assert (
        variables["stricter"].confidence == 0.99
        and variables["stricter"].value > variables["run"].certificate
    )


def test_the_reference_has_every_name_of_the_api():
    page = (DOCS / "reference" / "python.md").read_text()
    members = [name for cls in (api.Run, api.ExportedModel) for name in vars(cls) if not name.startswith("_")]
    assert not [name for name in (*api.__all__, *members) if not re.search(rf"\*\*`{name}[`(]", page)]


def test_the_worked_example_recomputes_the_default_run(follow):
    worked, page = follow("certificate.md").variables, flat((DOCS / "certificate.md").read_text())
    result = read_result(ROOT / "results" / "default")
    certificate, holdout = result["certificate"]["zero_one"], result["holdout"]
    (term,) = certificate["terms"]
    assert (worked["n"], worked["kl_divergence"]) == (term["n"], round(term["kl"], 4))
    assert worked["empirical_risk"] == round(term["empirical"], 6)
    assert worked["upper_limit"] == round(term["empirical_upper"], 6)
    assert worked["certificate"] == pytest.approx(certificate["value"], abs=1e-6)
    steps = [
        "empirical risk = {empirical_risk:.6f}",
        "kl⁺({empirical_risk:.6f}, {sampling_budget:.8f}) = {plain_limit:.6f}",
        "upper limit = {upper_limit:.6f}",
        "kl⁺({upper_limit:.6f}, {budget:.8f}) = {certificate:.6f}",
    ]
    for step in steps:
        assert step.format_map(worked) in page
    assert f"{holdout['errors']:,} errors" in page and f"bound of {rounded_up(holdout['value'])}" in page


def test_the_generated_parts_are_up_to_date():
    advice = "run python -m scripts.publish"
    for page, content in publish.generated_pages().items():
        assert page.read_text() == content, advice
    with Image.open(readme_figure.FIGURE) as figure:
        assert figure.info["Description"] == readme_figure.description(), advice


def test_each_recorded_new_task_recomputes_from_its_row():
    rows = pd.read_csv(doc_tables.NEW_TASKS)
    assert len(rows) == 280
    for row in rows.itertuples():
        upper = api.kl_inverse(row.empirical, math.log(2 / row.delta_mc) / row.draws)
        limit = api.kl_bound(
            empirical_risk=upper, kl_divergence=row.kl + row.log_union, n=row.n, delta=row.delta
        )
        assert (upper, limit) == pytest.approx((row.empirical_upper, row.certificate), abs=1e-9), row.run


def test_publishing_a_new_task_replaces_its_row_and_keeps_the_others(tmp_path, monkeypatch):
    before, name = doc_tables.read_new_tasks(), "mnist-labels-quad-new3"
    table = Path(shutil.copy(doc_tables.NEW_TASKS, tmp_path))
    record = ROOT / "results" / "paper" / "table1" / "fcn-learnt-quad"  # which has whole passes
    shutil.copytree(record, tmp_path / "runs" / "meta" / name)
    monkeypatch.setattr(doc_tables, "NEW_TASKS", table)
    monkeypatch.setattr(publish, "NEW_TASKS", table)
    monkeypatch.setattr(publish, "RUNS", tmp_path / "runs")
    monkeypatch.setattr(publish, "RESULTS", tmp_path / "results")
    publish.copy_results("meta")
    after = doc_tables.read_new_tasks()
    assert [run for run in before if after[run] != before[run]] == [name] and len(after) == len(before)
    assert float(after[name]["certificate"]) == error_limit(record)
    assert not (tmp_path / "results").exists()


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """The file and the anchor of each link within the project."""
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose_of(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in links_of(page):
            assert target.exists(), (page, target)
            assert not anchor or anchor in anchors_of(target), (page, target, anchor)


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {target for target, _ in links_of(readme)}


def test_the_page_on_the_code_names_real_definitions_and_every_method():
    page, source = (ROOT / "docs" / "code.md").read_text(), ROOT / "src" / "pbb_cli"
    places = re.findall(r"`([\w.]+)` in `([\w/]+\.py)`", page)
    assert len(places) > 20
    for name, file in places:
        for part in name.split("."):
            assert re.search(rf"(def|class) {part}\b", (source / file).read_text()), (name, file)
    assert all(f"`methods/{name}" in page for name in components.names("method"))
