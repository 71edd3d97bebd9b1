"""`python -m benchmarks`, from a checkout. It needs torch and torchvision, and no installed pbb."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "src"))


def resident_gib(max_rss: int) -> float:
    return max_rss / 2 ** (30 if sys.platform == "darwin" else 20)
