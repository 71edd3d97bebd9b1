# STUB
# ruff: noqa
from pbb_cli.runtime.processor import yielding_when_crowded as yielding_when_crowded
