"""The list of all keys, and which of them apply to a run."""

import functools
from dataclasses import Field, dataclass, fields
from typing import Any, Literal, get_args, get_origin

from pbb_cli import components
from pbb_cli.settings import datasets, methods, networks  # noqa: F401 (they fill OPTIONS)
from pbb_cli.settings.schema import Config
from pbb_cli.settings.section import OPTIONS, Section, only_for
from pbb_cli.user_code import CODE_KEYS

_LIMITS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
# The keys of `certify` that a comparison takes from the other run, those on its inputs, and all that apply to it.
COMPARISON_KEYS = ("delta", "delta_mc", "draws", "method", "block_size")
_OF_UNLABELLED = ("unlabelled", "independent")
_OF_A_COMPARISON = (*COMPARISON_KEYS, *_OF_UNLABELLED, "enabled", "predictor", "reference", "require")
# Each of these keys refines another one of its section, and has no effect unless that one is set.
_REFINES = {
    "weak_baseline": "baseline",
    "tokens": "encoder",
    "rank": "adapter",
    "mirror_share": "mirror",
    "pattern_cells": "patterns",
}
# The keys that may name a file or a folder which a run reads.
FILE_KEYS = (
    *("dataset.path", "dataset.test_path", "prior.path", "architecture.weights"),
    *("dataset.encoder", "certify.unlabelled", *CODE_KEYS),
)

SECTIONS: dict[str, Any] = {
    each.name: each.type
    for each in fields(Config)
    if isinstance(each.type, type) and issubclass(each.type, Section)
}
# Chosen as group=option.
GROUPS = [name for name, section in SECTIONS.items() if "name" in section.__annotations__]


def settings_class(group: str, option: str) -> Any:
    """Return the option's own class, or its group's shared one if it adds nothing."""
    return OPTIONS.get((SECTIONS[group], option), SECTIONS[group])


@dataclass(frozen=True)
class Key:
    name: str
    field: Field[Any]
    owners: tuple[str, ...] = ()  # the options that declare it, or none if it is shared

    @property
    def section(self) -> str:
        return self.name.partition(".")[0]

    @property
    def options(self) -> tuple[str, ...]:
        """The options of its group that use the key. It is empty if they all do."""
        return self.owners or only_for(self.field)

    @property
    def meaning(self) -> str:
        return self.field.metadata["meaning"]

    @property
    def must_be(self) -> str:
        return self.field.metadata["must_be"]

    @property
    def allowed(self) -> str:
        """The allowed values in words, or nothing where the meaning says enough."""
        if self.field.name == "name":
            return ", ".join(components.names(self.section))
        limits = self.field.metadata
        ranges = [f"{words} {limits[limit]:g}" for limit, words in _LIMITS.items() if limit in limits]
        return self.must_be or ", ".join(words_of(self.field.type) or ranges)


def words_of(kind: Any) -> list[str]:
    """Return the values of a type that are words, besides null, unless it takes any text."""
    parts = get_args(kind)
    if kind is bool:
        return ["true", "false"]
    if get_origin(kind) is Literal:
        return list(map(str, parts))
    if str in parts or get_origin(kind) is tuple:
        return []
    return [word for part in parts for word in words_of(part)]


@functools.cache
def keys_of(section: str) -> list[Key]:
    """Return the shared keys, and then each option's own. Two options may give one name different meanings."""
    shared = fields(SECTIONS[section])
    owners: dict[Field[Any], tuple[str, ...]] = dict.fromkeys(shared, ())
    for option in components.names(section) if section in GROUPS else ():
        for field in fields(settings_class(section, option)):
            if field not in shared:
                owners[field] = (*owners.get(field, ()), option)
    return [Key(f"{section}.{field.name}", field, options) for field, options in owners.items()]


@functools.cache
def all_keys() -> list[Key]:
    plain = [Key(field.name, field) for field in fields(Config) if field.name not in SECTIONS]
    return plain + [key for section in SECTIONS for key in keys_of(section)]


def _without_one_kl(config: Config) -> str | None:
    """Return the choice that leaves the run with no plain error rate under one KL, which a user's bound needs."""
    if (
        isinstance(config.method, methods.RecursiveConfig)
        or getattr(config.method, "bound", "") == "stability"
    ):
        return f"method={config.method.name}"
    if config.certify.predictor:
        return f"certify.predictor={config.certify.predictor}"
    return None if config.certifies_error_alone else f"certify.metrics=[{','.join(config.stated_metrics)}]"


def _why_no_epoch_is_chosen(config: Config) -> str | None:
    """Return the choice by which a run keeps its last epoch. The estimated bound is on the plain error rate."""
    if not isinstance(config.method, methods.ResumableConfig):
        return f"method={config.method.name}"
    if config.certifies_error_alone and config.train.class_weights is None:
        return None
    return "A run that aims at more than the plain error rate"


def ignored_by(config: Config, key: str) -> str | None:
    """Return the choice that leaves a key without effect, such as `method=svm`, or None if the key applies."""
    section, _, name = key.partition(".")
    reads = ("method", "dataset", *config.method.reads(config))
    if key in ("prior.most_epochs", "train.most_epochs"):
        epochs = getattr(config, section).epochs
        return ignored_by(config, f"{section}.epochs") or (
            None if epochs == "auto" else f"{section}.epochs={epochs}"
        )
    if key == "train.keep" and config.train.keep == "best":
        return _why_no_epoch_is_chosen(config)
    if section not in SECTIONS or not name:
        return None
    own, name = getattr(config, section), name.partition(".")[0]
    key = f"{section}.{name}"
    if hasattr(own, name) and (needed := _REFINES.get(name)) in own.applying and not vars(own)[needed]:
        return f"A run without {section}.{needed}"
    if key == "objective.loss" and config.dataset.regression and not own.code("loss"):
        return "dataset.regression=true"
    if section == "certify" and own.reference:
        return None if name in _OF_A_COMPARISON else "A comparison with another run"
    compares_nothing = section == "certify" and name in _OF_UNLABELLED and not own.by_disagreement
    if compares_nothing or (name == "voters" and own.predictor != "vote"):
        return f"certify.predictor={own.predictor or 'null'}"
    is_for_own_bound = key == "certify.target" or (key == "certify.args" and not own.perturbation)
    if is_for_own_bound and (choice := _without_one_kl(config)):
        return choice
    if name == "title" and own.title:  # it goes with the option's name
        key = f"{section}.name"
    if name == "args" and name not in own.applying and (section in reads or key in reads):
        return f"{section}={own.name}" if section in GROUPS else f"{section}.target=null"
    if key in reads:
        return None
    if name in own.applying or (key == "prior.coincidences" and config.architecture.weights):
        return None if section in reads else f"method={config.method.name}"
    is_chosen = section in GROUPS and (section in reads or f"{section}.name" in reads)
    return f"{section}={own.name}" if is_chosen else f"method={config.method.name}"
