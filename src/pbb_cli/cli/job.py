"""Runs one run folder to its end. `python -m pbb_cli.cli.job FOLDER` does so for a job of a sweep."""

import os
import shlex
import sys
import threading
from pathlib import Path

from pbb_cli.cli.console import logging_to, showing_progress
from pbb_cli.cli.main import guarded
from pbb_cli.cli.requirements import conclude
from pbb_cli.errors import InputError, as_pbb_error
from pbb_cli.report.outcome import Outcome
from pbb_cli.report.summary import summarise
from pbb_cli.store.folders import locked
from pbb_cli.store.run_folder import RunFolder


def interrupted(folder: Path) -> KeyboardInterrupt:
    return KeyboardInterrupt(f"To continue: pbb resume {shlex.quote(str(folder))}")


def complete(folder: RunFolder) -> None:
    """A failure's cause is left in the folder, for the sweep and for `pbb table`."""
    if folder.finished:
        return
    with showing_progress() as progress, locked(folder.path), logging_to(folder.log):
        if folder.finished:  # by the process that we waited for
            return
        folder.error.unlink(missing_ok=True)
        try:
            from pbb_cli.pipeline import execute  # torch takes seconds to import, so config errors come first

            execute(folder, progress)
        except Exception as error:
            folder.record_failure(str(as_pbb_error(error) or f"{type(error).__name__}: {error}"))
            raise


def complete_and_print(folder: RunFolder, *, is_new: bool, as_json: bool = False) -> int:
    try:
        complete(folder)
    except KeyboardInterrupt:
        raise interrupted(folder.path) from None
    except InputError:
        if is_new and not folder.checkpoints.exists():
            folder.discard()
        raise
    result = folder.read_result()
    text = f"\n{summarise(result)}\nRun folder: {folder.path}"
    return conclude(Outcome.of_run(folder.path, result), text, as_json=as_json)


def _exit_with_parent() -> None:
    """Standard input is a pipe from the sweep, and it closes when the sweep dies."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _run_for_sweep() -> int:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        complete(RunFolder(Path(sys.argv[1])))
    except KeyboardInterrupt:  # the sweep says what to do next
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(guarded(_run_for_sweep))
