"""Certify a finished run's stored weights, into a new run folder. The first run is left as it is."""

import hashlib
import sys
from collections.abc import Sequence
from pathlib import Path

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.job import complete_and_print
from pbb_cli.config.amend import amend
from pbb_cli.config.schema import WHEREABOUTS
from pbb_cli.errors import InputError
from pbb_cli.store.atomic import write_atomically
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.sweep_folder import SweepFolder
from pbb_cli.user_code import require_consent


def main(arguments: Sequence[str]) -> int:
    parser = Parser("certify", __doc__, "example:\n  pbb certify runs/mine certify.draws=1000000")
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="certify.*, hydra.run.dir, and device or the data's paths if those have moved",
    )
    parser.add_allow_code()
    options = parser.parse_intermixed_args(arguments)

    if SweepFolder(options.run).exists:
        raise InputError(f"{options.run} is a sweep. Name one of its jobs, such as {options.run / '0'}.")
    source = RunFolder(options.run)
    require_consent([source.read_settings()], source.path, allowed=options.allow_code)
    config, wanted = amend(
        source.read_config(),
        ["certify.enabled=true", *options.overrides],
        allowed=("certify", "hydra.run.dir", *WHEREABOUTS),
    )
    if not source.finished:
        raise InputError(f"{source.path} is unfinished. Finish it with `pbb resume` first.")
    if not config.certify.enabled:
        raise InputError("certify.enabled=false leaves `pbb certify` nothing to do. Remove it.")
    result, history = source.read_result(), source.read_history()
    if not source.weights.is_file():
        raise InputError(f"{source.weights} is missing. Certify the folder that `pbb train` wrote.")
    weights = source.weights.read_bytes()
    if hashlib.sha256(weights).hexdigest() != result.weights_sha256:
        raise InputError(f"{source.weights} is not the file that the run wrote. Restore it, or train again.")
    if result.certificate:
        print(
            "This run has a certificate already. To quote the lower, use `pbb table --best`.", file=sys.stderr
        )

    folder = RunFolder.create(config, wanted)
    folder.write_history(history)
    write_atomically(folder.weights, weights)
    del weights
    return complete_and_print(folder, is_new=True)
