"""The argument parser that the commands share."""

import argparse
import importlib
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from pbb_cli.errors import InputError

if TYPE_CHECKING:
    from pbb_cli.settings.keys import Key

COMPLETION_FLAGS = ("-sc", "--shell-completion")
MOVED_KEYS = "device, and dataset.path or dataset.root if the data has moved"
_HAND_OVER = "\0"  # no command line can hold this argument


class _StoreOnce(argparse.Action):
    """An action that refuses a flag with two values, since the first would be lost in silence (V15)."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: Any, value: Any, flag: str | None = None
    ) -> None:
        given = vars(namespace).setdefault("_given", {})
        if flag and str(given.setdefault(self.dest, value)) != str(value):
            parser.error(f"{flag} is given twice, and takes one value")
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    own_keys: Sequence["Key"] = ()  # the keys that it takes besides a run's, for tab completion

    def __init__(
        self, command: str, description: str | None, epilog: str | None = None, *, add_help: bool = True
    ) -> None:
        super().__init__(
            prog=f"pbb {command}",
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            add_help=add_help,
        )
        self.register("action", None, _StoreOnce)

    def parse_intermixed_args(self, args: Any = None, namespace: Any = None) -> Any:
        if args and _HAND_OVER in args:
            raise _HandOver(self)
        return super().parse_intermixed_args(args, namespace)

    @property
    def actions(self) -> Sequence[argparse.Action]:
        return self._actions

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def add_allow_code(self) -> None:
        self.add_argument(
            "--allow-code", action="store_true", help="import the Python code that the run names"
        )

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")

    def add_run(self, what: str) -> None:
        self.add_argument("run", type=Path, metavar="RUN", help=what)
        self.add_allow_code()

    def add_overrides(self, what: str) -> None:
        self.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=what)

    def add_config_dir(self) -> None:
        self.add_argument(
            "-cd", "--config-dir", type=Path, metavar="DIR", help="a folder of your own configs"
        )


def help_entry(text: str) -> str:
    """Return the text as one item of a list in a command's help."""
    return textwrap.fill(text, 80, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)


class _HandOver(Exception):
    def __init__(self, parser: Parser) -> None:
        self.parser = parser


def parser_of(command: str) -> Parser:
    """Return a command's parser, by starting the command and stopping it where it would read its arguments."""
    try:
        importlib.import_module(f"pbb_cli.cli.{command}").main([_HAND_OVER])
    except _HandOver as stop:
        return stop.parser
    raise AssertionError(f"pbb {command} did not read its arguments with a Parser")
