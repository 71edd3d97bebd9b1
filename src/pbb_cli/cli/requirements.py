"""`--require` and `--json`, which several commands share."""

import json
from collections.abc import Sequence
from typing import Any

from pbb_cli.cli.arguments import Parser
from pbb_cli.config.overrides import key_of, spell
from pbb_cli.errors import InputError, RunError
from pbb_cli.report.claims import paragraph
from pbb_cli.report.outcome import Outcome
from pbb_cli.settings.metrics import Requirement, parse_requirement


def add_require_and_json(parser: Parser) -> None:
    parser.add_argument(
        "--require",
        action="append",
        default=[],
        type=parse_requirement,
        metavar="'METRIC<=X'",
        help="or >=; exit with 1 unless the certificate meets it. It may be repeated",
    )
    parser.add_json()


def with_requirements(overrides: Sequence[str], requirements: Sequence[Requirement]) -> list[str]:
    """A new run stores them, since they may decide its metrics and its threshold."""
    if not requirements:
        return list(overrides)
    if "certify.require" in map(key_of, overrides):
        raise InputError(
            "--require would replace certify.require. Give every requirement in one of the two ways."
        )
    return [*overrides, spell("certify.require", list(map(str, requirements)))]


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def conclude(outcome: Outcome, text: str, *, as_json: bool) -> int:
    """Prints `text` or the JSON, and fails if a requirement is not met."""
    if as_json:
        print_json(outcome.as_json())
    else:
        print_with_requirements(text, outcome)
    return exit_status(outcome)


def print_with_requirements(text: str, outcome: Outcome) -> None:
    """Those that are met. The others are the command's error."""
    print(text)
    for requirement in filter(outcome.is_met, outcome.requirements):
        print(paragraph(outcome.verdict_on(requirement)))


def exit_status(outcome: Outcome) -> int:
    if unmet := outcome.unmet():
        raise RunError(" ".join(unmet))
    return 0
