"""Tab completion: what may come next in a command line, and the scripts with which each shell asks for it.

It must be quick, so it loads Hydra only for the settings of a launcher. The flag `-sc` is Hydra's. Its scripts are not
used, because they cut file names at spaces, and in bash they change how every other command is completed.
"""

import argparse
import itertools
import os
import re
import shlex
import sys
from collections.abc import Collection, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from types import NoneType
from typing import get_args

from pbb_cli import components
from pbb_cli.cli.arguments import COMPLETION_FLAGS, Parser, parser_of
from pbb_cli.config.overrides import FOLDER_KEYS, PATH_KEYS, SWEPT_FILE_KEYS, absolute, groups, key_of
from pbb_cli.errors import InputError
from pbb_cli.settings.datasets import CHECK_KEYS, PREDICT_KEYS
from pbb_cli.settings.keys import Key, all_keys, words_of
from pbb_cli.settings.schema import INDEPENDENT_KEY, LOCATION_KEYS, POSTERIOR_SECTIONS

# Hydra tells the users of zsh to install the script for bash, so that one serves both.
_INSTALL = {
    "bash": """\
if [ -n "${ZSH_VERSION-}" ]; then eval "$(PBB -sc install=zsh)"; else
_pbb_complete() {
    local match
    COMPREPLY=()
    while IFS= read -r match; do COMPREPLY+=("$2$match"); done < <(
        COMP_LINE="${COMP_LINE:0:COMP_POINT}" PBB -sc query=bash 2>/dev/null
    )
}
complete -o nospace -F _pbb_complete pbb
fi
""",
    "zsh": """\
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i; }
_pbb_complete() {
    local -a matches
    matches=(${(f)"$(COMP_LINE="${words[1,CURRENT-1]} $QIPREFIX$PREFIX" PBB -sc query=zsh 2>/dev/null)"})
    compset -P '*[=,/]'
    compadd -S '' -- ${(M)matches:#*[=./]}
    compadd -- ${matches:#*[=./]}
}
compdef _pbb_complete pbb
""",
    "fish": """\
function _pbb_complete
    set -lx COMP_LINE (commandline -cp | string collect)
    PBB -sc query=fish 2>/dev/null
end
complete -e -c pbb
complete -c pbb -f -a '(_pbb_complete)'
""",
}
_UNINSTALL = {
    "bash": """\
if [ -n "${ZSH_VERSION-}" ]; then compdef -d pbb; else complete -r pbb; fi 2>/dev/null
unset -f _pbb_complete 2>/dev/null
""",
    "zsh": "{ compdef -d pbb; unset -f _pbb_complete; } 2>/dev/null\n",
    "fish": "complete -e -c pbb\nfunctions -e _pbb_complete\n",
}
_UNFINISHED = ("=", ".", "/")  # no space is put after these


def answer(arguments: Sequence[str], commands: Collection[str]) -> str:
    """Return what `pbb -sc …` prints."""
    requests = [
        argument.split("=", 1) for argument in arguments if re.match("((un)?install|query)=", argument)
    ]
    if len(requests) != 1 or requests[0][1] not in _INSTALL:
        raise InputError(
            "-sc takes install=SHELL or uninstall=SHELL, for bash, zsh or fish. "
            'Use `eval "$(pbb -sc install=bash)"`, or `pbb -sc install=fish | source`.'
        )
    ((action, shell),) = requests
    if action == "install":  # by its Python, so that it works whether or not pbb is on the PATH
        return _INSTALL[shell].replace("PBB", shlex.join([sys.executable, "-P", "-m", "pbb_cli"]))
    if action == "uninstall":
        return _UNINSTALL[shell]
    return "".join(f"{line}\n" for line in _query(os.environ.get("COMP_LINE", ""), shell, commands))


def _query(line: str, shell: str, commands: Collection[str]) -> list[str]:
    """Return the completions of a line that ends at the cursor, in the form that the shell wants."""
    words, quote = _split(line)
    while words and re.match(r"\w+=", words[0]):  # variables that are set for the command
        del words[0]
    if len(words) < 2:
        return []
    word = words[-1]
    candidates = _candidates(words[1:-1], word, commands)
    matches = sorted({each for each in candidates if each.startswith(word) and each.isprintable()})
    if shell == "bash":  # only what is to be added, since bash has its own idea of where the word starts
        return [_for_bash(match, word, quote) for match in matches]
    if shell == "zsh":  # only the last part, as `compset` in the script leaves it
        start = max(map(word.rfind, "=,/")) + 1
        return [match[start:] for match in matches]
    return matches


def _split(line: str) -> tuple[list[str], str]:
    """Return the words, of which the last may be empty, and the quotation mark that the last leaves open."""
    for quote in ("", "'", '"'):
        try:
            *words, last = shlex.split(f"{line}_{quote}".replace("\\\n", ""))
        except ValueError:
            continue
        return [*words, last[:-1]], quote
    return [], ""


def _for_bash(match: str, word: str, quote: str) -> str:
    """Return the text to add. Bash closes a quotation, but neither escapes the text nor ends the word."""
    rest = match.removeprefix(word)
    if quote == "'":
        return rest.replace("'", "'\\''")
    if quote == '"':
        return re.sub(r'["$`\\]', r"\\\g<0>", rest)
    return re.sub(r"[^\w=./,:@%+-]", r"\\\g<0>", rest) + ("" if match.endswith(_UNFINISHED) else " ")


_OF_A_NEW_RUN = ("hydra.run.dir", INDEPENDENT_KEY, *LOCATION_KEYS)
# The starts of the keys that each command takes. Any that is not listed takes those of a run that has moved.
_KEYS = {
    "assess": ("dataset.", "certify."),
    "certify": ("certify.", *_OF_A_NEW_RUN),
    "check": CHECK_KEYS,
    "predict": ("device", *PREDICT_KEYS),
    "train": ("",),
    "tune": ("",),
    "data": ("dataset.",),
    "resume": ("hydra/launcher", "hydra.launcher.", *POSTERIOR_SECTIONS, "certify.", "test.", *_OF_A_NEW_RUN),
}


def _candidates(before: Sequence[str], word: str, commands: Collection[str]) -> Iterable[str]:
    """Return the whole words that may follow the arguments `before`. Some of them may not start with `word`."""
    if not before:
        return ["--help", "--version", *COMPLETION_FLAGS] if word.startswith("-") else commands
    if before[-1] in COMPLETION_FLAGS:
        return [f"{action}={shell}" for action in ("install", "uninstall") for shell in _INSTALL]
    command, *arguments = before
    if command not in commands:
        return []
    if command == "train" and not any(each.startswith("-") for each in (before[-1], word)):
        return Vocabulary(arguments).overrides(word)  # without loading the command
    parser = parser_of(command)
    flags = {flag: action for action in parser.actions for flag in action.option_strings}
    flag, equals, value = word.partition("=")
    if equals and flag in flags:
        return [f"{flag}={each}" for each in _values(flags[flag], value)]
    if word.startswith("-"):
        return flags
    if before[-1] in flags and flags[before[-1]].nargs != 0:
        return _values(flags[before[-1]], word)
    positional = _next_positional(parser, flags, arguments)
    if positional and positional.metavar == "KEY=VALUE":
        return Vocabulary(arguments, parser.own_keys, _KEYS.get(command, LOCATION_KEYS)).overrides(word)
    return _values(positional, word) if positional else []


def _values(action: argparse.Action, word: str) -> Iterable[str]:
    if action.choices:
        return map(str, action.choices)
    if action.type is Path:
        return paths(word, only_folders=action.metavar in ("DIR", "RUN"))
    return key_names(word) if action.metavar == "KEY" else []


def _next_positional(
    parser: Parser, flags: dict[str, argparse.Action], arguments: Sequence[str]
) -> argparse.Action | None:
    given = sum(
        not argument.startswith("-") and not (previous in flags and flags[previous].nargs != 0)
        for previous, argument in zip(["", *arguments], arguments, strict=False)
    )
    positionals = (action for action in parser.actions if not action.option_strings)
    fitting = (
        action for place, action in enumerate(positionals) if place == given or action.nargs in ("*", "+")
    )
    return next(fitting, None)


def _config_dir(arguments: Sequence[str]) -> Path | None:
    words = [part for argument in arguments for part in argument.split("=", 1)]
    folders = (folder for flag, folder in itertools.pairwise(words) if flag in ("-cd", "--config-dir"))
    return next(map(expanded, folders), None)


_LAUNCHERS = {
    "hydra_joblib_launcher": ["joblib"],
    "hydra_submitit_launcher": ["submitit_local", "submitit_slurm"],
}


class Vocabulary:
    """The groups, keys and values that fit after the `arguments` that have been typed."""

    def __init__(
        self, arguments: Sequence[str], own_keys: Sequence[Key] = (), starts: tuple[str, ...] = ("",)
    ) -> None:
        """`own_keys` are a command's own. `starts` keeps only the keys that start with one of them."""
        self._config_dir, self._starts = _config_dir(arguments), starts
        self._given = {key_of(each): each.partition("=")[2] for each in arguments if "=" in each}
        self._keys = [key for key in (*all_keys(), *own_keys) if self._applies(key)]
        self._groups = groups(self._config_dir)
        self._groups["hydra/launcher"] = [*self._groups.get("hydra/launcher", ()), *_installed_launchers()]

    def _applies(self, key: Key) -> bool:
        """Return whether to offer a key. An option's own is not offered once other built-in options are chosen."""
        group = key.section
        if not key.owners or group not in self._given:
            return True
        chosen = self._given[group].split(",")
        return any(option in key.owners or option not in components.names(group) for option in chosen)

    def overrides(self, word: str) -> list[str]:
        """Return the arguments that may follow, of which the caller keeps those that start with `word`."""
        bare = word.lstrip("+~")
        key, equals, value = bare.partition("=")
        if not equals:
            names = [name for name in self._names(bare) if name.startswith(self._starts)]
            return [word.removesuffix(bare) + each for each in _next_parts(names, bare)]
        if not key.startswith(self._starts):
            return []
        last = re.split(r"[,\[]", value)[-1]  # in a sweep or a list, others come before it
        if key in (*PATH_KEYS, *SWEPT_FILE_KEYS):
            values = paths(last, only_folders=key in (*FOLDER_KEYS, "dataset.root", "prior.path"))
        else:
            values = self._values(key)
        return [word.removesuffix(last) + each for each in values]

    def _names(self, word: str) -> list[str]:
        names = [*self._groups, *(key.name for key in self._keys if key.field.name != "name"), *FOLDER_KEYS]
        if "hydra/launcher" in self._given and word.startswith("hydra."):
            names += self._launcher_keys()
        return names

    def _launcher_keys(self) -> list[str]:
        from pbb_cli.config.compose import unchecked

        try:
            tree = unchecked([f"hydra/launcher={self._given['hydra/launcher']}"], self._config_dir)
        except InputError:
            return []
        return [f"hydra.launcher.{name}" for name in tree["hydra"]["launcher"] if name != "_target_"]

    def _values(self, name: str) -> list[str]:
        if name in self._groups:
            return self._groups[name]
        checked_by_name = {  # these are plain strings in the schema
            "device": ["auto", "cpu", "cuda"],
            "prior.optimizer": components.names("optimizer"),
        }
        types = [key.field.type for key in self._keys if key.name == name]
        words = checked_by_name.get(name) or [word for kind in types for word in words_of(kind)]
        return [*words, "null"] if words and any(NoneType in get_args(kind) for kind in types) else words


def _installed_launchers() -> list[str]:
    plugins = [
        name for name in _LAUNCHERS if find_spec("hydra_plugins") and find_spec(f"hydra_plugins.{name}")
    ]
    return ["basic", *(launcher for name in plugins for launcher in _LAUNCHERS[name])]


def _next_parts(names: Iterable[str], word: str) -> list[str]:
    """Return each name up to its next dot, so that a section stands for its keys. A whole name ends with =."""
    parts = (name.removeprefix(word).partition(".") for name in names if name.startswith(word))
    return [f"{word}{part}{dot or '='}" for part, dot, _ in parts]


def key_names(word: str) -> list[str]:
    """Return the sections and keys, for a flag that takes one."""
    names = [key.name for key in all_keys()]
    return names if "." in word else [name.partition(".")[0] for name in names]


def expanded(typed: str) -> Path:
    """Return a path as the shell would hand it over."""
    return Path(absolute(os.path.expandvars(typed)))


def paths(word: str, *, only_folders: bool) -> list[str]:
    """Return the paths that start with `word`. A folder ends with a slash, and a hidden entry needs its dot."""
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
