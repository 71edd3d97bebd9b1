"""A command line is the defaults, then the files of its groups, then its own values."""

import functools

import hydra
import pytest
import yaml
from support import assert_refused

from pbb_cli.config import tree
from pbb_cli.config.compose import plan, unchecked
from pbb_cli.config.overrides import CONF, groups
from pbb_cli.errors import InputError
from pbb_cli.settings.keys import GROUPS, settings_class
from pbb_cli.settings.validate import flatten, to_plain


def settings_of(*arguments):
    return flatten(to_plain(plan(arguments).jobs[0].config))


def changes(before, after):
    return {key: value for key, value in after.items() if value != before.get(key)}


@pytest.fixture
def own(tmp_path):
    """Writes the preset `own`, and returns its folder."""

    def write(text):
        (tmp_path / "experiment").mkdir(exist_ok=True)
        (tmp_path / "experiment" / "own.yaml").write_text(f"# @package _global_\n{text}")
        return tmp_path

    return write


@pytest.mark.parametrize("group", GROUPS)
def test_no_options_file_repeats_a_default_of_its_own_section(group):
    for option in groups()[group]:
        written = yaml.safe_load((CONF / group / f"{option}.yaml").read_text())
        written, defaults = written.get(group, written), settings_class(group, option).defaults()
        assert not [key for key in defaults.keys() & written.keys() if defaults[key] == written[key]], option


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["seed=1", "seed=2"], {"seed": 2}),
        (["+prior.erase=3", "++prior.shift=1"], {"prior.erase": 3, "prior.shift": 1}),
        (["prior={epochs:2}"], {"prior.epochs": 2}),
        (["architecture.widths.0=7"], {"architecture.widths": [7, 600, 600]}),
        (["~dataset.mean", "~dataset.std"], {"dataset.mean": None, "dataset.std": None}),
        (["optimizer.lr=${prior.sigma}"], {"optimizer.lr": 0.005}),
        (["seed=${oc.select:hydra.job.num,3}"], {"seed": 3}),
        (["objective.target=m:f"], {"objective.name": "custom", "objective.target": "m:f"}),
    ],
)
def test_an_argument_changes_what_it_names_and_leaves_no_trace_in_the_next_plan(arguments, expected):
    before = settings_of()
    assert changes(before, settings_of(*arguments)) == expected
    assert settings_of() == before


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("seed=???", "seed has no value"),
        ("architecture.widths=null", "architecture.widths=null is not allowed"),
        ("architecture.widths.9=1", "no setting architecture.widths.9"),
        ("train.epochs.x=1", "no setting train.epochs.x"),
        ("~objective", "objective.name has no value"),
        ("recipe=fast", "Choose from auto, auto/from_run_adam"),
        ("prior={name:random}", "as in prior=random"),
        ("~recipe", "recipe"),
    ],
)
def test_a_malformed_argument_is_refused(argument, words):
    with pytest.raises(InputError, match=words):
        plan([argument])


def test_v15_a_setting_that_the_optimiser_cannot_obey_is_refused_and_its_remedy_works(pbb):
    assert_refused(pbb("train", "prior=random", "train.relative=false"), "Add optimizer=adam")
    assert not settings_of("prior=random", "train.relative=false", "optimizer=adam")["train.relative"]


def test_a_recipe_is_shown_and_can_be_turned_off_or_named(pbb):
    table = ["dataset=table", "dataset.path=a.csv", "prior=random"]
    assert pbb("train", *table, "--cfg=job").out.startswith(
        "# recipe: auto, auto/random_damped, auto/table_fcn, auto/random_fcn_damped\n"
    )
    without = settings_of(*table, "recipe=none")
    assert (without["optimizer.name"], without["prior.sigma"], without["train.basis"]) == (
        "damped",
        0.03,
        "weights",
    )
    assert changes(without, settings_of(*table, "recipe=auto/table_fcn")) == {
        "architecture.widths": [100, 100]
    }
    named = settings_of("optimizer=damped", "recipe=auto/random_damped")
    assert (named["prior.name"], named["prior.sigma"], named["train.basis"]) == ("learnt", "fan_in", "all")


def test_a_users_file_is_read_afresh_for_each_plan_and_may_refer_to_any_default(own):
    for seed in (1, 2):
        folder = own(f"seed: {seed}\ntrain: {{epochs: '${{prior.most_epochs}}'}}\n")
        config = plan(["experiment=own"], config_dir=folder).jobs[0].config
        assert (config.seed, config.train.epochs) == (seed, 30)


def test_hydras_own_section_describes_this_command_and_not_a_cached_one(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        assert settings_of("dataset.root='${hydra:runtime.cwd}'")["dataset.root"] == str(tmp_path / name)
    arguments = [
        "objective=kl",
        "hydra.job.config.override_dirname.exclude_keys=[objective]",
        "dataset=digits",
    ]
    arguments += ["+seed=3", "hydra.job.config.override_dirname.kv_sep=_"]
    with tree.hydra_context():
        expected = hydra.compose("config", arguments, return_hydra_config=True).hydra
    found = unchecked(arguments)["hydra"]
    assert found["overrides"] == expected.overrides
    assert found["job"]["override_dirname"] == expected.job.override_dirname == "+seed_3,dataset_digits"


@pytest.mark.parametrize(
    "arguments",
    [
        ["prior=random,learnt", "train.sampling=weights,activations", "objective=bbb"],
        ["dataset=table", "dataset.path=t.csv", "method=svm,erm", "architecture.widths=[3,4]"],
        ["experiment=own,mnist_datafree", "seed=7,8"],
        ["method=assess", "dataset.path=t.csv", "dataset.score=s", "certify.positive='a','b'"],
        ["prior={epochs:2},{lr:0.5}"],
        ["~prior.erase", "train.epochs=${seed}", "seed=3,4"],
    ],
)
def test_a_job_of_a_sweep_has_the_settings_that_it_would_have_alone(own, arguments):
    folder = own("defaults: [override /prior: random, _self_]\ntrain: {epochs: '${seed}', batch_size: '???'}")
    folder = folder if arguments[0].startswith("experiment") else None
    jobs = plan(arguments, sweep=True, config_dir=folder).jobs
    assert len({job.config for job in jobs}) > 1
    for job in jobs:
        swept = {argument.partition("=")[0] for argument in job.swept}
        fixed = [argument for argument in arguments if argument.partition("=")[0] not in swept]
        assert job.config == plan([*fixed, *job.swept], config_dir=folder).jobs[0].config


def test_one_options_file_or_code_does_not_reach_the_other_jobs_of_a_sweep():
    arguments = [
        "dataset=digits,table",
        "dataset.path=t.csv",
        "architecture=fcn,custom",
        "architecture.target=m:f",
    ]
    for job in plan(arguments, sweep=True).jobs:
        dataset, architecture = job.config.dataset, job.config.architecture
        assert bool(dataset.path) == (dataset.name == "table")
        assert architecture.is_foreign == (architecture.name == "custom")


def test_a_sweep_announces_its_checks_and_asks_hydra_once_for_each_choice_of_groups(pbb, monkeypatch):
    calls, real = [], hydra.compose
    monkeypatch.setattr(tree, "_compose_built_in_files", functools.cache(tree._compose_files))
    monkeypatch.setattr(hydra, "compose", lambda *a, **k: calls.append(a) or real(*a, **k))
    outcome = pbb("train", "-m", "objective=quad,bbb", "seed=range(0,30)", "--cfg=job")
    assert outcome.err.startswith("Checking the settings of 60 jobs")
    assert [arguments for _, arguments in calls] == [[], ["objective=quad"], ["objective=bbb"]]
    calls.clear()
    tree._compose_built_in_files.cache_clear()
    plan(["method=svm"])
    assert len(calls) == 1


def test_of_the_built_in_options_only_the_presets_change_the_settings_of_hydra():
    changing = [file for file in CONF.glob("*/**/*.yaml") if "hydra" in file.read_text(encoding="utf-8")]
    assert {file.parent.name for file in changing} == {"experiment"}


@pytest.mark.parametrize("role", ["target", "group", "prediction", "probability", "by"])
def test_a_columns_name_needs_no_quotes_for_hydra(role):
    tree = unchecked(["method=assess", f"dataset.{role}=p(yes), in %"])
    assert tree["dataset"][role] == "p(yes), in %"
