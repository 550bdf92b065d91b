"""Running each tile on one core, where torch would run each operation on all cores.

A search is thousands of short operations in two libraries. Shared out one by one, they spend much
of their time waking threads, and each library's idle threads spin on the other's cores.
"""

import collections
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def thread_map(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `map`, on as many threads as torch has been given. It reads only a little ahead."""
    count = torch.get_num_threads()
    if count == 1:
        yield from map(work, items)
        return
    pool, running = _pool(count, os.getpid()), collections.deque[Future[R]]()
    for item in items:
        running.append(pool.submit(work, item))
        if len(running) > 2 * count:
            yield running.popleft().result()
    yield from (each.result() for each in running)


@functools.cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    """Threads in which torch uses one core each. `process` gives a forked child its own pool."""
    together = threading.Barrier(count)

    def use_one_core(_: int) -> None:
        torch.get_num_threads()  # A thread copies the process's setting when it first uses torch.
        torch.set_num_threads(1)
        together.wait()  # So that every thread of the pool gets one of these calls.

    pool = ThreadPoolExecutor(count, "raykb-search")
    list(pool.map(use_one_core, range(count)))
    torch.set_num_threads(count)  # The threads changed the process's setting too.
    return pool
