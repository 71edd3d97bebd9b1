"""The ways in which the last word of a `pbb` command line can go on. It must be quick, so it imports little."""

import argparse
import itertools
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from pbb_cli.cli.arguments import COMPLETION_FLAGS, Parser, parser_of
from pbb_cli.config.suggest import Vocabulary, expanded, key_names, paths
from pbb_cli.settings.schema import WHEREABOUTS

_TAKE_EVERY_KEY = ("train", "tune")
# The starts of the keys that the other commands take. Any that is not listed takes those of a run that has moved.
_KEYS = {
    "assess": ("dataset.", "certify."),
    "certify": ("certify.", "hydra.run.dir", *WHEREABOUTS),
    "data": ("dataset.",),
    "resume": ("hydra/launcher", "hydra.launcher.", *WHEREABOUTS),
}
_SHELL_REQUESTS = [
    f"{action}={shell}" for action in ("install", "uninstall") for shell in ("bash", "zsh", "fish")
]


def completions(before: Sequence[str], word: str, commands: Collection[str]) -> list[str]:
    """Whole words that start with `word`. `before` has the arguments that precede it."""
    return sorted({each for each in _candidates(before, word, commands) if each.startswith(word)})


def _candidates(before: Sequence[str], word: str, commands: Collection[str]) -> Iterable[str]:
    if not before:
        return ["--help", "--version", *COMPLETION_FLAGS] if word.startswith("-") else commands
    if before[-1] in COMPLETION_FLAGS:
        return _SHELL_REQUESTS
    command, *arguments = before
    if command not in commands:
        return []
    if command == "train" and not any(each.startswith("-") for each in (before[-1], word)):
        return Vocabulary(arguments, _config_dir(arguments)).overrides(word)  # without loading the command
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
        vocabulary = Vocabulary(arguments, _config_dir(arguments), parser.own_keys, _keys_taken_by(command))
        return vocabulary.overrides(word)
    return _values(positional, word) if positional else []


def _keys_taken_by(command: str) -> tuple[str, ...]:
    if command in _TAKE_EVERY_KEY:
        return ("",)
    if command in ("predict", "check"):
        from pbb_cli.settings.datasets import CHECK_KEYS, PREDICT_KEYS

        return ("device", *PREDICT_KEYS) if command == "predict" else CHECK_KEYS
    return _KEYS.get(command, WHEREABOUTS)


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
