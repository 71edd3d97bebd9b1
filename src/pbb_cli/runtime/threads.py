"""Shares independent pieces of NumPy's and scikit-learn's work among the cores.

Each piece is computed by one thread, so no result depends on the number of cores. The libraries' own threads would
change the order of sums, and they spin while they wait, which makes a busy machine several times slower.
"""

import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TypeVar

from threadpoolctl import ThreadpoolController, threadpool_limits

from pbb_cli import standalone
from pbb_cli.runtime.environment import usable_cores

Piece = TypeVar("Piece")
Outcome = TypeVar("Outcome")

_MOST_THREADS = 4  # more would only wait for Python's lock, while each holds a copy of its rows


def thread_count() -> int:
    """Return how many threads to use. A user or a sweep may lower that with OMP_NUM_THREADS."""
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(chosen) if chosen.isdigit() else usable_cores(), _MOST_THREADS))


def on_one_thread() -> AbstractContextManager[object]:
    """Return a context in which BLAS, and this thread's OpenMP, start no threads of their own."""
    return threadpool_limits(1)


def in_parallel(work: Callable[[Piece], Outcome], pieces: Iterable[Piece]) -> list[Outcome]:
    """Return the outcome of each piece, in order. The pieces are begun in that order, so put the longest first."""
    libraries = ThreadpoolController()
    # BLAS has one limit for the whole process, and OpenMP one for each thread.
    limit_openmp = functools.partial(libraries.limit, limits=1, user_api="openmp")
    with libraries.limit(limits=1), ThreadPoolExecutor(thread_count(), initializer=limit_openmp) as pool:
        return list(pool.map(work, pieces))


def network_of(layers: dict[str, str], tensors: standalone.Json) -> standalone.Layer:
    """Return the network as an export's predict.py runs it, with its rows shared among the cores."""
    return functools.partial(standalone.in_pieces, standalone.chained(layers, tensors), each=in_parallel)
