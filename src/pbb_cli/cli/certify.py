"""Certify a run's stored weights or its last checkpoint, into a new run folder. The first run is left as it is."""

import sys
from collections.abc import Sequence

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.job import complete_and_print
from pbb_cli.cli.requirements import add_require_and_json, with_requirements
from pbb_cli.commands.earlier_run import EarlierRun, other_run_in
from pbb_cli.commands.stored import require_bound


def main(arguments: Sequence[str]) -> int:
    parser = Parser(
        "certify",
        __doc__,
        "examples:\n  pbb certify runs/mine certify.draws=1000000\n"
        "  pbb certify runs/mine certify.predictor=runs/erm certify.unlabelled=new.csv",
    )
    parser.add_run("a run folder")
    parser.add_overrides(
        "certify.*, dataset.independent, hydra.run.dir, and device or the data's paths if those have moved"
    )
    add_require_and_json(parser, has_subgroups=True)
    options = parser.parse_intermixed_args(arguments)

    earlier = EarlierRun.open(options.run, allow_code=options.allow_code)
    require_bound(earlier.config)
    other, overrides = other_run_in(with_requirements(options.overrides, options.require))
    if other:
        folder = EarlierRun.open(other, allow_code=options.allow_code).copy_to_certify(overrides, earlier)
    else:
        folder = earlier.copy_to_certify(overrides)
    notice = (
        "Each `pbb certify` of this run is another try. To quote the lowest of several, name them all to "
        "`pbb table --best`."
    )
    is_second = not other and earlier.folder.finished and earlier.folder.read_result().certificate
    print(f"This run has a certificate already. {notice}" if is_second else notice, file=sys.stderr)
    return complete_and_print(folder, is_new=True, as_json=options.json, allow_code=options.allow_code)
