# STUB
# ruff: noqa
from pbb_cli.commands.inputs import ShiftWatch as ShiftWatch
