"""Failures that a user can act on. Each message says what is wrong and what to do next."""

import errno
import itertools
import json
import re
import shlex
import string
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

# Text that Hydra reads as itself. It would take other words for a number, a truth value or null.
_BARE = re.compile(r"(?!(?:null|true|false|inf|nan)\Z)[a-z_/][\w./-]*", re.ASCII | re.IGNORECASE)
_MORE_MEMORY = "To get more, close other programs or use a larger machine."


@dataclass(frozen=True)
class Setting:
    """A setting that a message names, with the value that it advises, if any."""

    key: str
    value: object = ...

    def __str__(self) -> str:
        return self.key if self.value is ... else override(self.key, self.value)


class Sentence:
    """Words that name settings. The settings stay apart, so that each interface can spell them in its own way."""

    def __init__(self, *parts: "str | Setting | Sentence") -> None:
        nested = (part.parts if isinstance(part, Sentence) else [part] for part in parts)
        self.parts: list[str | Setting] = list(itertools.chain(*nested))

    @property
    def keys(self) -> set[str]:
        return {part.key for part in self.parts if isinstance(part, Setting)}

    def worded(self, spell: Callable[[Setting], str]) -> str:
        return "".join(part if isinstance(part, str) else spell(part) for part in self.parts)

    def __str__(self) -> str:
        return self.worded(str)


def say(template: str, *values: object) -> Sentence:
    """Return a sentence from a template such as "Set {dataset.sheet} to one of {}, or set {dataset.header=true}."

    A named field is a `Setting`. The others take `values`, as in `str.format`, and a value may be a `Setting` too.
    The template must be a literal, so that a user's text is only ever a value.
    """
    formatter, remaining, parts = string.Formatter(), iter(values), list[str | Setting | Sentence]()
    for text, name, specification, conversion in formatter.parse(template):
        parts.append(text)
        if name:
            key, _, advised = name.partition("=")
            with suppress(ValueError):
                advised = json.loads(advised)
            parts.append(Setting(key, advised) if "=" in name else Setting(key))
        elif specification is not None:
            value = formatter.convert_field(next(remaining), conversion)
            parts.append(value if isinstance(value, Setting | Sentence) else format(value, specification))
    return Sentence(*parts)


@dataclass(frozen=True)
class Notice:
    """An assumption or a warning that goes with a claim. `verify` goes by its id, which outlasts any rewording."""

    id: str
    text: str
    remedy: Sentence | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.text} {self.remedy}" if self.remedy else self.text


class PbbError(Exception):
    """A failure that the command line reports without a traceback."""

    exit_status = 1

    def __init__(self, cause: str | Sentence, *remedies: str | Sentence) -> None:
        """Each remedy must stand alone, since an `Interface` leaves out those whose settings it lacks."""
        super().__init__(cause, *remedies)
        self.cause, self.remedies = Sentence(cause), tuple(map(Sentence, remedies))

    def __str__(self) -> str:
        return " ".join(map(str, (self.cause, *self.remedies)))


class InputError(PbbError):
    """The `PbbError` for bad usage, or a file that cannot be used."""

    exit_status = 2


class SignError(InputError):
    """The `InputError` for data that shows a sign that an assumption of the certificate fails (V13)."""


class RunError(PbbError):
    """The `PbbError` for a run or a check that started and then failed."""


class ModelError(RunError):
    """A user's model raised an exception."""


class OutOfMemoryError(PbbError):
    """The memory ran out. That is no `RunError`, since it says nothing of the run or the check that it stopped."""


@dataclass(frozen=True)
class Interface:
    """How a command or a function spells the settings in a message, and which of them it takes."""

    spell: Callable[[Setting], str] = str
    takes: Callable[[str], bool] = lambda key: True
    otherwise: str = ""  # is the advice that an error gets in place of remedies that were left out

    def usable(self, remedies: Iterable[Sentence | None]) -> list[str]:
        return [each.worded(self.spell) for each in remedies if each and all(map(self.takes, each.keys))]

    def worded(self, notice: Notice) -> str:
        return " ".join([notice.text, *self.usable([notice.remedy])])

    @contextmanager
    def wording_errors(self) -> Iterator[None]:
        try:
            yield
        except PbbError as error:
            remedies = self.usable(error.remedies)
            if self.otherwise and len(remedies) < len(error.remedies):
                remedies.append(self.otherwise)
            worded = type(error)(error.cause.worded(self.spell), *remedies)
            raise worded.with_traceback(error.__traceback__) from error.__cause__


@contextmanager
def needing_memory(step: str, *remedies: str) -> Iterator[None]:
    """Name a step, such as "training", if the memory runs out in it. Of nested steps, the innermost is named."""
    try:
        yield
    except Exception as error:
        if not _is_out_of_memory(error):
            raise
        raise OutOfMemoryError(f"Out of memory while {step}.", *remedies, _MORE_MEMORY) from error


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, RuntimeError):  # torch has no class for it on the CPU
        return any(sign in str(error) for sign in ("out of memory", "can't allocate memory", "bad_alloc"))
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM)


@contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """Put the name of a file before any refusal of what it holds, and name it if reading it exhausts the memory."""
    try:
        with needing_memory(f"reading {path}", "A file with fewer examples or columns needs less."):
            yield
    except InputError as error:
        raise InputError(Sentence(f"Cannot use {path}: ", error.cause), *error.remedies) from None


def as_pbb_error(error: BaseException) -> PbbError | None:
    """Return the error as a user should see it, or None if it is a bug."""
    if isinstance(error, PbbError):
        return error
    if _is_out_of_memory(error):
        return OutOfMemoryError("Out of memory.", _MORE_MEMORY)
    if isinstance(error, OSError):
        where = f" at {error.filename}" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return RunError(
                f"The disk is full{where}. Free some space; `pbb resume` continues an unfinished run."
            )
        return RunError(f"{error.strerror or error}{where}. Check the path and its permissions.")
    if isinstance(error, RuntimeError) and "does not have a deterministic implementation" in str(error):
        kernel = str(error).partition(" does not have")[0]
        return RunError(f"torch has no repeatable GPU kernel for {kernel}. Use deterministic=false.")
    return None


def override(key: str, value: object) -> str:
    """Return `key=value` for a message, quoted for Hydra and then for a shell, so that it works when it is pasted."""
    return shell_word(f"{key}={hydra_value(value)}")


def shell_word(text: object) -> str:
    """Return one argument of a command, in double quotes where they suffice, since every shell knows those."""
    word = str(text)
    if shlex.quote(word) == word or re.search(r'["$`!]|\\(\\|\n|\Z)', word):
        return shlex.quote(word)
    return f'"{word}"'


def hydra_value(value: object) -> str:
    """Return text, a path, a number, None, or a list or a dict of those, in Hydra's grammar."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(hydra_value, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{hydra_value(inner)}' for key, inner in value.items())}}}"
    if not isinstance(value, str | PathLike):
        return "null" if value is None else str(value).lower()
    return str(value) if _BARE.fullmatch(str(value)) else hydra_quoted(str(value))


def hydra_quoted(text: str) -> str:
    """Return `text` as one Hydra value, whatever characters it holds."""
    # A backslash is special only before an interpolation, a quote or the end, and there it is doubled.
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    text = re.sub(r"(\\*)('|\Z)", lambda found: 2 * found[1] + found[2].replace("'", "\\'"), text)
    return f"'{text}'"
