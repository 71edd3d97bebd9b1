# STUB
# ruff: noqa
from pbb_cli.report.notices import stalled_stage as stalled_stage
