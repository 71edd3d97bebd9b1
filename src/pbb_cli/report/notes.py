# STUB
# ruff: noqa
from pbb_cli.report.tables.notes import legend as legend
from pbb_cli.report.tables.notes import footnotes as conditions
