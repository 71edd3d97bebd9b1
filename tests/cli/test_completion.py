import os
import shutil
import subprocess
import sys

import pytest
from support import assert_refused

from pbb_cli.cli.main import COMMANDS


@pytest.fixture(autouse=True)
def files(tmp_path):
    for name in ("my data/it's.csv", "mine/experiment/own.yaml", "more.csv", ".hidden"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()


@pytest.fixture
def complete(pbb, monkeypatch):
    def ask(line, shell="fish"):
        monkeypatch.setenv("COMP_LINE", f"pbb {line}")
        return pbb("train", "-sc", f"query={shell}").out.splitlines()

    return ask


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ce", ["certify"]),
        ("train objec", ["objective.", "objective="]),
        ("train -m objective=quad,b", ["objective=quad,bbb"]),
        ("train prior.sig", ["prior.sigma="]),
        ("train prior.sigma=", ["prior.sigma=auto", "prior.sigma=fan_in"]),
        ("train +prior.flip=", ["+prior.flip=false", "+prior.flip=true"]),
        ("train method=svm method.k", ["method.kernel="]),
        ("train -cd mine experiment=o", ["experiment=own"]),
        ("train hydra/launcher=j", ["hydra/launcher=joblib"]),
        ("train hydra/launcher=joblib hydra.launcher.n_", ["hydra.launcher.n_jobs="]),
        ("train dataset.path=", ["dataset.path=mine/", "dataset.path=more.csv", "dataset.path=my data/"]),
        ("train hydra.run.dir=mo", []),
        ("train --cfg h", ["hydra"]),
        ("train --info=p", ["--info=plugins"]),
        ("train -sc install=z", ["install=zsh"]),
        ("export --pre", ["--predictor"]),
        ("predict --out x.csv mine mo", ["more.csv"]),
        ("predict mine more.csv dataset.d", ["dataset.dates=", "dataset.decimal="]),
        ("resume mine prior.", ["prior.path="]),
        ("resume mine train.ep", ["train.epochs="]),
        ("certify mine dataset.in", ["dataset.independent="]),
        ("nothing ", []),
    ],
)
def test_what_is_offered(complete, line, expected):
    assert complete(line) == expected


def test_every_command_offers_its_flags_and_does_not_run(complete):
    for command in COMMANDS:
        assert complete(f"{command} --hel") == ["--help"]


def test_each_shell_gets_the_part_that_it_inserts(complete):
    assert complete(r"train dataset.path=my\ data/i", "bash") == [r"t\'s.csv "]
    assert complete("train dataset.path='my d", "bash") == ["ata/"]
    assert complete(r"train dataset.path=my\ data/i", "zsh") == ["it's.csv"]


def test_an_unknown_shell_is_refused(pbb):
    assert_refused(pbb("--shell-completion", "install=csh"), "bash, zsh or fish")


def test_completing_a_key_loads_nothing_slow():
    script = (
        "import sys; from pbb_cli.cli.main import main; main(['-sc', 'query=fish'])\n"
        "print(*{'torch', 'numpy', 'hydra'} & set(sys.modules))"
    )
    environment = os.environ | {"COMP_LINE": "pbb train see"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == ["seed="]


@pytest.mark.parametrize(
    ("shell", "press_tab"),
    [
        (
            "bash",
            'COMP_LINE="pbb train objective=qu seed=1" COMP_POINT=22 _pbb_complete pbb qu; echo $COMPREPLY',
        ),
        ("fish", "complete -C 'pbb train objective=qu'"),
    ],
)
def test_the_script_works_in_its_shell(pbb, shell, press_tab):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    script = f"{pbb('-sc', f'install={shell}').out}\n{press_tab}"
    printed = subprocess.check_output([shell, "-c", script], text=True)
    assert printed.strip() in ("quad", "objective=quad")
