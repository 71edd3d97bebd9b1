"""Leaves a Python caller's random generators and torch's flags as they were."""

import os
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch

_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"


@contextmanager
def leaving_no_trace() -> Iterator[None]:
    """A GPU that is not in use yet has no state to keep, and asking for it would take its memory."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(gpus), ExitStack() as afterwards:
        afterwards.callback(random.setstate, random.getstate())
        afterwards.callback(np.random.set_state, np.random.get_state())
        afterwards.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        afterwards.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        afterwards.callback(_use_gpu, torch.cuda.current_device() if gpus else 0)
        if _WORKSPACE not in os.environ:
            afterwards.callback(os.environ.pop, _WORKSPACE, None)
        yield


def _use_gpu(index: int) -> None:
    if torch.cuda.is_initialized():
        torch.cuda.set_device(index)
