# STUB
# ruff: noqa
from pbb_cli.networks.architectures import dense_layers as dense_layers
