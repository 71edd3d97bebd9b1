"""Standard output and standard error, which may be closed or lose their reader without ending the command."""

import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

# A pipe that nobody reads, the same on Windows, a descriptor that cannot be written, and a terminal that has gone.
_NO_READER = (errno.EPIPE, errno.EINVAL, errno.EBADF, errno.EIO)


class Outlet:
    """Stands in for a stream, and drops what nobody can read."""

    def __init__(self, stream: TextIO | None, *, is_only_a_log: bool) -> None:
        self.lost_text = False
        self._was_closed, self._is_only_a_log = stream is None, is_only_a_log
        self._stream = stream or io.StringIO()
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if self._was_closed:
            self.lost_text = True
        else:
            self._attempt(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            self.lost_text = True
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())  # or Python would fail again as it exits
            if not (self._is_only_a_log or error.errno in _NO_READER):
                raise


@contextmanager
def forgiving_streams() -> Iterator[None]:
    _fill_closed_descriptors()
    output, log = Outlet(sys.stdout, is_only_a_log=False), Outlet(sys.stderr, is_only_a_log=True)
    with redirect_stdout(cast(TextIO, output)), redirect_stderr(cast(TextIO, log)):
        yield


def _fill_closed_descriptors() -> None:
    """Otherwise a run's own files would get the numbers 0 to 2, and a library's messages would land in them."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def output_was_lost() -> bool:
    return isinstance(sys.stdout, Outlet) and sys.stdout.lost_text


def redirect_as_utf8() -> None:
    """Output that goes to a file or a pipe is data, so it must not depend on the system's code page."""
    if not sys.stdout.isatty() and (reconfigure := getattr(sys.stdout, "reconfigure", None)):
        reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
