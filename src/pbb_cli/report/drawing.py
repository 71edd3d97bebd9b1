"""What the report's figures share: their style, their legends and their files."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pbb_cli.report.grid import printable

MAX_GROUPS = 12
MAX_ROWS = 10  # as many as there are colours
_LABEL_WIDTH, _LABEL_LINES = 32, 4

_STYLE: Any = {
    "text.parse_math": False,  # a name with $ in it stays text
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,
}


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    files: dict[str, bytes]  # by suffix


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables show such names in full
        yield


def label(parts: Sequence[str], width: int = _LABEL_WIDTH) -> str:
    """Such as `objective=quad, prior.sigma=0.01`, on as many lines as it needs."""
    text = printable(", ".join(parts))
    return textwrap.fill(text, width, max_lines=_LABEL_LINES + len(parts), break_on_hyphens=False)


def legend_beside(panel: Axes, entries: dict[str, Any]) -> None:
    """Labels are passed outright, because matplotlib would drop one that starts with an underscore."""
    if entries:
        panel.legend(list(entries.values()), list(entries), loc="upper left", bbox_to_anchor=(1, 1))


def files_of(figure: Figure) -> dict[str, bytes]:
    files = {}
    for suffix in ("png", "pdf"):
        figure.savefig(buffer := io.BytesIO(), format=suffix, dpi=150)
        figure.set_layout_engine("none")  # finding the layout takes most of the time, and once is enough
        files[suffix] = buffer.getvalue()
    return files
