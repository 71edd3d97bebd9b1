# STUB
# ruff: noqa
from pbb_cli.runtime.devices import restoring_global_state as leaving_no_trace

__all__ = ["leaving_no_trace"]
