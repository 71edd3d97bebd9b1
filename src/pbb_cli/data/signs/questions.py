# STUB
# ruff: noqa
from pbb_cli.data.independence import ask_about as ask_about
