# STUB
# ruff: noqa
from pbb_cli.networks.kernels import Arithmetic as Arithmetic
