"""Letting one heavy task use its whole node. Ray gives a task a thread for each CPU reserved."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from unittest import mock

import pyarrow as pa
import ray
from threadpoolctl import threadpool_limits

from raykb.execution import nodes


@contextlib.contextmanager
def all_cores() -> Iterator[None]:
    """For a block in a Ray worker. The worker's later tasks get one thread again."""
    cores = _cores_here()
    try:
        _use_threads(cores)
        # For the libraries that are first imported in the block.
        with mock.patch.dict(os.environ, OMP_NUM_THREADS=str(cores)):
            yield
    finally:
        _use_threads(1)


@functools.cache
def _cores_here() -> int:
    return max(1, int(nodes.cpus_by_node()[ray.get_runtime_context().get_node_id()]))


def _use_threads(count: int) -> None:
    threadpool_limits(count)  # Of NumPy and FAISS.
    pa.set_cpu_count(count)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(count)
