# STUB
# ruff: noqa
from pbb_cli.certify.monte_carlo import Full as build
