"""The list of all keys, and which of them apply to a run."""

import functools
from dataclasses import Field, dataclass, fields
from typing import Any, Literal, get_args, get_origin

from pbb_cli import components
from pbb_cli.settings import datasets, methods, networks  # noqa: F401 (they fill OPTIONS)
from pbb_cli.settings.schema import Config
from pbb_cli.settings.section import OPTIONS, Section, only_for

_LIMITS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
# The keys of `certify` that a comparison with another run takes from that run, and then all those that apply to it.
COMPARISON_KEYS = ("delta", "delta_mc", "draws", "method", "block_size")
_OF_A_COMPARISON = (
    *COMPARISON_KEYS,
    "enabled",
    "predictor",
    "reference",
    "require",
    "unlabelled",
    "independent",
)
_SERVING = {
    "mirror_share": "mirror",
    "pattern_cells": "patterns",
}  # keys of `architecture` that refine another
_OF_UNLABELLED = ("certify.unlabelled", "certify.independent")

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
        return self.field.metadata["description"]

    @property
    def must_be(self) -> str:
        return self.field.metadata["json_schema_extra"]["must_be"]

    @property
    def allowed(self) -> str:
        """The allowed values in words, or nothing where the meaning says enough."""
        kind, limits = self.field.type, self.field.metadata
        if self.field.name == "name":
            return ", ".join(components.names(self.name.removesuffix(".name")))
        choices = [
            word for part in (kind, *get_args(kind)) if get_origin(part) is Literal for word in get_args(part)
        ]
        ranges = [f"{words} {limits[limit]:g}" for limit, words in _LIMITS.items() if limit in limits]
        return self.must_be or ", ".join(choices or ranges or (["true", "false"] if kind is bool else []))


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
    needed = {"dataset.tokens": "encoder", "architecture.rank": "adapter"}.get(key)
    if needed in own.applying and getattr(own, str(needed)) is None:
        return f"{section}.{needed}=null"
    if name in _SERVING and name in own.applying and not getattr(own, _SERVING[name]):
        return f"A network without architecture.{_SERVING[name]}"
    if key == "objective.loss" and config.dataset.regression and not own.code("loss"):
        return "dataset.regression=true"
    if section == "certify" and own.reference:
        return None if name in _OF_A_COMPARISON else "A comparison with another run"
    if (key in _OF_UNLABELLED and not own.by_disagreement) or (name == "voters" and own.predictor != "vote"):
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
