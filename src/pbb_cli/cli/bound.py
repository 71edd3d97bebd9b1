"""A calculator that shows every bound that applies to the numbers given."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from pbb_cli.bounds.catalogue import BOUNDS, CONSTANTS, Comparison, Facts, compare
from pbb_cli.cli.arguments import Parser
from pbb_cli.errors import InputError
from pbb_cli.report.claims import paragraph
from pbb_cli.report.grid import Grid, as_text
from pbb_cli.report.numbers import confidence_percent, rounded_up
from pbb_cli.report.tables.columns import bound_names
from pbb_cli.runtime.atomic import write_atomically
from pbb_cli.user_code import Code, own_bound


def _parser() -> Parser:
    parser = Parser(
        "bound", __doc__, "example:\n  pbb bound --empirical 0.05 --kl 200 --n 30000 --plot bounds.png"
    )
    add = parser.add_argument
    add("--empirical", type=float, required=True, metavar="Q", help="the empirical risk, or a limit on it")
    add("--n", type=int, required=True, help="the number of independent examples")
    add("--delta", type=float, default=0.025, metavar="D", help="%(default)s by default")
    for name, (meaning, _, _) in CONSTANTS.items():
        add(f"--{name.replace('_', '-')}", type=float, metavar="X", help=meaning)
    add("--fixed", action="store_true", help="the predictor was fixed before the examples were seen")
    add("--fractional", action="store_true", help="the loss takes values between 0 and 1 too")
    add("--bounds", metavar="NAMES", help="with commas; module:function is a bound of your own")
    add("--all", action="store_true", help="also list the other bounds, and what each needs")
    add("--json", action="store_true", help="print a map from name to value")
    add(
        "--plot",
        nargs="?",
        const="bounds.png",
        type=Path,
        metavar="FILE",
        help="PNG, PDF or SVG; %(const)s by default",
    )
    add("--against", choices=("n", "kl"), default="n", help="the plot's axis")
    return parser


def main(arguments: Sequence[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    constants = {name: value for name in CONSTANTS if (value := getattr(options, name)) is not None}
    try:
        facts = Facts(
            options.empirical, options.n, options.delta, constants, options.fixed, not options.fractional
        )
    except ValueError as error:
        raise InputError(f"Cannot compute a bound: {error}. See `pbb bound --help`.") from None
    names = bound_names("all" if options.bounds is None else options.bounds)
    found = compare(facts, [name for name in names if name in BOUNDS])
    own = [name for name in names if name not in BOUNDS]
    if "kl" not in constants and (own or not found.values or (options.plot and options.against == "kl")):
        other_way = "" if options.fixed else " For a predictor that never saw the examples, give --fixed."
        raise InputError(f"That needs --kl.{other_way}")
    values = found.values | {
        f"{name} (unverified)": own_bound(Code("--bounds", name))(facts.q, facts["kl"], facts.n, facts.delta)
        for name in own
    }
    if options.plot:
        if (suffix := options.plot.suffix.lower()[1:]) not in ("png", "pdf", "svg"):
            raise InputError(f"--plot {options.plot} must end in .png, .pdf or .svg.")
        from pbb_cli.report.figures import plot_bounds  # matplotlib is slow to import

        plot = plot_bounds(facts, list(found.values), against=options.against, suffix=suffix)
        write_atomically(options.plot, plot)
        print(f"Plot: {options.plot}", file=sys.stderr)

    if options.json:
        print(json.dumps(values, indent=2))
    elif values:
        rows = [
            (name, BOUNDS[name].source if name in BOUNDS else "", rounded_up(value, 6))
            for name, value in values.items()
        ]
        note = f"Each holds on its own with {confidence_percent(1 - facts.delta)} confidence, under its conditions."
        if found.lowest is not None and len(found.values) > 1:
            note += f" The lowest, after a union bound over them, is {rounded_up(found.lowest, 6)}."
        print(as_text(Grid(("Bound", "Source", "Risk at most"), rows, 2)), paragraph(note), sep="\n\n")
    if notes := _left_out(found, facts, in_full=options.all or options.bounds is not None):
        print("", *map(paragraph, notes), sep="\n", file=sys.stderr)
    return 0 if values else InputError.exit_status


def _left_out(found: Comparison, facts: Facts, *, in_full: bool) -> list[str]:
    """Return why each bound is left out. Unless `in_full`, those for which no input was given are only counted."""
    notes = [
        f"{name} is left out: {reason}."
        for name, reason in found.left_out.items()
        if in_full or BOUNDS[name].is_meant_by(facts)
    ]
    if others := len(found.left_out) - len(notes):
        notes.append(f"Other inputs would allow {others} more. Add --all to see what each needs.")
    return notes
