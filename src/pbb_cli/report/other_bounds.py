# STUB
# ruff: noqa
from pbb_cli.report.tables.columns import facts_of as facts_of
