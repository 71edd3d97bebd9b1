# STUB
# ruff: noqa
from pbb_cli.data.independence.series import find_period as find_period
