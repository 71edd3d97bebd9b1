"""Keeps a run fast when other programs want the processor too.

Between operations, torch's threads wait for each other by spinning. That is fastest on an idle machine. On a busy
one, a thread spins away its turn while the thread that it waits for has no core, and a step takes several times as
long. Using fewer threads would change the order of sums, and so the result. Instead, the threads are made to sleep
while they wait, for as long as the machine is crowded.

GNU's OpenMP, which torch uses on Linux, has no call for that. But it stops spinning whenever it has more threads
than there are cores, and it counts the idle ones. So we keep some idle teams of threads.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil
import torch

_LOOK_SECONDS = 0.25
_NOISE = 0.3  # of a core, which other programs may use without crowding us
_VALUES_PER_THREAD = 1 << 16  # enough that torch shares an operation out


@contextmanager
def yielding_when_crowded() -> Iterator[None]:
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
    spare = max(0, len(cores) - threads) + _NOISE
    loads = _loads_of_others(cores, over)
    for load in loads:
        if load > spare:
            with _idle_teams(threads, len(cores)):
                next((load for load in loads if load <= spare), None)


def _loads_of_others(cores: set[int], over: threading.Event) -> Iterator[float]:
    """How many of `cores` other programs kept busy, since the last look."""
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
    """A thread that has run one parallel operation keeps its team until it ends."""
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
