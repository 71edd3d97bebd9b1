"""The `key=value` arguments that tab completion offers. Hydra is loaded only for the settings of a launcher."""

import os
import re
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pbb_cli import components
from pbb_cli.config.files import CONF, options_in
from pbb_cli.config.overrides import FILE_KEYS, PATH_KEYS, absolute, key_of
from pbb_cli.errors import InputError
from pbb_cli.settings.keys import Key, all_keys

_HYDRA_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
_LAUNCHERS = {
    "hydra_joblib_launcher": ["joblib"],
    "hydra_submitit_launcher": ["submitit_local", "submitit_slurm"],
}


class Vocabulary:
    """The groups, keys and values that fit after the `arguments` that have been typed."""

    def __init__(
        self,
        arguments: Sequence[str],
        config_dir: Path | None = None,
        own_keys: Sequence[Key] = (),
        starts: tuple[str, ...] = ("",),
    ) -> None:
        """`own_keys` are a command's own. `starts` keeps only the keys that start with one of them."""
        self._config_dir, self._starts = config_dir, starts
        self._given = {key_of(each): each.partition("=")[2] for each in arguments if "=" in each}
        self._keys = [key for key in (*all_keys(), *own_keys) if self._applies(key)]
        self._groups = options_in([CONF, config_dir] if config_dir else [CONF])
        self._groups["hydra/launcher"] = [*self._groups.get("hydra/launcher", ()), *_installed_launchers()]

    def _applies(self, key: Key) -> bool:
        """An option's own key does not, once its group has been given other options that are built in."""
        group = key.name.partition(".")[0]
        if not key.owners or group not in self._given:
            return True
        chosen = self._given[group].split(",")
        return any(option in key.owners or option not in components.names(group) for option in chosen)

    def overrides(self, word: str) -> list[str]:
        """They may not all start with `word`."""
        bare = word.lstrip("+~")
        key, equals, value = bare.partition("=")
        if not equals:
            names = [name for name in self._names(bare) if name.startswith(self._starts)]
            return [word.removesuffix(bare) + each for each in _next_parts(names, bare, ending="=")]
        if not key.startswith(self._starts):
            return []
        last = re.split(r"[,\[]", value)[-1]  # in a sweep or a list, others come before it
        if key in (*PATH_KEYS, *FILE_KEYS):
            values = paths(last, only_folders=key in (*_HYDRA_KEYS, "dataset.root", "prior.path"))
        else:
            values = self._values(key)
        return [word.removesuffix(last) + each for each in values]

    def _names(self, word: str) -> list[str]:
        names = [*self._groups, *(key.name for key in self._keys if key.field.name != "name"), *_HYDRA_KEYS]
        if "hydra/launcher" in self._given and word.startswith("hydra."):
            names += self._launcher_keys()
        return names

    def _launcher_keys(self) -> list[str]:
        from pbb_cli.config.compose import unchecked

        try:
            composed = unchecked([f"hydra/launcher={self._given['hydra/launcher']}"], self._config_dir)
        except InputError:
            return []
        return [f"hydra.launcher.{name}" for name in composed.hydra.launcher if name != "_target_"]

    def _values(self, name: str) -> list[str]:
        if name in self._groups:
            return self._groups[name]
        checked_by_name = {  # these are plain strings in the schema
            "device": ["auto", "cpu", "cuda"],
            "prior.optimizer": components.names("optimizer"),
            "certify.method": ["auto", *components.names("estimator")],
        }
        types = (key.field.type for key in self._keys if key.name == name)
        return checked_by_name.get(name) or [word for kind in types for word in _words_of(kind)]


def _words_of(kind: Any) -> list[str]:
    """The values of a type that are words, unless it takes any text."""
    if kind is bool:
        return ["true", "false"]
    parts = get_args(kind)
    if get_origin(kind) is Literal:
        return list(map(str, parts))
    if str in parts or get_origin(kind) is tuple:
        return []
    words = [word for part in parts for word in _words_of(part)]
    return [*words, "null"] if words and type(None) in parts else words


def _installed_launchers() -> list[str]:
    plugins = [
        name for name in _LAUNCHERS if find_spec("hydra_plugins") and find_spec(f"hydra_plugins.{name}")
    ]
    return ["basic", *(launcher for name in plugins for launcher in _LAUNCHERS[name])]


def _next_parts(names: Iterable[str], word: str, *, ending: str) -> list[str]:
    """Each name as far as its next dot, so that a section stands for its keys. A whole name gets the `ending`."""
    parts = (name.removeprefix(word).partition(".") for name in names if name.startswith(word))
    return [f"{word}{part}{dot or ending}" for part, dot, _ in parts]


def key_names(word: str) -> list[str]:
    """Sections and keys, for a flag that takes one."""
    names = [key.name for key in all_keys()]
    return names if "." in word else [name.partition(".")[0] for name in names]


def expanded(typed: str) -> Path:
    """A path as the shell would hand it over."""
    return Path(absolute(os.path.expandvars(typed)))


def paths(word: str, *, only_folders: bool) -> list[str]:
    """Spelt as `word` is. A folder ends with a slash, and a hidden entry is offered only after its dot."""
    folder, slash, start = word.rpartition("/")
    try:
        entries = [each for each in os.scandir(expanded(folder + slash)) if each.name.startswith(start)]
        return [
            f"{folder}{slash}{entry.name}{'/' if entry.is_dir() else ''}"
            for entry in entries
            if (start or not entry.name.startswith(".")) and (entry.is_dir() or not only_folders)
        ]
    except OSError:
        return []
