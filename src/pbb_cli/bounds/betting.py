# STUB
# ruff: noqa
from pbb_cli.bounds.holdout import log_wealth_against as log_wealth_against
