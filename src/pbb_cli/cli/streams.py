# STUB
# ruff: noqa
from pbb_cli.cli.console import redirect_as_utf8 as redirect_as_utf8
