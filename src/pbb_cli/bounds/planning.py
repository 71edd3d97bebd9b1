# STUB
# ruff: noqa
from pbb_cli.bounds.holdout import MOST_EXAMPLES as MOST_EXAMPLES
from pbb_cli.bounds.holdout import sample_size as sample_size
