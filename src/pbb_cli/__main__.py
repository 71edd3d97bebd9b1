"""`python -m pbb_cli` is the `pbb` command."""

import sys

from pbb_cli.cli.main import main

sys.exit(main())
