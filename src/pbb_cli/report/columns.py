# STUB
# ruff: noqa
from pbb_cli.report.tables.columns import choose as choose
