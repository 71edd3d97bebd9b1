"""Finish an interrupted run, sweep or search, skipping what is done. A sweep's failed jobs are tried again.

Given other settings for the posterior, such as a larger train.epochs, train a run on into a new folder.
"""

from collections.abc import Sequence
from contextlib import nullcontext

from pbb_cli.cli.arguments import Parser
from pbb_cli.cli.console import showing_progress
from pbb_cli.cli.job import complete_and_print
from pbb_cli.cli.sweep import resume_sweep
from pbb_cli.cli.tune import ending_with_the_winner, resume_search
from pbb_cli.commands.earlier_run import FOR_A_NEW_FOLDER, EarlierRun
from pbb_cli.config.amend import relocate
from pbb_cli.config.overrides import key_of
from pbb_cli.config.tree import is_within
from pbb_cli.errors import InputError
from pbb_cli.settings.schema import INDEPENDENT_KEY
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.store.sweep_folder import SweepFolder
from pbb_cli.store.tuning_folder import TuningFolder
from pbb_cli.user_code import require_consent

_EXAMPLES = """\
examples:
  pbb resume runs/my-sweep hydra/launcher=joblib
  pbb resume runs/mine train.epochs=50 hydra.run.dir=runs/longer"""


def main(arguments: Sequence[str]) -> int:
    parser = Parser("resume", __doc__, _EXAMPLES)
    parser.add_run("a run folder or a sweep folder")
    parser.add_overrides(
        "device, the data's paths if those have moved, or dataset.independent; for a sweep, also its launcher; "
        "for a new folder, also hydra.run.dir, objective, optimizer, train.*, certify.* and test.*"
    )
    options = parser.parse_intermixed_args(arguments)

    path = options.run.absolute()
    if (sweep := SweepFolder(path)).exists:
        return resume_sweep(sweep, options.overrides, allow_code=options.allow_code)
    folder = RunFolder(path)
    if folder.launched and any(is_within(key_of(each), *FOR_A_NEW_FOLDER) for each in options.overrides):
        longer = EarlierRun.open(path, allow_code=options.allow_code).copy_to_train_on(options.overrides)
        return complete_and_print(longer, is_new=True, allow_code=options.allow_code)
    if (search := TuningFolder(path)).exists and not folder.launched:
        return resume_search(search, options.overrides, allow_code=options.allow_code)
    with ending_with_the_winner(search):
        return _resume_run(folder, options.overrides, allow_code=options.allow_code)


def _resume_run(folder: RunFolder, arguments: Sequence[str], *, allow_code: bool) -> int:
    folder.read_config()  # which names any damage
    stored = folder.read_settings()
    require_consent([stored], folder.path, allowed=allow_code or folder.finished)
    with nullcontext() if folder.finished else showing_progress():  # a finished run reads no data
        (moved,) = relocate([stored], arguments, folder.path)
    if folder.finished:
        folder.require_weights()
        if INDEPENDENT_KEY in map(key_of, arguments):
            raise InputError(
                f"This run is finished, so {INDEPENDENT_KEY} cannot change its claim. Give it to `pbb certify`."
            )
    if moved == stored or folder.finished:
        return complete_and_print(folder, is_new=False, allow_code=allow_code)
    source = folder.read_source()
    folder.write_config(moved, source)
    try:
        return complete_and_print(folder, is_new=False, allow_code=allow_code)
    except InputError:  # a mistyped path must not replace the right one
        folder.write_config(stored, source)
        raise
