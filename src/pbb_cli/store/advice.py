"""Commands that a message tells the user to run on a folder."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pbb_cli.errors import shell_word
from pbb_cli.user_code import named_code


def command_for(
    verb: str, folder: Path, configs: Iterable[Mapping[str, Any]], arguments: Sequence[str] = ()
) -> str:
    """Whole and quoted, so that it works when it is pasted.

    It allows any code that the folder's `configs` name, so use it only once the user has allowed that code.
    """
    consent = ["--allow-code"] if any(map(named_code, configs)) else []
    return " ".join(map(shell_word, ["pbb", verb, folder, *arguments, *consent]))
