# STUB
# ruff: noqa
from pbb_cli.report.notices import assumptions_of as assumptions_of
from pbb_cli.report.notices import NOT_PICKED as NOT_PICKED
