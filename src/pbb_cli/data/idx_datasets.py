# STUB
# ruff: noqa
import sys
from pbb_cli.data.sources import mnist
from pbb_cli.data.sources.mnist import FILES as FILES
from pbb_cli.data.sources.mnist import find_files as find_files

sys.modules[__name__] = mnist  # so that a test's patch of the mirrors reaches the real module
