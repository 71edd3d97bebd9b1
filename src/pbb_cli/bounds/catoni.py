# STUB
# ruff: noqa
from pbb_cli.bounds.pac_bayes import CATONI_GRID as GRID
from pbb_cli.bounds.pac_bayes import catoni_bound as catoni_bound

__all__ = ["GRID", "catoni_bound"]
