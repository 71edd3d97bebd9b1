# STUB
# ruff: noqa
from pbb_cli.data.schema import coarse as coarse
