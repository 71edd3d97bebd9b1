"""The argument parser that the commands share."""

import argparse
from pathlib import Path
from typing import NoReturn

from pbb_cli.errors import InputError


class Parser(argparse.ArgumentParser):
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

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def add_allow_code(self) -> None:
        self.add_argument(
            "--allow-code", action="store_true", help="import the Python code that the run names"
        )

    def add_json(self) -> None:
        self.add_argument("--json", action="store_true", help="print one JSON object, and nothing else")

    def add_run_and_data(self, what: str) -> None:
        self.add_argument("run", type=Path, metavar="RUN", help=what)
        self.add_argument(
            "overrides",
            nargs="*",
            metavar="KEY=VALUE",
            help="device, and dataset.path or dataset.root if the data has moved",
        )
        self.add_allow_code()
