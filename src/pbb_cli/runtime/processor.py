"""What this machine's processor can do, and how a run shares it with other programs.

Kernels are chosen by these facts and never by a timing, so that a seed gives one result.
"""

import functools
import hashlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional

from pbb_cli.runtime.environment import THREAD_VARIABLES, processor_field, usable_cores

_LOOK_SECONDS = 0.25
_TOLERATED_LOAD = 0.3  # of a core, which other programs may use before the machine counts as crowded
_VALUES_PER_THREAD = 1 << 16  # enough that torch shares an operation out


def _obey_quota() -> None:
    """Lower the threads to a container's CPU quota, unless a number was chosen. torch and BLAS see only the cores."""
    cores = usable_cores()
    if torch.get_num_threads() > cores and not any(map(os.environ.get, THREAD_VARIABLES)):
        torch.set_num_threads(cores)
        threadpool_limits(cores)


_obey_quota()  # once, and before any work, so that a number which is set later holds


def name() -> str:
    return processor_field("model name")


def has_bfloat16() -> bool:
    """Return whether the processor multiplies in bfloat16 natively. Emulation is slower than float32."""
    if not torch.backends.mkldnn.is_available():
        return False
    try:  # these private names exist in older releases too, and they heed a limit set by ONEDNN_MAX_CPU_ISA
        return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    except AttributeError:
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@functools.cache
def prefers_onednn() -> bool:
    """Return whether oneDNN multiplies float32 matrices faster than MKL, which uses AVX-512 only on Intel's."""
    return (
        "AuthenticAMD" in processor_field("vendor_id")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkldnn.is_available()
        # `networks/kernels.py` reaches oneDNN by these private names. Without them, torch's own product is used.
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and hasattr(torch._C, "_are_functorch_transforms_active")
    )


def rounding() -> str:
    """Return a hash of some float32 results, which differs between machines that run different kernels.

    The processor's name is not enough: a virtual machine may hide it, and a library may be told what to use.
    """
    values = torch.arange(1 << 17).mul(40_503).remainder(65_521).div(65_521)
    matrix, images = values.view(256, 512), values.view(8, 16, 32, 32)
    filters = values[: 16 * 16 * 9].view(16, 16, 3, 3)
    results = [
        matrix @ matrix.T,
        functional.conv2d(images, filters),
        matrix.sum(1),
        values.exp(),
        values.cos(),
    ]
    digest = hashlib.sha256(f"{os.cpu_count()} {has_bfloat16()} {prefers_onednn()}".encode())
    for result in results:
        digest.update(result.numpy().tobytes())
    return digest.hexdigest()[:12]


@contextmanager
def yielding_when_crowded() -> Iterator[None]:
    """Make torch's threads sleep while they wait for each other, for as long as other programs want the cores.

    They normally spin. On a busy machine, a thread then spins away its turn while the thread that it waits for has no
    core, and a step takes several times as long. Fewer threads would change the order of sums, and so the result.
    """
    threads = torch.get_num_threads()
    if sys.platform != "linux" or threads == 1:
        yield
        return
    over = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threads, over), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


def _watch(threads: int, over: threading.Event) -> None:
    cores = os.sched_getaffinity(0)
    spare = max(0, len(cores) - threads) + _TOLERATED_LOAD
    loads = _loads_of_others(cores, over)
    for load in loads:
        if load > spare:
            with _idle_teams(threads, len(cores)):
                next((load for load in loads if load <= spare), None)


def _loads_of_others(cores: set[int], over: threading.Event) -> Iterator[float]:
    """Yield, at intervals, how many of `cores` other programs have kept busy since the last time."""
    looked, used = time.monotonic(), _seconds_used_by_others(cores)
    while not over.wait(_LOOK_SECONDS):
        now, total = time.monotonic(), _seconds_used_by_others(cores)
        yield (total - used) / (now - looked)
        looked, used = now, total


def _seconds_used_by_others(cores: set[int]) -> float:
    times = [each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
    return sum(each.user + each.nice + each.system for each in times) - time.process_time()


@contextmanager
def _idle_teams(threads: int, cores: int) -> Iterator[None]:
    """Keep idle teams of OpenMP threads. A thread that has run one parallel operation keeps its team until it ends.

    GNU's OpenMP, which torch uses on Linux, has no call to stop the spinning. But it stops whenever it has more
    threads than there are cores, and it counts the idle ones.
    """
    released = threading.Event()

    def keep_a_team() -> None:
        torch.ones(threads * _VALUES_PER_THREAD)
        released.wait()

    with ExitStack() as stack:
        for _ in range(max(1, (cores - 1) // (threads - 1))):
            keeper = threading.Thread(target=keep_a_team, daemon=True)
            keeper.start()
            stack.callback(keeper.join)
        stack.callback(released.set)
        yield
