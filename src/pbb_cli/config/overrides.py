"""Reading `key=value` arguments in Hydra's grammar."""

import itertools
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from pbb_cli.errors import InputError

PATH_KEYS = (
    "dataset.root",
    "dataset.path",
    "dataset.test_path",
    "prior.path",
    "hydra.run.dir",
    "hydra.sweep.dir",
)
# Names and marks, which may hold any character too.
_TEXT_KEYS = (
    "dataset.target",
    "dataset.group",
    "dataset.prediction",
    "dataset.score",
    "dataset.by",
    "certify.positive",
    "dataset.separator",
    "dataset.sheet",
    "architecture.target",
    "objective.target",
    "certify.target",
    "architecture.weights",
)
MAX_JOBS = 10_000


def quote(text: str) -> str:
    """`text` as one Hydra value, whatever characters it holds."""
    return QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes()


def protect_path(argument: str) -> str:
    """Quotes a path or a name, which may hold `=`, `(`, a comma or any letter. Other arguments pass unchanged."""
    key, equals, value = argument.partition("=")
    if (
        not equals
        or key.lstrip("+") not in (*PATH_KEYS, *_TEXT_KEYS)
        or value == "null"
        or value[:1] in ("'", '"')
    ):
        return argument
    if not value:
        raise InputError(f"{key} is empty. Give it a value.")
    return f"{key}={quote(value)}"


def spell(key: str, value: object) -> str:
    """The argument that gives `key` a Python value."""

    def written(item: object) -> str:
        if isinstance(item, list | tuple):
            return f"[{','.join(map(written, item))}]"
        if isinstance(item, str | PathLike):
            return quote(str(item))
        return "null" if item is None else str(item)

    return f"{key}={written(value)}"


def absolute(path: str) -> str:
    """A path that means the same from any working directory."""
    try:
        return str(Path(path).expanduser().absolute())
    except RuntimeError:  # "~name" is no user's home
        return str(Path(path).absolute())


def parse(argument: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([argument])[0]
    except HydraException:
        raise InputError(
            f"Cannot read {argument!r}. Write key=value, and quote a value with special characters: "
            "\"key='value'\"."
        ) from None


def key_of(argument: str) -> str:
    return re.split("[=@]", argument.lstrip("+~"), maxsplit=1)[0]


def expand(arguments: Sequence[str]) -> list[list[str]]:
    """One list of arguments for each job of a sweep: every combination of the swept values."""
    axes = []
    for argument in arguments:
        override = parse(argument)
        if not override.is_sweep_override():
            axes.append([argument])
            continue
        if not (override.is_choice_sweep() or override.is_range_sweep()) or argument.startswith("hydra"):
            raise InputError(f"Cannot sweep {argument}. Sweep a run's settings, with a,b,c or range(a,b).")
        values = itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1)
        axes.append([f"{override.get_key_element()}={value}" for value in values])
    jobs = [list(job) for job in itertools.islice(itertools.product(*axes), MAX_JOBS + 1)]
    if not 1 <= len(jobs) <= MAX_JOBS:
        raise InputError(f"A sweep needs between 1 and {MAX_JOBS:,} jobs. Change the swept values.")
    return jobs
