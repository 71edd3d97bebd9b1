"""Runs one run folder to its end. `python -m pbb_cli.cli.job FOLDER PARENT_PID` does so for a job of a sweep."""

import _thread
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from pbb_cli.cli.console import logging_to, showing_progress
from pbb_cli.cli.main import SECONDS_TO_STOP, TERMINATED, guarded
from pbb_cli.cli.requirements import conclude
from pbb_cli.errors import InputError, as_pbb_error
from pbb_cli.report.summary import summarise
from pbb_cli.store.folders import command_for, locked
from pbb_cli.store.lineage import checkpointed_epochs, fetch_weights
from pbb_cli.store.run_folder import RunFolder
from pbb_cli.user_code import require_consent

_SECONDS_BETWEEN_LOOKS = 0.05


def interrupted(command: str) -> KeyboardInterrupt:
    return KeyboardInterrupt(f"To continue: {command}")


def _commands_to_continue(folder: RunFolder) -> str:
    """Return the command that resumes a stopped run, and one that certifies it as it is, if that can be done."""
    settings = [folder.read_settings(), *folder.settings_taken_up()]
    resume, certify = (command_for(verb, folder.path, settings) for verb in ("resume", "certify"))
    if folder.weights.exists() or not (epochs := checkpointed_epochs(folder)):
        return resume
    return f"{resume}\nTo certify the posterior as it is, after {epochs} epoch(s): {certify}"


def complete(folder: RunFolder, *, allow_code: bool = False) -> None:
    """Finish a run. The cause of any failure is left in its folder, for the sweep and for `pbb table`.

    The caller has allowed the run's own code. `allow_code` is for that of any stopped run which it takes up.
    """
    if folder.finished:
        return
    with showing_progress() as progress, locked(folder.path), logging_to(folder.log):
        if folder.finished:  # by the process that we waited for
            return
        folder.error.unlink(missing_ok=True)
        try:
            fetch_weights(folder)
            require_consent(folder.settings_taken_up(), folder.path, allowed=allow_code)
            from pbb_cli.pipeline import execute  # it is slow to import, so config errors come first

            execute(folder, progress)
        except Exception as error:
            folder.record_failure(str(as_pbb_error(error) or f"{type(error).__name__}: {error}"))
            raise


def complete_and_print(
    folder: RunFolder, *, is_new: bool, as_json: bool = False, allow_code: bool = False
) -> int:
    try:
        complete(folder, allow_code=allow_code)
    except KeyboardInterrupt:
        raise interrupted(_commands_to_continue(folder)) from None
    except InputError:
        if is_new and not folder.checkpoints.exists():
            folder.discard()
        raise
    result = folder.read_result()
    text = f"\n{summarise(result)}\nRun folder: {folder.path}"
    return conclude(result.statement(folder.path), text, as_json=as_json)


def _exit_with_parent(parent: int) -> None:
    """End this process when its parent ends. On Windows, waiting on standard input would keep scipy from loading."""
    if sys.platform == "win32":  # which goes on naming a parent that has died
        import psutil

        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
    else:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    _thread.interrupt_main(signal.SIGTERM)
    time.sleep(SECONDS_TO_STOP)
    os._exit(1)


def _run_for_sweep() -> int:
    threading.Thread(target=_exit_with_parent, args=(int(sys.argv[2]),), daemon=True).start()
    try:
        complete(RunFolder(Path(sys.argv[1])))
    except KeyboardInterrupt:  # the sweep says how to go on
        return TERMINATED
    return 0


if __name__ == "__main__":
    sys.exit(guarded(_run_for_sweep))
