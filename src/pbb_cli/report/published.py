# STUB
# ruff: noqa
from pbb_cli.report.tables.columns import Published as Published
from pbb_cli.report.tables.columns import read_published as read_published
