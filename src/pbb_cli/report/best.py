# STUB
# ruff: noqa
from pbb_cli.report.tables.best import pick_best as pick_best
