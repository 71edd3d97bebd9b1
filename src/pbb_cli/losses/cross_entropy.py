# STUB
# ruff: noqa
from pbb_cli.losses.base import bounded_cross_entropy as bounded_cross_entropy
from pbb_cli.losses.base import cross_entropy as cross_entropy
