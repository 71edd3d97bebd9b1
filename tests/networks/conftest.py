import pytest

from pbb_cli.networks.training import sampler


@pytest.fixture(autouse=True)
def short_noise_pool(monkeypatch):
    """Drawing the usual million values in each epoch would take longer than training these tiny networks."""
    monkeypatch.setattr(sampler, "_SPARE", 1 << 15)
