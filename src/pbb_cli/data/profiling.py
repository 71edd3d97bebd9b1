# STUB
# ruff: noqa
from pbb_cli.data.profile import measure_profile as measure_profile
