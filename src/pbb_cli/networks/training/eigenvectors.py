# STUB
# ruff: noqa
from pbb_cli.networks.training.axes import eigenvectors_of as eigenvectors_of
