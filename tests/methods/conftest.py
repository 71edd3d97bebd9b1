import pytest
from matplotlib.figure import Figure

from pbb_cli.networks.training import sampler


@pytest.fixture(autouse=True)
def without_large_pools_or_image_files(monkeypatch):
    """Both would take longer than these runs. A report's figures are still built and laid out."""
    monkeypatch.setattr(sampler, "_SPARE", 1 << 15)
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)
