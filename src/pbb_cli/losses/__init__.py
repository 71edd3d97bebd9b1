"""The losses are in `base.py`."""

from pbb_cli.losses.base import CROSS_ENTROPY, ERROR_CHANCE, LOSSES, ZERO_ONE, Formula, Loss, bounded

__all__ = ["CROSS_ENTROPY", "ERROR_CHANCE", "LOSSES", "ZERO_ONE", "Formula", "Loss", "bounded"]
