"""Saying what a job on a cluster waits for."""

import threading
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import ray

from raykb.execution import nodes, pools, ray_private
from raykb.execution.ray_private import Resources
from raykb.progress import Progress

T = TypeVar("T")

FOR_A_NODE = "Waiting for a worker node to join the cluster"
FOR_A_CPU = "Waiting for a free CPU"
FOR_A_GPU = "Waiting for a free GPU for an encoder"
FOR_MEMORY = "Waiting for a node with {gigabytes:.1f} GB free for a shard"

_LOOK_SECONDS = 4.0


def for_a_worker_node(progress: Progress) -> None:
    if nodes.cpus_by_node():
        return
    # A task that no node can run is what makes an autoscaler add one.
    first_task = ray.remote(num_cpus=pools.CALL_CPU)(lambda: None).remote()
    try:
        while not nodes.cpus_by_node():
            progress(FOR_A_NODE)
            time.sleep(1)
    finally:
        ray.cancel(first_task)


class WaitWatcher:
    """Looks at the cluster now and then, on a thread, as the job's own may be blocked anywhere."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._has_moved = False
        self._stopped = threading.Event()
        self._count_cpus()
        self._thread = threading.Thread(target=self._watch, name="raykb-waits", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def watching(self, items: Iterable[T]) -> Iterator[T]:
        """While these keep coming the job is not waiting, even if it could use more workers."""
        for item in items:
            self._has_moved = True
            yield item

    def _count_cpus(self) -> None:
        total = sum(nodes.cpus_by_node().values())
        self.cpus, self._has_nodes = max(1, int(total)), total > 0

    def _watch(self) -> None:
        earlier = None
        while not self._stopped.wait(_LOOK_SECONDS):
            self._count_cpus()
            reason = None if self._has_moved else self._reason()
            self._has_moved = False
            if reason and reason == earlier:  # Every task is pending for a moment.
                self._progress(reason)
            earlier = reason

    def _reason(self) -> str | None:
        if not self._has_nodes:
            return FOR_A_NODE
        free = list(ray_private.free_resources_by_node().values())
        for needed in filter(_is_ours, ray_private.pending_reservations()):
            if not any(_fits(needed, room) for room in free):
                return _reason_for(needed, free)
        return None


def _is_ours(needed: Resources) -> bool:
    """Ray does not say whose a pending reservation is, but raykb's have telltale sizes."""
    sizes = [pools.CALL_CPU, pools.SHARD_CPU, pools.LIGHT_CPU]
    sizes += [threads * pools.BUSY_CPU for threads in range(1, pools.MOST_ENCODER_THREADS + 1)]
    return round(needed.get("CPU", 0), 4) in [round(size, 4) for size in sizes]


def _fits(needed: Resources, room: Resources) -> bool:
    # Fractions that are free on several GPUs add up in `room`, but a pending encoder fits on none.
    is_encoder_on_gpu = needed.get("GPU", 0) >= pools.ENCODER_GPU
    return not is_encoder_on_gpu and all(room.get(name, 0) >= needed[name] for name in needed)


def _reason_for(needed: Resources, free: list[Resources]) -> str:
    with_cpu = [room for room in free if room.get("CPU", 0) >= needed["CPU"]]
    if not with_cpu:
        return FOR_A_CPU
    if "memory" in needed:
        return FOR_MEMORY.format(gigabytes=needed["memory"] / 1e9)
    return FOR_A_GPU
