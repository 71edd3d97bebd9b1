"""A fully connected network."""

from pbb_cli.architectures._stack import build_stack

build = build_stack
