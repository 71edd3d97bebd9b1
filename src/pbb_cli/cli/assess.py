"""Certify any model from a table of labels and its predictions or scores, into an ordinary run folder.

The model must never have seen these rows.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.job import complete_and_print
from pbb_cli.cli.requirements import add_require_and_json
from pbb_cli.config.assessment import KEYS, plan_assessment
from pbb_cli.errors import Interface, Setting, hydra_value, shell_word
from pbb_cli.metrics import METRICS
from pbb_cli.store.run_folder import RunFolder

_EXAMPLES = """\
examples:
  pbb assess held_out.csv --label churned --prediction predicted
  pbb assess held_out.csv --label fraud --score score --threshold auto --require 'recall>=0.9'
  pbb assess held_out.csv --label price --prediction estimate --cap 50000 --by region
  pbb assess held_out.csv --label churned --prediction new --baseline old --require 'error_increase<=0.01'
  pbb assess eval_log.jsonl --correct passed --group prompt_id"""
_FLAGS = {key: f"--{name.replace('_', '-')}" for name, key in KEYS.items()} | {"hydra.run.dir": "--out"}


def as_flag(setting: Setting) -> str:
    """Return a setting as this command takes it, so that it works when it is pasted."""
    if setting == Setting("dataset.regression", True):
        return "--cap"
    flag, value = _FLAGS.get(setting.key), setting.value
    if flag is None or value is ...:
        return flag or str(setting)
    text = value if isinstance(value, str) else hydra_value(value)
    return f"{flag}{'=' if text.startswith('-') else ' '}{shell_word(text)}"


def _threshold(text: str) -> float | Literal["auto"]:
    try:
        return "auto" if text == "auto" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError("it must be a number, or auto") from None


def _matrix(text: str) -> list[list[float]]:
    try:
        return [[float(cost) for cost in row] for row in json.loads(text)]
    except (ValueError, TypeError, RecursionError):
        raise argparse.ArgumentTypeError("it must be a matrix such as '[[0,1],[5,0]]'") from None


def _parser() -> Parser:
    parser = Parser("assess", __doc__, _EXAMPLES)
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a table, such as a CSV file or a workbook")
    add(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="how the file is read, such as dataset.decimal=comma or dataset.merge_copies=true",
    )
    add("--label", metavar="COLUMN", help="the true class, number or free answer")
    add("--prediction", metavar="COLUMN", help="the model's; an empty cell is no answer")
    add("--score", metavar="COLUMN", help="or its score for the positive class")
    add("--correct", metavar="COLUMN", help="or, in place of those three, whether each answer was right")
    add(
        "--baseline",
        metavar="COLUMN",
        help="another model's predicted classes or, beside --correct, its grades",
    )
    add("--positive", metavar="CLASS", help="by default 1, true or yes")
    add("--direction", choices=("higher", "lower"), help="which scores speak for it; higher by default")
    add("--threshold", type=_threshold, metavar="T", help="0.5 by default; auto chooses it to meet --require")
    add("--metrics", metavar="A,B", help=f"from {', '.join(METRICS)}")
    add("--abstain", type=float, metavar="P", help="no answer unless the score, or 1 minus it, reaches this")
    add("--probability", metavar="COLUMN", help="of each --prediction, for --abstain among many classes")
    add("--costs", type=_matrix, metavar="MATRIX", help="a row for each true class, as in '[[0,1],[5,0]]'")
    add("--cap", type=float, metavar="C", help="makes it a regression, in which a larger error counts as C")
    add("--tolerance", type=float, metavar="T", help="the metric within allows this error; --cap by default")
    add("--group", metavar="COLUMN", help="rows that share its value are related, and count as one example")
    add("--by", metavar="COLUMN", help="also give each of its values limits of its own")
    add("--confidence", type=float, metavar="P", help="0.965 by default")
    add("--model-name", metavar="TEXT", help="for the claim and the page")
    add("--model-file", type=Path, metavar="PATH", help="the page names it, with its hash")
    add("--out", type=Path, metavar="DIR", help="runs/DATE/TIME by default")
    add_require_and_json(parser, has_subgroups=True)
    return parser


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if options.label is None and options.correct is None:
        parser.error("name the labels with --label, or a column of right and wrong with --correct")
    with Interface(spell=as_flag).wording_errors():
        plan = plan_assessment(options.file, vars(options), options.overrides)
        folder = RunFolder.create(plan.jobs[0].config, options.out.absolute() if options.out else plan.folder)
        return complete_and_print(folder, is_new=True, as_json=options.json)
