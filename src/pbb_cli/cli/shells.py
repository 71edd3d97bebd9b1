# STUB
# ruff: noqa
from pbb_cli.cli.completion import answer as answer
