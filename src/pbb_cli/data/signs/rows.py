# STUB
# ruff: noqa
from pbb_cli.data.independence.rows import numbered as numbered
from pbb_cli.data.independence.rows import units_per_key as units_per_key
