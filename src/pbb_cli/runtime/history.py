# STUB
# ruff: noqa
from pbb_cli.runtime.monitor import Epoch as Epoch
