"""A core for each tile, in place of all cores for each operation.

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


def spread(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """As `map`, on as many threads as torch has been given. It reads only a little ahead."""
    if (count := torch.get_num_threads()) == 1:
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
    together = threading.Barrier(count)

    def work_alone(_: int) -> None:
        torch.get_num_threads()  # A thread takes the process's setting on first use,
        torch.set_num_threads(1)  # and this sets both its own and the process's,
        together.wait()

    pool = ThreadPoolExecutor(count, "raykb-search")
    list(pool.map(work_alone, range(count)))
    torch.set_num_threads(count)  # so that one is put back.
    return pool
