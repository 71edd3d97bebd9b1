import json
import re
from contextlib import nullcontext
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import yaml
from support import TINY, assert_refused, flat, read_result, succeed

from pbb_cli import api, components, fitting
from pbb_cli.config.compose import plan
from pbb_cli.errors import InputError
from pbb_cli.runtime import devices
from pbb_cli.runtime.randomness import CPU
from pbb_cli.settings import validate as validation
from pbb_cli.settings.keys import all_keys, settings_class
from pbb_cli.settings.schema import TrainConfig
from pbb_cli.settings.section import setting


def test_every_key_and_option_that_a_declaration_names_exists_and_every_key_has_a_meaning():
    names, config = {key.name for key in all_keys()}, plan([]).jobs[0].config
    for key in all_keys():
        assert key.meaning.endswith(".")
        assert not key.options or set(key.options) <= set(components.names(key.section)), key.name
    for option in components.names("method"):
        method = settings_class("method", option)(name=option)
        assert {*method.reads(config), *method.REFUSES} <= names | {*vars(config)}, option


@pytest.mark.parametrize(
    ("arguments", "refusal"),
    [
        ("method=svm objective=bbb architecture=cnn15", "method=svm does not read objective, architecture."),
        (
            "method=gibbs train.schedule=linear seed=1 certify.delta=0.1",
            "method=gibbs does not read train.schedule.",
        ),
        ("method=svm prior.fraction=0.2", "method=svm does not read prior.fraction."),
        ("method=svm method.bound=prpac prior=learnt prior.fraction=0.2", "method=svm does not read prior."),
        ("method.stages=3 +method.tau=2", "method=backprop does not read method.stages, method.tau."),
        ("prior=random prior.dropout=0 prior.sigma=0.1", "prior=random does not read prior.dropout."),
        ("+architecture.depth=3 objective.target=null", "architecture=fcn does not read architecture.depth."),
        ("dataset.tasks=4 dataset.root=here", "dataset=fmnist does not read dataset.tasks."),
        ("-m method=recursive,gibbs method.stages=3", None),
        ("objective=bbb architecture=cnn4 prior.optimizer=sgld prior.beta=5 hydra.run.dir=here", None),
        ("method=erm architecture.stochastic=[output]", "method=erm does not read architecture.stochastic."),
        ("+architecture.inputs=unit dataset=images dataset.path=a +dataset.decimal=comma", None),
        ("-m prior=random,learnt prior.dropout=0", None),
        ("method=erm architecture.depth=3", "architecture.depth applies only to architecture=compact."),
        ("method=pbgnet prior=random prior.momentum=0", "prior=random does not read prior.momentum."),
        ("dataset={path:a,limit:5}", "dataset=fmnist does not read dataset.path."),
        ("prior.beta=5", "prior=learnt does not read prior.beta."),
        ("-m method=svm,gibbs method.stages=3", "method=svm does not read method.stages."),
        ("objective=quad objective.target=mine.py:f", "objective=quad does not read objective.target."),
        ("-m objective=quad,custom objective.target=mine.py:f", None),
        ("train={epochs:2} architecture.widths.0=5", None),
    ],
)
def test_v15_a_key_that_no_job_reads_is_refused(arguments, refusal):
    planned = plan(arguments.removeprefix("-m ").split(), sweep=arguments.startswith("-m"))
    with pytest.raises(InputError, match=re.escape(refusal)) if refusal else nullcontext():
        planned.require_obeyed()


def test_a_refused_key_leaves_no_folder_and_the_advice_shows_what_is_read(pbb):
    command = ["train", "dataset=synthetic", "method=svm", "objective=bbb", "architecture=cnn15"]
    assert_refused(pbb(*command), "does not read objective, architecture", "--cfg job")
    assert not Path("runs").exists() and "objective" not in succeed(pbb, *command, "--cfg", "job").out


def test_cfg_job_shows_only_what_applies(pbb):
    svm = yaml.safe_load(succeed(pbb, "train", "--cfg", "job", "method=svm").out)
    assert list(svm) == ["seed", "device", "deterministic", "logger", "method", "dataset", "certify"]
    assert (
        list(svm["method"]) == ["name", "kernel", "bound", "tau", "folds"] and "draws" not in svm["certify"]
    )
    usual = yaml.safe_load(succeed(pbb, "train", "--cfg", "job").out)
    assert usual["method"] == {"name": "backprop"} and usual["prior"]["epochs"] == "auto"
    assert not {"header", "path", "tasks"} & usual["dataset"].keys() and "depth" not in usual["architecture"]


def test_help_explains_any_key(pbb):
    everything, overview = (flat(succeed(pbb, "train", "--help", *more).out) for more in (["all"], []))
    for key in all_keys():
        assert f"{key.name.removesuffix('.name')} {key.meaning} Default: " in everything
        assert key.name.removesuffix(".name") in overview
    of_kernel = pbb("train", "method.kernel=rbf", "--help").out
    assert all(line in of_kernel for line in ("Default: rbf", "Values: rbf, linear", "For: method=svm"))
    of_svm = pbb("train", "--help", "method=svm").out
    assert "method.folds" in of_svm and "method.stages" not in of_svm
    assert "Default: null" in pbb("train", "--help", "prior.validation").out
    assert "usage:" in succeed(pbb, "train", "experiment=study", "hydra.run.dir=a", "--help").out
    assert_refused(pbb("train", "--help", "prior.sigm"), "Did you mean prior.sigma?")


@pytest.mark.parametrize("moved", [[], ["device=auto"]])
def test_a_key_that_is_added_later_does_not_stop_a_checkpoint_from_resuming(
    pbb, train, data, monkeypatch, moved
):
    whole = train(*data)
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "write_weights_file", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        assert pbb("train", *TINY, *data, "hydra.run.dir=run").status == 130

    class Later(TrainConfig):
        added: int = setting("A key of a later version.", default=7)

    make_class = validation._config_class
    monkeypatch.setattr(validation, "_config_class", lambda *classes: make_class(*classes, ("train", Later)))
    monkeypatch.setattr(devices, "resolve_device", lambda name: CPU)
    assert "2 of 2 epochs are already done" in succeed(pbb, "resume", "run", *moved).err
    result = read_result(Path("run"))
    assert result["config"]["train"]["added"] == 7 and result["weights_sha256"] == whole["weights_sha256"]
    assert "added" not in json.loads(Path("run/config.json").read_text())["config"]["train"]
    succeed(pbb, "verify", "run", "--draws=100")


def test_a_run_can_be_returned_from_a_worker_process():
    run = api.train({"method": "gibbs", "dataset": "synthetic", "method.thresholds": 3})
    assert ForkingPickler.loads(ForkingPickler.dumps(run)).verify().passed
