# STUB
# ruff: noqa
from pbb_cli.bounds.holdout import clopper_pearson as clopper_pearson
