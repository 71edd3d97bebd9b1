# STUB
# ruff: noqa
from pbb_cli.certify.monte_carlo import Blocks as build
