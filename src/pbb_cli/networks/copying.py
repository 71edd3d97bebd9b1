# STUB
# ruff: noqa
from pbb_cli.networks.supplied.layer import copy_of as copy_of
