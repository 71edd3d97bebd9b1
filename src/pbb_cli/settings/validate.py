"""Turns plain values into a `Config`, or says which value is wrong."""

import difflib
import functools
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, fields, replace
from operator import attrgetter
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter, ValidationError

from pbb_cli import components
from pbb_cli.errors import InputError, Sentence, Setting, say
from pbb_cli.settings.check_metrics import check_metrics
from pbb_cli.settings.check_predictor import check_predictor
from pbb_cli.settings.keys import GROUPS, SECTIONS, all_keys, ignored_by, keys_of, settings_class
from pbb_cli.settings.methods import BackpropConfig
from pbb_cli.settings.schema import LOCATION_KEYS, Config, DatasetConfig, PriorConfig, TrainingLoss

T = TypeVar("T")

_MAX_WIDTH = 65_536
SCALES = (1e-8, 100)
# The limits of the keys that take a word or a number, which pydantic's own cannot express.
_RANGES = {
    "prior.sigma": SCALES,
    "prior.noise": (0, SCALES[1]),
    "train.last_scale": (0.01, 100),
    **dict.fromkeys(("prior.epochs", "train.epochs"), (0, 10**9)),
    **dict.fromkeys(("prior.batch_size", "train.batch_size"), (1, 10**9)),
}
_SHARE_FOR_TUNING, _SHARE_FOR_CHOICES = 0.1, 0.05


def suggestion(word: str, options: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(options), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def unknown_key(key: str) -> str:
    known = {"experiment", "hydra.run.dir", "hydra.sweep.dir", *SECTIONS, *(each.name for each in all_keys())}
    hint = suggestion(key, known - {key})
    return f"There is no setting {key}.{hint or ' See `pbb train --help`.'}"


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested values by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def put(tree: dict[str, Any], key: str, value: Any) -> None:
    """Set the value at a dotted key, and make any section on the way to it."""
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[name] = value


def in_effect(config: Config) -> dict[str, Any]:
    """Return the settings that have an effect on the run, by their dotted keys."""
    return {key: value for key, value in flatten(to_plain(config)).items() if not ignored_by(config, key)}


def without_locations(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that say what a run is, by their dotted keys."""
    return {key: value for key, value in flatten(settings).items() if key not in LOCATION_KEYS}


def without_test(config: Config) -> Config:
    """Return the config with no test set, so that its training data can be read without that file."""
    return replace(config, dataset=replace(config.dataset, test_limit=0, test_path=None))


def to_plain(config: Config) -> dict[str, Any]:
    """Return the config as JSON holds it."""
    return json.loads(json.dumps(asdict(config)))


def validate(values: Mapping[str, Any]) -> Config:
    """Return the checked config. Keys that belong to other options than the chosen ones are dropped."""
    values, classes = dict(values), {}
    for group in GROUPS:
        section = values.get(group)
        if isinstance(section, Mapping) and isinstance(option := section.get("name"), str):
            _check_name(group, option, components.names(group))
            classes[group] = settings_class(group, option)
            values[group] = _without_keys_of_others(group, section, classes[group])
    config = parse(_config_class(*classes.items()), values)
    _check_name("prior.optimizer", config.prior.optimizer, components.names("optimizer"))
    check_device(config.device)
    _check_combinations(config)
    _check_dataset(config.dataset)
    check_metrics(config)
    check_predictor(config)
    if config.prior.validation is None:
        chooses = config.prior.sigma == "auto" or config.certify.bound == "catoni"
        share = _SHARE_FOR_CHOICES if chooses else 0.0
        if config.tunes_prior:
            share = _SHARE_FOR_TUNING
        config = replace(config, prior=replace(config.prior, validation=share))
    return config


def parse(kind: type[T], values: Mapping[str, Any]) -> T:
    """Return the values as a `kind`. A list passes for a tuple and 1 for 1.0, but not true or 2.5 for an integer."""
    try:
        return adapter_for(kind).validate_json(json.dumps(_whole_numbers(values), default=repr), strict=True)
    except ValidationError as error:
        raise InputError(_explain(error, values)) from None


# Each adapter takes a while to build, and most commands need few.
adapter_for: Callable[[Any], TypeAdapter[Any]] = functools.cache(TypeAdapter)


@functools.cache
def _config_class(*classes: tuple[str, type]) -> type[Config]:
    """Return `Config` with the chosen options' own classes for its sections. It is pickled as plain values."""
    members = {"__annotations__": dict(classes), "__reduce__": lambda config: (validate, (to_plain(config),))}
    return type("Config", (Config,), members)


def _without_keys_of_others(group: str, section: Mapping[str, Any], own: Any) -> dict[str, Any]:
    """Return the section without the keys of its group's other options. A misspelt key stays, and will be refused."""
    others = {key.field.name for key in keys_of(group)} - {field.name for field in fields(own)}
    return {name: value for name, value in section.items() if name not in others}


def _must_be(key: str) -> str:
    return next((each.must_be for each in all_keys() if each.name == key), "")


def _whole_numbers(value: Any) -> Any:
    """Return the value with whole floats as integers, so that 1e6 is a count and the label 1.0 is the label 1."""
    if isinstance(value, list):
        return list(map(_whole_numbers, value))
    if isinstance(value, Mapping):
        # The user's own arguments stay as they were typed.
        return {
            key: inner if key in ("args", "test_args") else _whole_numbers(inner)
            for key, inner in value.items()
        }
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _explain(error: ValidationError, values: Mapping[str, Any]) -> str | Sentence:
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"][:2])
    if problem["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        return unknown_key(key)
    if problem["type"] == "missing":
        return say("The setting {} has no value. Give it one.", Setting(key))
    if words := _must_be(key):
        return say("{} must be {}.", Setting(key), words)
    value = flatten(values).get(key, problem["input"])
    return say(
        "{} is not allowed: {}.", Setting(key, value), problem["msg"].replace("Input should", "it should")
    )


def _check_name(key: str, name: str, known: list[str]) -> None:
    if name not in known:
        raise InputError(say("{} does not exist. Choose from {}.", Setting(key, name), ", ".join(known)))


def check_device(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", name):
        raise InputError(
            say("{} does not exist. Choose from auto, cpu, cuda, cuda:N.", Setting("device", name))
        )


def _check_prior(prior: PriorConfig) -> None:
    if isinstance(prior.sigma, str) and prior.noise is True:
        raise InputError(
            f"prior.sigma={prior.sigma} is not one number that is known beforehand, so prior.noise needs a scale of "
            "its own, such as prior.noise=0.01."
        )
    if prior.optimizer == "damped":
        raise InputError("prior.optimizer=damped is made for a posterior. Use prior.optimizer=adam.")
    if prior.sigma == "auto" and prior.validation == 0:
        raise InputError("prior.sigma=auto needs a validation slice. Remove prior.validation=0.")
    if prior.lr * prior.weight_decay >= 1:
        raise InputError("prior.weight_decay would wipe out the weights. Keep it below 1 / prior.lr.")


def _check_combinations(config: Config) -> None:
    if config.certify.delta + config.certify.delta_mc >= 1:
        raise InputError(
            say("{certify.delta} and {certify.delta_mc} leave no confidence. Their sum must be below 1.")
        )
    if not all(1 <= width <= _MAX_WIDTH for width in config.architecture.widths):
        raise InputError(f"Each of architecture.widths must lie between 1 and {_MAX_WIDTH:,}.")
    for key, (least, most) in _RANGES.items():
        if not isinstance(value := attrgetter(key)(config), str) and not least <= value <= most:
            raise InputError(f"{key}={value} is not allowed: {key} must be {_must_be(key)}.")
    if config.objective.loss not in get_args(TrainingLoss) and ":" not in config.objective.loss:
        raise InputError(f"objective.loss must be {_must_be('objective.loss')}.")
    for section in SECTIONS:
        try:
            json.dumps(vars(getattr(config, section)), allow_nan=False)
        except ValueError:  # every other number has been checked
            raise InputError(f"The args of {section} must be finite. For no limit, write 1e30.") from None
    for group in ("objective", "method"):
        if "target" in (section := getattr(config, group)).applying and not section.target:
            raise InputError(f"{group}={section.name} needs {group}.target=module:name, or FILE.py:name.")
    if config.has_adapters and not (config.encoder or config.architecture.is_supplied):
        raise InputError(
            "architecture.adapter needs a pretrained network. Set dataset.encoder for a table with texts, or "
            "architecture=pretrained for images."
        )
    _check_prior(config.prior)
    if config.prior.choices > 1 and (config.prior.IS_LEARNT or not isinstance(config.method, BackpropConfig)):
        raise InputError(
            "Only method=backprop with a prior that is not learnt has a union bound for prior.choices. "
            "Tune this run with `pbb tune`, which keeps its trials out of the bound set."
        )
    if config.optimizer.name == "damped" and config.is_read_by_method("optimizer.name"):
        in_nats = config.train.relative and config.train.longest_gradient is None
        if not (in_nats and config.is_read_by_method("train.relative")):
            raise InputError(
                "optimizer=damped, the default for a data-free prior, needs train.relative=true, "
                "train.longest_gradient=null and a method that reads them. Add optimizer=adam or optimizer=sgd."
            )


def _check_dataset(dataset: DatasetConfig) -> None:
    if (dataset.mean is None) != (dataset.std is None):
        raise InputError(
            say("Set both {dataset.mean} and {dataset.std}, or set both to null to measure them.")
        )
    if dataset.binary and dataset.classes:
        raise InputError(say("{dataset.binary} declares the classes itself. Remove {dataset.classes}."))
    groups = dataset.binary if isinstance(dataset.binary, tuple) else ()
    labels = [str(label) for group in groups or [dataset.classes or ()] for label in group]
    if len(set(labels)) < len(labels) or not all(groups):
        key = Setting("dataset.binary" if groups else "dataset.classes")
        raise InputError(say("{} repeats a label or has an empty group. List each label once.", key))
