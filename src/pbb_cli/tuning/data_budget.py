"""What the trials of a search may see, and how the final run stays valid after them (V2, V9).

There are two ways to keep the final certificate valid.

- **Set aside.** The trials see only the start of the shuffled data, and the final run keeps those examples out of its
  bound set. Any setting may then be searched in any way, since all that the search does is a part of making the prior.
- **All the data.** For one prior, the bound holds for every posterior at once, however it was found. A union bound
  extends that to a list of priors, if the list was made before the data was seen. So the union bound covers every
  prior that the search could have tried, and not only those that it did try.
"""

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any

from pbb_cli.bounds.pac_bayes import MIN_EXAMPLES
from pbb_cli.config.compose import ignored_by_all
from pbb_cli.config.overrides import MAX_JOBS, key_of
from pbb_cli.config.space import Space
from pbb_cli.errors import InputError
from pbb_cli.settings.methods import AssessConfig, BackpropConfig
from pbb_cli.settings.schema import POSTERIOR_SECTIONS, CertifiedConfig, Config
from pbb_cli.settings.validate import flatten, to_plain

_SHARE_WITHOUT_A_PRIOR_SET = 0.2
# A search is for one task, on one split. These keys of `certify` say only how its limit is found.
_SEARCHABLE = ("certify.bound", "certify.method", "certify.draws", "certify.block_size", "certify.args")
_NOT_SEARCHABLE = ("dataset.", "certify.", "test.", "logger", "seed", "device", "prior.choices")


@dataclass(frozen=True)
class DataSize:
    units: int  # in all the training data
    noun: str


@dataclass(frozen=True)
class SetAside:
    units: int
    data: DataSize

    def __str__(self) -> str:
        return f"The trials see {self.units:,} {self.data.noun}, which stay out of the final run's bound set."

    def for_trial(self, config: Config) -> Config:
        """Return the same run, made from these examples alone."""
        self.final_settings(config)  # which refuses a trial that could not be the final run
        dataset = replace(config.dataset, limit=self.units, test_limit=0, set_aside=0, set_aside_hash=None)
        return replace(config, dataset=dataset)

    def final_settings(self, config: Config) -> dict[str, int]:
        """Return the settings that the final run must have, if this config wins."""
        units, fraction = max(self.units, config.dataset.set_aside), config.method.prior_fraction(config)
        if fraction is not None and round(fraction * self.data.units) < units:
            raise InputError(
                f"A prior set of {fraction} cannot hold all that is set aside. Add tune.share={fraction}."
            )
        return {"dataset.set_aside": units}


@dataclass(frozen=True)
class AllTheData:
    priors: frozenset[str]  # each as `_prior_of` gives it

    def __str__(self) -> str:
        if len(self.priors) == 1:
            return (
                "The trials see all the training data. They share one data-free prior, so that costs nothing."
            )
        return (
            f"The trials see all the training data. A union bound adds {math.log(len(self.priors)):.1f} nats "
            f"for the choice among {len(self.priors):,} data-free priors."
        )

    def for_trial(self, config: Config) -> Config:
        """Return the very run that would be made, without its test."""
        prior = replace(config.prior, choices=self.final_settings(config)["prior.choices"])
        return replace(config, prior=prior, dataset=replace(config.dataset, test_limit=0))

    def final_settings(self, config: Config) -> dict[str, int]:
        if _prior_of(config) not in self.priors:
            raise InputError(
                "These settings make a prior that the union bound does not cover. Add tune.share=0.2."
            )
        return {"prior.choices": len(self.priors) * config.prior.choices}


DataBudget = SetAside | AllTheData


def budget_of(space: Space, share: float | None, data: DataSize) -> DataBudget:
    """Return what the trials may see. This is decided without looking at any example."""
    configs = space.all_landmarks
    fractions = [each for config in configs if (each := config.method.prior_fraction(config)) is not None]
    if fractions and share is not None and share > min(fractions):
        raise InputError(
            f"tune.share={share} is more than the prior set, which is {min(fractions)} of the data. Lower it."
        )
    if share is None and not fractions and (priors := _every_prior(space, configs)):
        return AllTheData(priors)
    units = round(data.units * (share or min(fractions, default=_SHARE_WITHOUT_A_PRIOR_SET)))
    if units < 2 * MIN_EXAMPLES:
        remedy = "prior set" if fractions and share is None else "tune.share"
        raise InputError(
            f"The trials would see only {units} {data.noun}. Use more data, or a larger {remedy}."
        )
    return SetAside(units, data)


def outline_of(space: Space, budget: DataBudget) -> str:
    """Return a hash of the searched values and of the budget, which a resumed search must share.

    A config counts by how it differs from the first, so a key that a later version adds changes nothing.
    """
    first = flatten(to_plain(space.first_config))

    def differences(config: dict[str, Any]) -> str:
        return json.dumps({key: value for key, value in flatten(config).items() if value != first.get(key)})

    landmarks = [differences(to_plain(config)) for config in space.all_landmarks]
    seen: int | list[str]
    if isinstance(budget, SetAside):
        seen = budget.units
    else:
        seen = sorted(differences(json.loads(each)) for each in budget.priors)
    outline = [list(map(asdict, space.axes)), landmarks, seen]
    return hashlib.sha256(json.dumps(outline).encode()).hexdigest()


def _every_prior(space: Space, configs: Iterable[Config]) -> frozenset[str] | None:
    """Return every prior in the space, or None if they cannot be listed or the method has no union bound for them."""
    if not all(isinstance(config.method, BackpropConfig) for config in configs):
        return None
    values = {}
    for axis in space.axes:
        # A recipe may change the prior only when the options of two groups meet.
        is_group = "." not in axis.key and axis.values is not None
        if is_group or len(set(map(_prior_of, space.landmarks[axis.key]))) > 1:
            if axis.values is None:
                return None
            values[axis.key] = axis.values
    if math.prod(map(len, values.values())) > MAX_JOBS:
        return None
    return frozenset(map(_prior_of, space.configs_over(values)))


def _prior_of(config: Config) -> str:
    """Return every setting that is not the posterior's, so that a choice of bound counts as a choice of prior."""
    return json.dumps(
        {key: value for key, value in to_plain(config).items() if key not in POSTERIOR_SECTIONS}
    )


def check_space(space: Space) -> None:
    """Refuse, before any data is read, a search that could not work."""
    for key, configs in space.landmarks.items():
        for config in configs:
            is_certified = isinstance(config.method, CertifiedConfig) and config.certify.enabled
            if not is_certified or isinstance(config.method, AssessConfig):
                raise InputError(
                    "`pbb tune` looks for the lowest certificate of a model that it trains. Use a method that trains "
                    "one and has a bound, with certify.enabled=true."
                )
            if config.certify.predictor:  # the unlabelled inputs must not guide a model
                raise InputError(
                    "`pbb tune` does not take certify.predictor. Search without it, and then give it to `pbb certify`."
                )
            require_same_task(config, space.first_config, key)
        if choice := ignored_by_all(space.all_landmarks, key_of(key)):
            raise InputError(
                f"{choice} does not read {key}, so there is no point in searching it. Remove it."
            )


def require_same_task(config: Config, first: Config, searched: str) -> None:
    ours, theirs = _task_of(config), _task_of(first)
    for key in sorted(ours.keys() | theirs.keys()):
        if ours.get(key) != theirs.get(key):
            if key_of(searched) in (key, key.partition(".")[0]):
                raise InputError(
                    f"Cannot search {searched}: all trials must share their data, their seed and what is certified. "
                    "Give it one value. To compare several, sweep over it with `pbb train -m`."
                )
            raise InputError(f"{searched} changes {key}, which all trials must share. Give {key} one value.")


def _task_of(config: Config) -> dict[str, Any]:
    values = flatten(to_plain(config))
    return {
        key: value
        for key, value in values.items()
        if key.startswith(_NOT_SEARCHABLE) and not key.startswith(_SEARCHABLE)
    }
