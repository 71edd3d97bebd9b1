# STUB
# ruff: noqa
from pbb_cli.data.independence import all_rows as all_rows
from pbb_cli.data.independence import with_units as with_units
