"""An ordinary run is planned without Hydra's composition, and gets the plan that Hydra would give it."""

import hydra
import pytest
from support import TINY

from pbb_cli.config import compose
from pbb_cli.config.compose import groups, plan
from pbb_cli.errors import InputError

NEEDED = {
    "dataset=arrays": ["dataset.path=a.npz"],
    "dataset=images": ["dataset.path=photos"],
    "dataset=table": ["dataset.path=a.csv"],
    "architecture=custom": ["architecture.target=net.py:build"],
}
OPTIONS = [
    f"{group}={option}"
    for group, options in groups().items()
    for option in options
    if not option.startswith("paper_")  # these have settings for Hydra, as experiment=study has
]
COMMANDS = [
    *([option, *NEEDED.get(option, [])] for option in OPTIONS),
    [*TINY, "hydra.run.dir=out (1),é\\"],
    ["hydra.run.dir=first", "hydra.run.dir=second", "seed=1", "seed=2"],
    ["hydra.run.dir=''"],
    ["hydra.run.dir=null"],
    ["hydra.run.dir=???"],
    ["hydra.run.dir=${seed}"],
    ["hydra.sweep.dir=out"],
    ["seed=${oc.select:hydra.job.num,3}", "dataset.root='${hydra:runtime.cwd}'"],
    ["prior=random", "train.relative=false"],
    ["prior=random", "dataset=table", "dataset.path=a.csv", "distribution.name=laplace"],
    ["method=assess", "dataset.path=a.csv", "dataset.score=s", "certify.positive=yes"],
    ["method=svm", "prior.lr=0.1", "+certify.metrics=[error,recall]"],
    ["architecture.widths=null"],
    ["architecture.widths.0=7"],
    ["prior={epochs:2}"],
    ["prior=random", "prior=learnt"],
    ["+experiment=mnist_datafree"],
    ["~prior.erase"],
    ["~objective"],
    ["++prior.epoks=1"],
    ["seed=???"],
]


def outcome(arguments):
    try:
        planned = plan(arguments, sweep=None)
    except InputError as error:
        return str(error)
    return planned.jobs, planned.folder, planned.is_sweep, planned.unused_by_hydra


@pytest.mark.parametrize("arguments", COMMANDS, ids=" ".join)
def test_a_run_gets_the_plan_or_the_refusal_that_hydra_gives_it(monkeypatch, arguments):
    quickly = outcome(arguments)
    monkeypatch.setattr(compose, "_ordinary_run", lambda *_: None)
    assert quickly == outcome(arguments)


def test_hydra_composes_an_ordinary_run_only_when_its_own_settings_are_wanted(monkeypatch):
    calls, real = [], hydra.compose
    monkeypatch.setattr(hydra, "compose", lambda *a, **k: calls.append(a) or real(*a, **k))
    planned = plan([*TINY, "dataset=digits", "hydra.run.dir=out"])
    assert planned.folder.name == "out" and not calls
    assert planned.hydra_config.hydra.runtime.choices.dataset == "digits"
    assert planned.hydra_config.prior.epochs == 3 and len(calls) == 1


def test_a_users_file_is_read_afresh_for_each_plan(tmp_path):
    (tmp_path / "experiment").mkdir()
    for seed in (1, 2):
        (tmp_path / "experiment" / "own.yaml").write_text(f"# @package _global_\nseed: {seed}\n")
        assert plan(["experiment=own"], config_dir=tmp_path).jobs[0].config.seed == seed
