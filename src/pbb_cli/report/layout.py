# STUB
# ruff: noqa
from pbb_cli.report.tables.layout import arrange as arrange
