"""Draws the README's figure: the certificate and the test error of each recorded run of the study."""

import itertools

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pbb_cli.store.result import Result
from pbb_cli.store.run_folder import RunFolder
from scripts.doc_tables import RESULTS

FIGURE = RESULTS.parent / "docs" / "study.png"

_PANELS = tuple(itertools.product(("random", "learnt"), ("fcn", "cnn4")))
_OBJECTIVES = ("quad", "lambda", "classic", "bbb")


def _runs(prior: str, architecture: str) -> list[Result]:
    names = (f"{architecture}-{prior}-{objective}" for objective in _OBJECTIVES)
    return [RunFolder(RESULTS / "reproduce" / name).read_result() for name in names]


def description() -> str:
    """Names the runs that are drawn. The file holds it, so that a test can tell when the figure is stale."""
    return " ".join(str(run.weights_sha256)[:8] for panel in _PANELS for run in _runs(*panel))


def _draw_panel(axes: Axes, prior: str, architecture: str) -> None:
    runs = _runs(prior, architecture)
    certificates = [run.main_certificate.value for run in runs]
    test_errors = [(run.test or {})["stochastic"]["zero_one"] for run in runs]
    axes.bar(_OBJECTIVES, certificates, width=0.65, color="#9ecae1", label="Certificate")
    axes.plot(_OBJECTIVES, test_errors, "o", color="#08306b", label="Test error")
    if holdout := runs[0].holdout:  # the runs of a panel share their prior
        axes.axhline(holdout.value, color="#d95f02", linestyle="--", label="Hold-out bound")
    axes.set_title(f"{architecture}, {prior} prior", fontsize=11)
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=0))


def draw() -> None:
    figure = Figure(figsize=(10, 2.7), layout="constrained")
    panels = figure.subplots(1, len(_PANELS), sharey=True)
    for axes, panel in zip(panels, _PANELS, strict=True):
        _draw_panel(axes, *panel)
    panels[0].set_ylabel("Error on Fashion-MNIST")
    panels[-1].legend(frameon=False, loc="upper right", fontsize=9)
    figure.savefig(FIGURE, dpi=100, metadata={"Description": description(), "Software": None})
