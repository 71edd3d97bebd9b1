"""What `--cfg` and `--info` print."""

import io
import logging
from collections.abc import Sequence
from contextlib import redirect_stdout
from enum import Enum
from typing import Any, cast

import yaml
from hydra._internal.hydra import Hydra
from hydra.core.global_hydra import GlobalHydra
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import InterpolationToMissingValueError, OmegaConfBaseException

from pbb_cli.config import compose, explain
from pbb_cli.errors import InputError
from pbb_cli.settings.keys import all_keys, ignored_by
from pbb_cli.settings.validate import flatten, suggestion

_COMMAND_LINE = ("hydra.overrides.", "hydra.job.override_dirname")  # these stay as they were typed


def job_settings(jobs: Sequence[compose.Job], package: str | None) -> str:
    """The resolved settings that apply, as one YAML document for each job."""
    documents = []
    for job in jobs:
        values = explain.applying(job.config)
        if package and (choice := _choice_that_drops(package, values, job)):
            raise InputError(
                f"{choice} ignores {package}. Leave out --package to see the settings that it reads."
            )
        documents.append(_as_yaml(values, package))
    return "---\n".join(documents)


def _choice_that_drops(package: str, applying: dict[str, Any], job: compose.Job) -> str | None:
    if package in applying:
        return None
    keys = (key.name for key in all_keys() if package in (key.name, key.name.partition(".")[0]))
    return next((ignored_by(job.config, key) for key in keys), None)


def composition(composed: DictConfig, package: str | None, *, only_hydra: bool, resolve: bool) -> str:
    """The config as Hydra composed it, before `pbb` has checked it."""
    if resolve:  # before any part is cut off, since what is shown may refer to it
        _resolve(composed, "hydra" if only_hydra and package is None else package)
    shown = Hydra.get_sanitized_hydra_cfg(composed) if only_hydra else composed
    return _as_yaml(OmegaConf.to_container(shown), package)


def _resolve(composed: DictConfig, package: str | None) -> None:
    """In place. What refers to a value that only a running job has becomes ???, as it does in Hydra."""
    written = flatten(cast(dict[str, Any], OmegaConf.to_container(composed)))
    keys = [
        key
        for key, value in written.items()
        if "${" in str(value) and not key.startswith(_COMMAND_LINE)
        if package is None or f"{key}.".startswith(f"{package}.")
    ]
    with compose.resolving(composed):
        values = {key: _value_of(composed, key) for key in keys}
    for key, value in values.items():
        OmegaConf.update(composed, key, value, merge=False)


def _value_of(composed: DictConfig, key: str) -> Any:
    try:
        value = OmegaConf.select(composed, key)
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    except InterpolationToMissingValueError:
        return MISSING
    except OmegaConfBaseException as error:
        raise compose.unresolved(key, error) from None


def _as_yaml(values: Any, package: str | None) -> str:
    part = values
    for name in package.split(".") if package else ():
        if not (isinstance(part, dict) and name in part):
            known = [*values, *flatten(values)]
            raise InputError(
                f"--package {package} is not in this config.{suggestion(str(package), known)} "
                "Leave it out to see all the keys."
            )
        part = part[name]
    if isinstance(part, Enum):
        return f"{part.name}\n"
    if not isinstance(part, dict | list):
        return f"{part}\n"
    header = f"# @package {package}\n" if package else ""
    return header + yaml.dump(part, Dumper=_Dumper, sort_keys=False)


class _Dumper(yaml.SafeDumper):
    """`hydra.mode` is an enum."""


_Dumper.add_multi_representer(Enum, lambda dumper, member: dumper.represent_str(member.name))


def info(composed: DictConfig, topic: str) -> str:
    """Hydra writes this through the root logger, which is put back as it was."""
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    arguments = [*composed.hydra.overrides.hydra, *composed.hydra.overrides.task]
    try:
        with compose.hydra_context(), compose.resolving(composed), redirect_stdout(io.StringIO()) as text:
            cast(Hydra, GlobalHydra.instance().hydra).show_info(topic, "config", arguments)
    finally:
        root.setLevel(level)
        root.handlers = handlers
    return text.getvalue()
