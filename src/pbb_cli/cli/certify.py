"""Certify a finished run's stored weights, into a new run folder. The first run is left as it is."""

import sys
from collections.abc import Sequence
from pathlib import Path

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.job import complete_and_print
from pbb_cli.cli.requirements import add_require_and_json, with_requirements
from pbb_cli.commands.stored import open_run
from pbb_cli.config.amend import amend
from pbb_cli.config.compose import asked_for, require_read
from pbb_cli.errors import InputError
from pbb_cli.settings.schema import INDEPENDENT_KEY, LOCATION_KEYS
from pbb_cli.settings.validate import to_plain, validate
from pbb_cli.store.run_folder import RunFolder, Source


def main(arguments: Sequence[str]) -> int:
    parser = Parser("certify", __doc__, "example:\n  pbb certify runs/mine certify.draws=1000000")
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="certify.*, dataset.independent, hydra.run.dir, and device or the data's paths if those have moved",
    )
    parser.add_allow_code()
    add_require_and_json(parser)
    options = parser.parse_intermixed_args(arguments)

    source = open_run(options.run, allow_code=options.allow_code)
    source.require_bound()
    stored = to_plain(source.config) | {"hydra": {"run": {"dir": None}}}
    values = amend(
        stored,
        ["certify.enabled=true", *with_requirements(options.overrides, options.require)],
        allowed=("certify", "hydra", INDEPENDENT_KEY, *LOCATION_KEYS),
    )
    wanted, config = values.pop("hydra")["run"]["dir"], validate(values)
    if not config.certify.enabled:
        raise InputError("certify.enabled=false leaves `pbb certify` nothing to do. Remove it.")
    require_read([config], [key for key in asked_for(options.overrides) if key.startswith("certify.")])
    notice = (
        "Each `pbb certify` of these weights is another try. To quote the lowest of several, name them all to "
        "`pbb table --best`."
    )
    print(
        f"This run has a certificate already. {notice}" if source.result.certificate else notice,
        file=sys.stderr,
    )

    origin = Source(str(source.folder.path.absolute()), source.result.weights_sha256)
    folder = RunFolder.create(config, None if wanted is None else Path(str(wanted)), origin)
    return complete_and_print(folder, is_new=True, as_json=options.json)
