# STUB
# ruff: noqa
