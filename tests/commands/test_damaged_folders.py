"""Every command that opens a run either works or refuses it in one line, and runs nothing from it."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from support import assert_refused, read_result

from pbb_cli.errors import InputError
from pbb_cli.report.page import build_page
from pbb_cli.report.summary import summarise
from pbb_cli.report.tables import render
from pbb_cli.report.tables.columns import Published, choose
from pbb_cli.report.tables.layout import arrange
from pbb_cli.store.collection import Collection, Run
from pbb_cli.store.run_folder import RunFolder

NEEDS_WEIGHTS = (["certify"], ["verify"], ["export"], ["predict", "x.npy"])
COMMANDS = (*NEEDS_WEIGHTS, ["resume"], ["table"], ["report"])
ODD_VALUES = (
    None,
    True,
    -1,
    0,
    0.5,
    2,
    1e308,
    10**400,
    "",
    "x",
    "${oc.env:HOME}",
    [],
    [0],
    {},
    {"_target_": "os.system"},
)


@pytest.fixture
def folder(train, data, once, tmp_path):
    np.save("x.npy", np.zeros((2, 6)))
    once(
        "to damage",
        lambda: train(*data, "certify.method=blocks", "certify.bound=catoni", "certify.per_class=true"),
    )
    return tmp_path / "run0"


def places(tree):
    for key, value in list(tree.items() if isinstance(tree, dict) else enumerate(tree[:2])):
        yield tree, key
        if isinstance(value, dict | list):
            yield from places(value)


@pytest.mark.parametrize(
    ("damage", "words"), [("truncated", "damaged"), ("future", "Upgrade pbb"), ("edited", "damaged")]
)
def test_every_command_names_a_damaged_result(pbb, folder, damage, words):
    text = (folder / "result.json").read_text()
    changed = {
        "truncated": text[: len(text) // 2],
        "future": text.replace('"format": 3', '"format": 99'),
        "edited": text.replace('"kl": ', '"kl": -1'),
    }
    (folder / "result.json").write_text(changed[damage])
    for name, *rest in COMMANDS:
        outcome = pbb(name, folder, *rest)
        assert outcome.status == 2 and words in outcome.err and "Traceback" not in outcome.err, name


def test_truncated_or_missing_weights_are_named(pbb, folder):
    (folder / "weights.safetensors").write_bytes((folder / "weights.safetensors").read_bytes()[:500])
    for name, *rest in NEEDS_WEIGHTS:
        assert_refused(pbb(name, folder, *rest), "weights", status=1 if name == "verify" else 2)
    (folder / "weights.safetensors").unlink()
    for name, *rest in NEEDS_WEIGHTS:
        assert_refused(pbb(name, folder, *rest), "is missing")


@pytest.mark.parametrize(
    "change",
    [
        {"_target_": "os.mknod", "path": "ran"},
        {"name": "${oc.env:CHOICE}"},
        {"name": "custom", "target": "trap:make"},
    ],
)
def test_a_stored_config_runs_nothing(pbb, folder, monkeypatch, change):
    monkeypatch.setenv("CHOICE", "fcn")
    Path("trap.py").write_text("open('ran', 'w').close()")
    result = read_result(folder)
    result["config"]["architecture"] |= change
    (folder / "result.json").write_text(json.dumps(result))
    statuses = [pbb(name, folder, *rest).status for name, *rest in COMMANDS]
    assert statuses[:4] == [2] * 4 and not Path("ran").exists()


def test_the_reader_accepts_or_refuses_any_changed_value(folder):
    generator, text, accepted = random.Random(0), (folder / "result.json").read_text(), 0
    for place in [*range(len(list(places(json.loads(text)))))] * 2:
        result = json.loads(text)
        parent, key = list(places(result))[place]
        if generator.random() < 0.15:
            del parent[key]
        else:
            parent[key] = generator.choice(ODD_VALUES)
        (folder / "result.json").write_text(json.dumps(result))
        try:
            run = Run(RunFolder(folder), RunFolder(folder).read_result())
            assert summarise(run.result) and render([run], "csv")
            layout = arrange([run])
            columns = choose(layout, "html", picked=(), more=(), published=Published())
            assert build_page(Collection([run], [], []), layout, columns, ())
            accepted += bool(run.folder.read_config())
        except InputError as error:
            assert "\n" not in str(error)
    assert 50 < accepted < 1.5 * place


def test_verify_never_passes_a_changed_certificate(pbb, folder):
    generator, text = random.Random(1), (folder / "result.json").read_text()
    for _ in range(60):
        result = json.loads(text)
        parent, key = generator.choice(
            [(p, k) for p, k in places(result["certificate"]) if k != "block_size"]
        )
        value = generator.choice([odd for odd in ODD_VALUES if odd != parent[key]])
        parent[key] = value
        (folder / "result.json").write_text(json.dumps(result))
        assert pbb("verify", folder, "--draws=100").status in (1, 2), (key, value)
