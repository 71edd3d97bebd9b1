import pytest
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine


@pytest.fixture
def drawn(monkeypatch):
    """The figures that a test saves. They are built, but not laid out or rendered, which takes most of the time."""
    found = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: found.append(figure))
    monkeypatch.setattr(ConstrainedLayoutEngine, "execute", lambda *_: None)
    return found
