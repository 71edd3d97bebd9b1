# STUB
# ruff: noqa
from pbb_cli.config.show import overrides_for as overrides_for
