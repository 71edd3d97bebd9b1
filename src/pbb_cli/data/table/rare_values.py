# STUB
# ruff: noqa
from pbb_cli.data.table.columns import FEWEST_UNITS as FEWEST_UNITS
