"""Fits a message to the command that prints it. The readers of data word their advice for `pbb train`."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from pbb_cli.config import overrides
from pbb_cli.errors import InputError, shell_word
from pbb_cli.settings.keys import keys_of

# As `shell_word` writes a setting that needs quotes.
_QUOTED_SETTING = r"""(?:"[\w.]+=[^"]*"|'[\w.]+=[^']*'(?:"'"'[^']*')*)"""
_SENTENCE = re.compile(rf"(?:{_QUOTED_SETTING}|.)+?(?:\. (?=[A-Z])|\Z)", re.DOTALL)
_CLAUSE = re.compile(r"[,;] (?:or|and) | or, |: ")
_AS_THE_RUN_READ_IT = (
    "The columns and their meaning are fixed by the run, so make the file like the run's own data."
)


def with_flags(message: str, flags: Mapping[str, str]) -> str:
    """For a command that has `flags` in place of some settings."""

    def quoted(setting: str) -> str:
        if (key := overrides.key_of(setting[1:])) not in flags:
            return setting
        (argument,) = shlex.split(setting)
        value = overrides.unescaped(overrides.parse(argument).value())
        text = value if isinstance(value, str) else argument.partition("=")[2]
        return f"{flags[key]}{'=' if text.startswith('-') else ' '}{shell_word(text)}"

    def translated(match: re.Match[str]) -> str:
        if match["key"] is None:
            return quoted(match[0])
        return flags[match["key"]] + (" " if match["equals"] else "")

    keys = "|".join(map(re.escape, flags))
    return re.sub(rf"{_QUOTED_SETTING}|(?P<key>{keys})\b(?P<equals>=?)", translated, message)


def without_other_settings(message: str, taken: Collection[str]) -> str:
    """Leaves out any advice to use a `dataset` key that is not `taken`. The first sentence is the cause, and stays."""
    others = "|".join(re.escape(key.name) for key in keys_of("dataset") if key.name not in taken)
    cause, *advice = _SENTENCE.findall(message) or [""]
    if re.search(rf"\b({others})=", cause):  # a column that the run names is missing
        advice = [re.sub(r"; or give a position[^.]*", "", sentence) for sentence in advice]
    kept = [cause]
    for sentence in advice:
        if not (found := re.search(rf"\b({others})\b", sentence)):
            kept.append(sentence)
        elif joints := list(_CLAUSE.finditer(sentence, 0, found.start())):
            kept.append(f"{sentence[: joints[-1].start()]}. ")
    return "".join(kept).rstrip()


@contextmanager
def advising_only(taken: Collection[str]) -> Iterator[None]:
    """For a command that reads new data as a run did, and takes only some of the settings."""
    try:
        yield
    except InputError as error:
        if (fitted := without_other_settings(str(error), taken)) == str(error):
            raise
        raise InputError(f"{fitted} {_AS_THE_RUN_READ_IT}") from None
