# STUB
# ruff: noqa
from pbb_cli.data.dataset import count_reused as count_reused
from pbb_cli.data.dataset import fingerprints_of_inputs as fingerprints_of_inputs
