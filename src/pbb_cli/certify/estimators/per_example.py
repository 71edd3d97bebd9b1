# STUB
# ruff: noqa
from pbb_cli.certify.monte_carlo import PerExample as build
