"""What a command shows as it runs: progress bars on a terminal, and the log on standard error or in a file."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import rich.progress
from rich.console import Console

from pbb_cli.report.grid import printable
from pbb_cli.runtime.monitor import Progress

_TICKS = 100_000


class Bars(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console

    @contextmanager
    def task(self, description: str) -> Iterator[Callable[[float], None]]:
        bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeRemainingColumn(),
            rich.progress.TextColumn("left"),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=3600,
        )
        task = bar.add_task(description, total=_TICKS, start=False)

        def show(share: float) -> None:
            if not bar.tasks[0].started:  # a resumed task starts part-way, which says nothing of its speed
                bar.reset(task, completed=int(share * _TICKS))
            bar.update(task, completed=share * _TICKS)

        with bar:
            yield show


class _ConsoleHandler(logging.Handler):
    """A handler that prints through rich, which keeps the log's lines above a live bar."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        text = "\n".join(map(printable, record.getMessage().split("\n")))  # it may quote a user's file
        self._console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore a failed write. A full disk is reported once, when the run next saves one of its own files."""


@contextmanager
def _handling(handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger("pbb_cli")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()


@contextmanager
def showing_progress() -> Iterator[Progress]:
    console = Console(stderr=True)
    with _handling(_ConsoleHandler(console)):
        yield Bars(console) if sys.stderr.isatty() else Progress()


def restore_cursor() -> None:
    """Show the terminal's cursor, which a job leaves hidden if it is ended while it draws a bar."""
    Console(stderr=True).show_cursor()


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    with _handling(handler):
        yield


def redirect_as_utf8() -> None:
    """Write UTF-8 to a file or a pipe. Such output is data, and must not depend on the system's code page."""
    if not sys.stdout.isatty() and (reconfigure := getattr(sys.stdout, "reconfigure", None)):
        reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
