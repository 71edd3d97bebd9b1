"""`--require` and `--json`, which several commands share."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pbb_cli.cli.arguments import Parser
from pbb_cli.config.compose import keys_in
from pbb_cli.config.overrides import spell
from pbb_cli.errors import InputError, RunError
from pbb_cli.metrics import Requirement, for_each_subgroup, parse_requirement
from pbb_cli.report import claims
from pbb_cli.report.claims import paragraph
from pbb_cli.statement import Statement


def add_require_and_json(parser: Parser, *, has_subgroups: bool = False) -> None:
    parser.add_argument(
        "--require",
        action="append",
        default=[],
        type=parse_requirement,
        metavar="'METRIC<=X'",
        help="or >=; exit with 1 unless the certificate meets it. It may be repeated",
    )
    if has_subgroups:
        parser.add_argument(
            "--require-each",
            action="append",
            dest="require",
            type=for_each_subgroup,
            metavar="'METRIC<=X'",
            help="the same, for every subgroup of an assessment's --by",
        )
    parser.add_json()


def with_requirements(overrides: Sequence[str], requirements: Sequence[Requirement]) -> list[str]:
    """Return the overrides with `--require` as a setting, since it may decide a run's metrics and threshold."""
    if not requirements:
        return list(overrides)
    if "certify.require" in keys_in(overrides):
        raise InputError(
            "--require would replace certify.require. Give every requirement in one of the two ways."
        )
    return [*overrides, spell("certify.require", list(map(str, requirements)))]


def requiring(statement: Statement, requirements: Sequence[Requirement]) -> Statement:
    """Return the statement with these requirements in place of its run's, if there are any."""
    return replace(statement, requirements=requirements or statement.requirements)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def conclude(statement: Statement, text: str, *, as_json: bool) -> int:
    """Print `text` or the JSON, and fail if a requirement is not met."""
    if as_json:
        print_json(claims.as_json(statement))
    else:
        print_with_requirements(text, statement)
    return exit_status(statement)


def print_with_requirements(text: str, statement: Statement) -> None:
    """Print `text` and the requirements that are met. `exit_status` reports the others."""
    print(text)
    for requirement in filter(statement.meets, statement.requirements):
        print(paragraph(claims.verdict_on(statement, requirement)))


def exit_status(statement: Statement) -> int:
    if unmet := claims.unmet(statement):
        raise RunError(" ".join(unmet))
    return 0
