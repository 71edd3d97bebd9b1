"""Failures that a user can act on. Each message says what is wrong and what to do next."""

import errno


class PbbError(Exception):
    """A failure that the command line reports without a traceback."""

    exit_status = 1


class InputError(PbbError):
    """Bad usage, or a file that cannot be used."""

    exit_status = 2


class RunError(PbbError):
    """A run or a check that started and then failed."""


def as_pbb_error(error: BaseException) -> PbbError | None:
    """The user's view of `error`, or None if it is a bug."""
    if isinstance(error, PbbError):
        return error
    if isinstance(error, OSError):
        where = f" at {error.filename}" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return RunError(
                f"The disk is full{where}. Free some space; `pbb resume` continues an unfinished run."
            )
        return RunError(f"{error.strerror or error}{where}. Check the path and its permissions.")
    if isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError)
        and any(sign in str(error) for sign in ("out of memory", "can't allocate memory"))
    ):
        return RunError("Out of memory. Use a smaller architecture, train.batch_size or dataset.limit.")
    if isinstance(error, RuntimeError) and "does not have a deterministic implementation" in str(error):
        kernel = str(error).partition(" does not have")[0]
        return RunError(f"torch has no repeatable GPU kernel for {kernel}. Use deterministic=false.")
    return None
