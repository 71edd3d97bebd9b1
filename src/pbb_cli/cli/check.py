"""Test newly labelled data against a certificate. The exit status is 1 if the data contradicts it.

It also notices a recent change, and stays valid when a growing file is checked again and again.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.console import showing_progress
from pbb_cli.cli.requirements import print_json
from pbb_cli.commands.stored import open_either
from pbb_cli.errors import RunError
from pbb_cli.report.claims import as_json, conditions, limit_text, measured_text, paragraph, subgroup_title
from pbb_cli.report.grid import Grid, as_text, printable
from pbb_cli.report.numbers import confidence_percent

if TYPE_CHECKING:
    from pbb_cli.commands.check import Check, Finding


def main(arguments: Sequence[str]) -> int:
    parser = Parser("check", __doc__, "example:\n  pbb check runs/mine labelled_since_launch.csv")
    parser.add_json()
    parser.add_run("the folder of a run or an export")
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="new examples with labels, laid out as the run's were"
    )
    parser.add_overrides("how the file is read, as in `pbb predict`")
    options = parser.parse_intermixed_args(arguments)
    stored = open_either(options.run, allow_code=options.allow_code, reads_data=False)

    from pbb_cli.commands.check import check  # pandas is slow to import

    with showing_progress() as progress:
        found = check(stored, options.file, options.overrides, progress)
    if options.json:
        print_json(_as_json(found))
    else:
        print(_as_text(found))
    if contradicted := [each for each in found.findings if each.is_contradicted]:
        raise RunError(
            printable(
                f"The new data contradicts the certificate of {', '.join(map(_name, contradicted[:5]))}. "
            )
            + _where(contradicted[0])
            + "Its source has changed, or an assumption never held. Certify the model again on recent data."
        )
    return 0


def _name(finding: "Finding") -> str:
    metric, subgroup = finding.limit.metric.name, finding.limit.subgroup
    return metric if subgroup is None else f"{metric} for {subgroup_title(subgroup)}"


def _where(finding: "Finding") -> str:
    """Return a sentence on the cases that contradict a limit, unless those are all of them."""
    if not (stretch := finding.stretch) or stretch.last - stretch.first + 1 == finding.n:
        return ""
    return printable(
        f"In cases {stretch.first:,} to {stretch.last:,} of the {finding.n:,} that count for {_name(finding)}, it is "
        f"{measured_text(finding.limit.metric, stretch.measured)}. If the file is sorted by anything but time, "
        "shuffle it and check again. "
    )


def _as_text(found: "Check") -> str:
    rows = []
    for each in found.findings:
        metric, limit = each.limit.metric, each.limit.value or 0.0
        state = "CONTRADICTED" if each.is_contradicted else "not contradicted"
        cells = limit_text(metric, limit), measured_text(metric, each.measured), f"{each.n:,}"
        rows.append((_name(each), *cells, state if each.n else "no examples"))
    table = as_text(Grid(("Metric", "Certificate", "New data", "n", ""), tuple(rows), text_columns=1))
    meaning = (
        f"While the certificate is true, there is a chance of at least {confidence_percent(found.confidence)} that "
        "this check never fails, however often it is run on this file as it grows. A check that passes does not "
        "prove the certificate: a small rise in the errors takes many examples to show."
    )
    if found.certified.by_class:
        meaning += " The limits for single classes are not checked. To watch a class, certify its recall."
    return "\n\n".join([table, paragraph(meaning), *conditions(found.assumptions, found.warnings)])


def _as_json(found: "Check") -> dict[str, Any]:
    findings = [
        {
            "metric": each.limit.metric.name,
            "subgroup": each.limit.subgroup,
            "limit": each.limit.value,
            "measured": each.measured,
            "n": each.n,
            "log10_evidence": each.log_wealth / math.log(10),
            "contradicted": each.is_contradicted,
            "stretch": each.stretch and asdict(each.stretch),
        }
        for each in found.findings
    ]
    own = {
        "passed": found.passed,
        "findings": findings,
        "warnings": found.warnings,
        "assumptions": found.assumptions,
    }
    shared = ("folder", "sha256", "confidence", "claims")
    return {key: value for key, value in as_json(found.certified).items() if key in shared} | own
