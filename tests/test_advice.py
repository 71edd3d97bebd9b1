"""Advice fits the case, and works when it is pasted into a shell."""

import subprocess
import sys

import pytest

from pbb_cli.config.compose import plan
from pbb_cli.errors import override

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
