# STUB
# ruff: noqa
from pbb_cli.networks.supplied.starting_weights import read_weights as read_weights
