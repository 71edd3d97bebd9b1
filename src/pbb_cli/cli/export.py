"""Write one fixed network, with a certificate of its own in export.json. It needs the training data."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.console import showing_progress
from pbb_cli.report.grid import printable
from pbb_cli.use.stored import open_run


def main(arguments: Sequence[str]) -> int:
    parser = Parser("export", __doc__, "example:\n  pbb export runs/mine --onnx")
    parser.add_run_and_data()
    parser.add_argument(
        "--predictor",
        choices=("draw", "prior"),
        default="draw",
        help="one draw from the posterior (the default), or the prior's mean",
    )
    parser.add_argument("--onnx", action="store_true", help="write model.onnx too")
    parser.add_argument("--out", type=Path, metavar="DIR", help="RUN/export by default")
    options = parser.parse_intermixed_args(arguments)
    run, out = (
        open_run(options.run, options.overrides, allow_code=options.allow_code),
        options.out or options.run / "export",
    )

    from pbb_cli.use.export import MANIFEST, export  # torch takes seconds to import

    with showing_progress() as progress:
        record = export(run, options.predictor, out, as_onnx=options.onnx, progress=progress)
    for text in (record.claim, *(f"Warning: {warning}" for warning in record.warnings)):
        print(textwrap.fill(printable(text), 80), end="\n\n")
    print(f"In {out}: {', '.join([*record.files, MANIFEST])}")
    return 0
