# STUB
# ruff: noqa
from pbb_cli.bounds.pac_bayes import general_bound as general_bound
