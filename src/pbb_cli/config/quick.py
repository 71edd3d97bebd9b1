"""Composes the settings of jobs quickly.

For every job, Hydra would read the YAML files again and merge them as OmegaConf nodes, which takes a tenth of a second.
Here Hydra still decides which files apply and in which order, but each is read once, and merged as a plain dictionary.
Anything unusual, and every mistake, is left to Hydra itself.
"""

import copy
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from hydra._internal.config_repository import ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from pbb_cli.config import overrides

HYDRA_ERRORS = (HydraException, MissingConfigException, OmegaConfBaseException, YAMLError, ValueError)


@dataclass(frozen=True)
class Composition:
    values: dict[str, Any]  # without Hydra's own section
    choices: Mapping[str, str | None]  # the option of each group
    configures_hydra: bool  # a file other than config.yaml has settings for Hydra, which are left out here


@dataclass(frozen=True)
class Source:
    """A place where Hydra looks for files."""

    provider: str
    url: str


def sources_of(composed: DictConfig) -> tuple[Source, ...]:
    listed = composed.hydra.runtime.config_sources
    return tuple(Source(each.provider, f"{each.schema}://{each.path}") for each in listed)


def standard_sources() -> tuple[Source, ...]:
    """Those of a command that adds none. Hydra must be initialised."""
    listed = GlobalHydra.instance().config_loader().get_search_path().get_path()
    return tuple(Source(each.provider, each.path) for each in listed)


class _Unusual(Exception):
    """Only Hydra knows what this means."""


class _Files(ConfigRepository):
    """Reads each file once, and leaves out Hydra's own groups, which no job's settings depend on."""

    def __init__(self, sources: Iterable[Source]) -> None:
        search_path = ConfigSearchPathImpl()
        for source in sources:
            search_path.append(source.provider, source.url)
        super().__init__(search_path)
        self._loaded: dict[str, ConfigResult | None] = {}
        self.configuring_hydra: set[str] = set()  # the files so far that choose or set anything of Hydra's

    def load_config(self, config_path: str) -> ConfigResult | None:
        if config_path not in self._loaded:
            file = super().load_config(config_path)
            if file and file.defaults_list:
                own = [each for each in file.defaults_list if not _is_hydras(getattr(each, "group", ""))]
                if len(own) < len(file.defaults_list):
                    self.configuring_hydra.add(config_path)
                file = replace(file, defaults_list=own)
            self._loaded[config_path] = file
        return self._loaded[config_path]


def _is_hydras(key: str) -> bool:
    return key.lstrip("/").startswith(("hydra/", "hydra."))


class QuickComposer:
    def __init__(self, sources: Iterable[Source]) -> None:
        self._files = _Files(sources)
        self._is_group = functools.cache(self._files.group_exists)
        self._contents = functools.cache(self._read)
        self._defaults = functools.cache(self._merge_files)

    def compose(self, arguments: Sequence[str]) -> Composition | None:
        """What Hydra would give, with its interpolations resolved, or None if Hydra must be asked."""
        given = [each for each in map(overrides.parse, arguments) if not _is_hydras(each.key_or_group)]
        chosen = tuple(str(each.input_line) for each in given if self._is_group(each.key_or_group))
        try:
            defaults = self._defaults(chosen)
            values = copy.deepcopy(defaults.values)
            for override in given:
                if not self._is_group(override.key_or_group):
                    _apply(override, values)
            return replace(defaults, values=_resolved(values))
        except (_Unusual, *HYDRA_ERRORS):
            return None

    def _merge_files(self, chosen: tuple[str, ...]) -> Composition:
        listed = create_defaults_list(
            self._files, "config", list(map(overrides.parse, chosen)), prepend_hydra=False, skip_missing=False
        )
        if listed.config_overrides:  # a group was given a dictionary
            raise _Unusual
        values: dict[str, Any] = {}
        for default in listed.defaults:
            values = _merged(values, self._contents(default.config_path, default.package))
        added = {default.config_path for default in listed.defaults if not default.primary}
        return Composition(
            values,
            listed.overrides.known_choices,
            configures_hydra=bool(added & self._files.configuring_hydra),
        )

    def _read(self, path: str, package: str | None) -> dict[str, Any]:
        file = self._files.load_config(path)
        if not (file and isinstance(file.config, DictConfig)):
            raise _Unusual
        values = cast(dict[str, Any], OmegaConf.to_container(file.config))
        values.pop("defaults", None)
        for name in reversed(package.split(".") if package else []):
            values = {name: values}
        if values.pop("hydra", None):
            self._files.configuring_hydra.add(path)
        return values


def _merged(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    values = dict(earlier)
    for key, value in later.items():
        if key not in values:
            values[key] = value
        elif isinstance(value, dict) != isinstance(values[key], dict):
            raise _Unusual
        elif isinstance(value, dict):
            values[key] = _merged(values[key], value)
        elif value != MISSING:
            values[key] = value
    return values


def _apply(override: Override, values: dict[str, Any]) -> None:
    *sections, name = override.key_or_group.split(".")
    for section in sections:
        if not isinstance(values.get(section), dict):
            raise _Unusual
        values = values[section]
    value = override.value()
    if override.is_add() or override.is_delete() or override.package is not None:
        raise _Unusual
    if isinstance(value, dict) or isinstance(values.get(name), dict):
        raise _Unusual
    if name not in values and not override.is_force_add():
        raise _Unusual
    values[name] = copy.deepcopy(value)  # the parsed argument is used again


def _resolved(values: dict[str, Any]) -> dict[str, Any]:
    text = repr(values)
    if "${" not in text and MISSING not in text:
        return values
    resolved = OmegaConf.to_container(OmegaConf.create(values), resolve=True, throw_on_missing=True)
    return cast(dict[str, Any], resolved)
