"""Reads `key=value` arguments in Hydra's grammar, and lists the options of the config groups."""

import functools
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from pbb_cli.errors import InputError, hydra_quoted, hydra_value
from pbb_cli.settings.keys import FILE_KEYS, GROUPS
from pbb_cli.settings.schema import TEST_INPUTS
from pbb_cli.user_code import CODE_KEYS

if TYPE_CHECKING:
    from hydra.core.override_parser.types import Override, RangeSweep

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ inside the package; a checkout has it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent.parent / "conf"

FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
ROOT_ARGUMENTS = ("dataset.args.root", "dataset.test_args.root")  # as torchvision calls a data set's folder
PATH_KEYS = ("dataset.root", "dataset.path", "dataset.test_path", "prior.path", *FOLDER_KEYS)
# In a sweep, a comma may part two of these. In any other, only the data could show that it is no part of a name.
SWEPT_FILE_KEYS = (*FILE_KEYS, "certify.predictor")
_COLUMNS = ("target", "group", "prediction", "score", "probability", "by")
# Paths, names and marks, which may hold any character.
_TEXT_KEYS = (
    *(*PATH_KEYS, *ROOT_ARGUMENTS, *SWEPT_FILE_KEYS, "certify.positive"),
    *(f"dataset.{name}" for name in (*_COLUMNS, "separator", "sheet")),
    *(f"{group}.title" for group in GROUPS),
)
_COMMA_BETWEEN_VALUES = re.compile(r",(?! |[^(\[]*[)\]])")  # not as in "Sales, net.csv" or "size (w,h).csv"
MAX_JOBS = 10_000


def groups(config_dir: Path | None = None) -> dict[str, list[str]]:
    """Return the options of each config group. A file whose name starts with _ is only a part of others."""
    options: dict[str, set[str]] = {}
    for folder in [CONF, config_dir] if config_dir else [CONF]:
        for file in (*folder.glob("[!_.]*/[!_]*.yaml"), *folder.glob("hydra/*/[!_]*.yaml")):
            options.setdefault(file.parent.relative_to(folder).as_posix(), set()).add(file.stem)
        options["recipe"] |= {f"auto/{file.stem}" for file in folder.glob("recipe/auto/*.yaml")}
    return {group: sorted(options[group]) for group in sorted(options)}


def protect_path(argument: str, *, sweep: bool = False) -> str:
    """Return the argument with its value quoted, if that is a path or a name, which may hold any character."""
    key, equals, value = argument.partition("=")
    name = key.lstrip("+")
    if not equals or name not in _TEXT_KEYS or value[:1] in ("'", '"'):
        return argument
    if not value:
        raise InputError(f"{key} is empty. Give it a value.")
    values = _swept_values(name, value) if sweep else [value]
    return f"{key}={','.join(each if each == 'null' else hydra_quoted(each) for each in values)}"


def _swept_values(key: str, text: str) -> list[str]:
    """Return the text cut at its commas, unless they are plainly a part of one value."""
    values = _COMMA_BETWEEN_VALUES.split(text)
    if key not in SWEPT_FILE_KEYS or not all(values):
        return [text]
    file = text.rpartition(":")[0] if key in CODE_KEYS else text
    return [text] if file and os.path.exists(absolute(file)) else values  # noqa: PTH110


def unescaped(value: Any) -> Any:
    """Return a parsed value as it was before `hydra_quoted`, for where OmegaConf does not get to read it."""
    if isinstance(value, list):
        return list(map(unescaped, value))
    return re.sub(r"(\\*)\1\\\$\{", r"\1${", value) if isinstance(value, str) else value


def spell(key: str, value: object) -> str:
    """Return the argument that gives `key` a Python value."""
    return f"{key}={hydra_value(value)}"


def absolute(path: str) -> str:
    """Return a path that means the same from any working directory."""
    try:
        return str(Path(path).expanduser().absolute())
    except RuntimeError:  # "~name" is no user's home
        return str(Path(path).absolute())


def located(key: str, value: str) -> str:
    """Return a key's value with any file that it names made absolute."""
    if key in CODE_KEYS:
        is_file = value.rpartition(":")[0].endswith(".py")
    elif key == "dataset.encoder":  # or else it is a name on the hub
        is_file = value.startswith((".", "~")) or Path(value).is_dir()
    elif key == "certify.unlabelled":
        is_file = value != TEST_INPUTS
    elif key in ROOT_ARGUMENTS:
        is_file = "://" not in value
    else:
        is_file = key in PATH_KEYS or (key == "architecture.weights" and not value.startswith("hub:"))
    return absolute(value) if is_file else value


@functools.lru_cache(maxsize=MAX_JOBS)
def parse(argument: str) -> "Override":
    # Tab completion reads this module's lists of keys, and should not wait for Hydra to load.
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        return OverridesParser.create().parse_overrides([argument])[0]
    except HydraException:
        raise InputError(
            f"Cannot read {argument!r}. Write key=value, and quote a value with special characters: "
            "\"key='value'\"."
        ) from None


def key_of(argument: str) -> str:
    return re.split("[=@]", argument.lstrip("+~"), maxsplit=1)[0]


def listed_values(override: "Override") -> list[str]:
    """Return the values of a,b,c or of a range, as typed. It stops at one more than a sweep may have."""
    is_listed = override.is_choice_sweep() and hasattr(override.value(), "list")  # a glob has none
    has_steps = override.is_range_sweep() and cast("RangeSweep", override.value()).step != 0
    if not (is_listed or has_steps) or override.key_or_group.startswith("hydra"):
        raise InputError(
            f"Cannot sweep {override.input_line}. Sweep a run's settings, with a,b,c or range(a,b)."
        )
    return list(itertools.islice(override.sweep_string_iterator(), MAX_JOBS + 1))


def expand(arguments: Sequence[str]) -> list[list[str]]:
    """Return one list of arguments for each job of a sweep: every combination of the swept values."""
    axes = []
    for argument in arguments:
        override = parse(argument)
        if override.is_sweep_override():
            axes.append([f"{override.get_key_element()}={value}" for value in listed_values(override)])
        else:
            axes.append([argument])
    jobs = [list(job) for job in itertools.islice(itertools.product(*axes), MAX_JOBS + 1)]
    if not 1 <= len(jobs) <= MAX_JOBS:
        raise InputError(f"A sweep needs between 1 and {MAX_JOBS:,} jobs. Change the swept values.")
    return jobs
