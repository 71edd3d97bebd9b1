"""Write one fixed network, with its own certificate and page, in a folder that stands alone.

It needs the training data.
"""

from collections.abc import Sequence
from pathlib import Path

from pbb_cli.cli.arguments import MOVED_KEYS, Parser
from pbb_cli.cli.console import showing_progress
from pbb_cli.cli.requirements import add_require_and_json, conclude
from pbb_cli.commands.stored import open_run
from pbb_cli.report.claims import paragraph
from pbb_cli.report.summary import summarise_export
from pbb_cli.store.export_folder import DEFAULT_NAME, MANIFEST, PAGE


def main(arguments: Sequence[str]) -> int:
    parser = Parser("export", __doc__, "example:\n  pbb export runs/mine --onnx")
    parser.add_run("a run folder")
    parser.add_overrides(MOVED_KEYS)
    parser.add_argument(
        "--predictor",
        choices=("draw", "prior"),
        help="one draw from the posterior, or the prior's mean; by default the prior's if it was learnt",
    )
    parser.add_argument("--onnx", action="store_true", help="write model.onnx too")
    parser.add_argument("--out", type=Path, metavar="DIR", help="RUN/export by default")
    add_require_and_json(parser)
    options = parser.parse_intermixed_args(arguments)
    run = open_run(options.run, options.overrides, allow_code=options.allow_code)
    out = options.out or options.run / DEFAULT_NAME

    from pbb_cli.commands.export import export, what_travels  # torch takes seconds to import

    with showing_progress() as progress:
        record = export(
            run, options.predictor, out, as_onnx=options.onnx, progress=progress, requirements=options.require
        )
    statement = record.statement(run.result, out)
    parts = [summarise_export(statement)]
    if run.result.certificate and record.predictor != run.result.main_certificate.predictor:
        notice = "The run's own certificate is about another predictor. For this network, quote this one."
        parts.append(f"{paragraph(notice)}\n")
    parts.append(f"{paragraph(what_travels(record.form, run))}\n")
    parts.append(f"In {out}: {', '.join([*record.files, MANIFEST, *record.companions, 'run/'])}")
    parts.append(f"Its page: {out / PAGE}")
    return conclude(statement, "\n".join(parts), as_json=options.json)
