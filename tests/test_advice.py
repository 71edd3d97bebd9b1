"""Advice fits the case, and works when it is pasted into a shell."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import TINY, assert_refused, blobs, customers, read_result, save_arrays, save_table, scored_cases

import pbb_cli
from pbb_cli import api
from pbb_cli.cli.assess import as_flag
from pbb_cli.config.amend import amend
from pbb_cli.config.compose import plan
from pbb_cli.errors import Interface, Setting, SignError, override, say
from scripts.made_up_tables import visits

needs_a_shell = pytest.mark.skipif(sys.platform == "win32", reason="the quoting is checked with sh")
AWKWARD = [
    *("plain", "Individual ID", " padded ", "a,b", "it's", 'a "word"', "[x]", "f(x)", "a=b", "x:y", "Größe"),
    *("1", "1e3", "true", "null", "$HOME", "${seed}", r"\${seed}", "`id`", "why!", "*", "#", "a;b", "'both'"),
    *("end\\", r"C:\new", r"\\server", r"a\'b", "two\nlines"),
]


def pasted(text):
    """The arguments that a shell makes of `text`."""
    printed = subprocess.run(["sh", "-c", f"printf '%s\\0' {text}"], capture_output=True, check=True).stdout
    return printed.decode().split("\0")[:-1]


@needs_a_shell
def test_any_name_survives_the_shell_and_hydra():
    table = ["dataset=table", "dataset.path=t.csv"]
    listed = plan([*table, *pasted(override("dataset.drop", AWKWARD))]).jobs[0].config
    assert list(listed.dataset.drop) == AWKWARD
    for name in ("Individual ID", "a,b", "'both'", "null", r"\${seed}"):
        assert plan([*table, *pasted(override("dataset.group", name))]).jobs[0].config.dataset.group == name


def test_only_what_needs_quotes_has_them():
    assert override("dataset.group", "patient_id") == "dataset.group=patient_id"
    assert override("dataset.header", 2) == "dataset.header=2"
    assert override("dataset.group", "Individual ID") == "\"dataset.group='Individual ID'\""
    assert override("dataset.classes", [0, 1.5, "no"]) == '"dataset.classes=[0,1.5,no]"'


@needs_a_shell
def test_any_name_survives_where_a_stored_setting_is_changed():
    for name in AWKWARD:
        arguments = pasted(f"{override('dataset.sheet', name)} {override('dataset.missing', [name])}")
        changed = amend({"dataset": {"sheet": None, "missing": None}}, arguments, allowed=["dataset"])
        assert changed["dataset"] == {"sheet": name, "missing": [name]}


@needs_a_shell
def test_any_name_survives_becoming_a_flag():
    for name in AWKWARD:
        assert pasted(as_flag(Setting("dataset.group", name))) == ["--group", name]
    assert pasted(as_flag(Setting("certify.positive", "-1"))) == ["--positive=-1"]
    assert pasted(as_flag(Setting("certify.costs", [[0, 1], [5, 0]]))) == ["--costs", "[[0,1],[5,0]]"]


@needs_a_shell
def test_the_advice_to_group_rows_works_when_pasted(pbb, tmp_path):
    scored_cases(300).assign(**{"Owner's ID": np.arange(300) // 2 + 1000}).to_csv("t.csv", index=False)
    command = ["assess", "t.csv", "--label=y", "--prediction=guess"]
    advice = re.search(r"are related, set (.*?)\. If", pbb(*command).err)[1]
    assert pbb(*command, *pasted(advice), "--out=groups").status == 0
    assert read_result(tmp_path / "groups")["data"]["n_bound"] == 150


@needs_a_shell
def test_the_command_that_finishes_a_run_works_when_pasted(pbb, data, tmp_path):
    own = ["certify.target=own.py:bound", "hydra.run.dir=it's mine"]
    (tmp_path / "own.py").write_text("raise KeyboardInterrupt")
    interruption = pbb("train", *TINY, *data, *own).err.partition("To continue: pbb ")[2]
    refusal = re.search("`pbb (.*)`", pbb("verify", tmp_path / "it's mine").err)[1]
    (tmp_path / "own.py").write_text("def bound(risk, kl, n, delta): return 1")
    assert pasted(interruption) == [
        *pasted(refusal),
        "--allow-code",
    ]  # a stranger's code needs its own consent
    assert pbb(*pasted(interruption)).status == 0


@pytest.mark.parametrize(
    ("settings", "ending"),
    [
        ([], "use certify.per_class=true with train.class_weights=balanced."),
        (["certify.per_class=true"], "for a rare class, use train.class_weights=balanced."),
        (["certify.per_class=true", "train.class_weights=balanced"], "Try more data or another prior."),
        (["method=gibbs"], "Try more data."),
    ],
)
def test_a_useless_run_is_told_only_of_what_it_could_still_turn_on(train, tmp_path, settings, ending):
    noise = save_arrays(tmp_path / "noise.npz", blobs(200)[0], np.arange(200) % 10 == 0)
    (warning,) = (text for text in train(*noise, *settings)["warnings"] if "always guessing" in text)
    assert warning.endswith(ending)


def test_arrays_are_not_told_to_name_a_column(pbb, tmp_path):
    table, whose = visits(100, 3, noise=2)
    data = save_arrays(tmp_path / "a.npz", np.c_[whose, table.f0], table.y)
    assert_refused(pbb("train", *data), "Column 1", "save the data as a table")


def test_check_and_predict_advise_only_the_settings_that_they_take(pbb, train, tmp_path):
    cases = scored_cases(300)
    cases.to_csv("t.csv", index=False)
    assert pbb("assess", "t.csv", "--label=y", "--prediction=guess", "--out=run").status == 0
    for changed in (cases.assign(y=cases["score"]), cases.assign(guess=cases["score"])):
        changed.to_csv("new.csv", index=False)
        assert_refused(outcome := pbb("check", "run", "new.csv"), "like the run's own data")
        assert "dataset." not in outcome.err
    assert_refused(pbb("check", "run", "t.csv", "dataset.target=y"), "The choices are dataset.header")

    dated = customers(200).assign(since=[f"2020-01-{day % 28 + 1:02}" for day in range(200)])
    folder = train(*save_table(tmp_path / "dated.csv", dated), "dataset.target=bought")["folder"]
    dated.assign(since=["13/01/2020", "01/13/2020"] * 100).to_csv("new.csv", index=False)
    assert_refused(outcome := pbb("predict", folder, "new.csv"), "since")
    assert "dataset.drop" not in outcome.err


def test_an_interface_spells_the_settings_that_it_takes_and_leaves_out_other_remedies():
    remedy = say("Set {dataset.header=true} in {:,} rows of {!r}.", 1000, "{dataset.drop}")
    interface = Interface(lambda setting: repr(setting.value), {"dataset.header"}.__contains__, "Or ask.")
    with pytest.raises(SignError) as caught, interface.wording_errors():
        raise SignError("It is unclear.", say("Set {dataset.drop}."), remedy)
    assert str(caught.value) == "It is unclear. Set True in 1,000 rows of '{dataset.drop}'. Or ask."


def test_a_users_text_that_looks_like_a_setting_is_never_rewritten(pbb):
    scored_cases(300).rename(columns={"guess": "dataset.group=true"}).to_csv("t.csv", index=False)
    outcome = pbb("assess", "t.csv", "--label=y", "--prediction=certify.cap")
    assert_refused(outcome, "--prediction certify.cap is not a column", "dataset.group=true")
    with pytest.raises(api.InputError, match=r"Set `positive` to one of certify\.cap, dataset\.by=true\."):
        api.assess(["certify.cap", "dataset.by=true"] * 50, scores=np.linspace(0, 1, 100))


def test_the_api_advises_only_its_own_arguments():
    numbers = np.random.default_rng(0).random(100)
    advice = r"set `cap`\. If they are classes, list `classes`\. If an answer must .* set exact_match=True\.$"
    with pytest.raises(api.InputError, match=advice):
        api.assess(numbers, numbers)


# What `pbb assess`, `pbb predict`, `pbb check` and their functions in the API can reach.
REACHED = (
    *("api.py", "cli/assess.py", "cli/check.py", "cli/predict.py", "config/assessment.py"),
    *("commands/assess.py", "commands/check.py", "commands/predict.py"),
    *("methods/assess.py", "certify/metrics.py", "settings/check_metrics.py", "data/**/*.py"),
)
BUILT_IN_DATA = ("locations.py", "mnist.py", "linear_tasks.py", "task_families.py")
NO_MESSAGE = re.compile(r"help=|log\.info\(|_HEADINGS =")
KEY_IN_PROSE = re.compile(r"(?=.*\s).*\b((dataset|certify)\.[a-z]|hydra\.run\.dir)", re.DOTALL)


def keys_in_prose(source):
    """The lines whose text names a key, other than templates, docstrings, help and reports of progress."""
    nodes, allowed = list(ast.walk(ast.parse(source))), set()
    for node in nodes:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            allowed.add(node.value)
        elif isinstance(node, ast.keyword | ast.Assign | ast.Call) and NO_MESSAGE.match(ast.unparse(node)):
            allowed.update(ast.walk(node))
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "say":
            assert isinstance(node.args[0], ast.Constant), f"line {node.lineno}: the template is no literal"
            if not KEY_IN_PROSE.match(re.sub(r"\{.*?\}", "", node.args[0].value)):
                allowed.add(node.args[0])
    texts = (node for node in nodes if isinstance(node, ast.Constant) and node not in allowed)
    return [node.lineno for node in texts if KEY_IN_PROSE.match(str(node.value))]


def test_no_message_that_an_interface_words_names_a_key_as_plain_text():
    assert keys_in_prose('E(f"Set dataset.group={x}.")') == [1]
    assert keys_in_prose('say("Set {dataset.by} or certify.cap.")') == [1]
    files = [file for pattern in REACHED for file in Path(pbb_cli.__file__).parent.glob(pattern)]
    found = {file: keys_in_prose(file.read_text("utf-8")) for file in files if file.name not in BUILT_IN_DATA}
    assert len(files) > 40 and not {file: lines for file, lines in found.items() if lines}
