"""The executor on a Ray cluster. Data stays on the workers, and the driver holds only refs."""

import collections
import functools
import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import ray

from raykb.bank.snapshot import Snapshot
from raykb.execution import nodes, pools, ray_data, waiting
from raykb.execution.cores import all_cores
from raykb.execution.executor import Batch, Item, Ref, Summary, UntilFailure, Value, WorkList
from raykb.execution.ray_refs import RayRef, explaining
from raykb.execution.ray_shards import ActorShards
from raykb.execution.ray_timings import TimingsActor
from raykb.execution.steps import Step, Timings, name_of
from raykb.progress import Progress
from raykb.shards.client import Scope
from raykb.shards.sharded_bank import ShardedBank

_RAY_DATA_LOG = logging.getLogger("ray.data")


@ray.remote(num_cpus=pools.CALL_CPU, max_retries=pools.RETRIES)
def _call(function: Callable[[], Any], name: str, actor: TimingsActor, *awaited: object) -> Any:
    """Ray starts a task once its arguments exist, and prefers the node that holds them."""
    with actor.reporting() as timings, timings.of(name):
        return function()


# Calls reserve so little that Ray would otherwise put them all on one node.
_spread_call = _call.options(scheduling_strategy="SPREAD")


def _call_shared(function: Ref[Callable[[Item], Value]], item: Item) -> Value:
    return function.get()(item)


def _call_on_all_cores(function: Callable[[], Value]) -> Value:
    with all_cores():
        return function()


class RayExecutor:
    def __init__(self, timings: Timings, progress: Progress) -> None:
        """Waits until the cluster has a worker node."""
        self.timings = timings
        waiting.for_a_worker_node(progress)
        nodes.working_nodes(wait_for_gpu_checks=False)  # Starts the checks beside the listing.
        self._worker_timings = TimingsActor()
        self._shards: list[ActorShards] = []
        self._streams: list[Generator[Batch, None, None]] = []
        self._watcher = waiting.WaitWatcher(progress)
        self._log_level = _RAY_DATA_LOG.level  # The caller may go on to use Ray Data.
        _RAY_DATA_LOG.setLevel(logging.CRITICAL)

    @property
    def workers(self) -> int:
        return self._watcher.cpus

    def close(self) -> None:
        self._watcher.stop()
        for stream in self._streams:
            stream.close()
        for shards in self._shards:
            shards.stop()
        _RAY_DATA_LOG.setLevel(self._log_level)
        with explaining():
            self.timings.add(self._worker_timings.close())

    def run(
        self,
        work: Sequence[WorkList],
        steps: Sequence[Step],
        weight_bytes: int,
        *,
        ordered: bool = False,
    ) -> Iterator[Batch]:
        if not any(each.rows for each in work):
            return iter(())
        timings = self._worker_timings
        stream = ray_data.batches_of(work, steps, weight_bytes, timings, ordered=ordered)
        self._streams.append(stream)
        return self._watcher.watching(stream)

    def share(self, value: Value) -> Ref[Value]:
        return RayRef(ray.put(value))

    def submit(self, function: Callable[[], Value], near: Sequence[Ref[object]] = ()) -> Ref[Value]:
        call = functools.partial(_call_on_all_cores, function)
        return RayRef(self._start(_call, call, name_of(function), near))

    def _start(
        self, task: Any, function: Callable[[], Any], name: str, near: Sequence[Ref[object]]
    ) -> Any:
        awaited = [ref.object_ref for ref in near if isinstance(ref, RayRef)]
        return task.remote(function, name, self._worker_timings, *awaited)

    def map(
        self,
        function: Callable[[Item], Value],
        items: Iterable[Item],
        near: Callable[[Item], Sequence[Ref[object]]] = lambda item: (),
    ) -> Iterator[tuple[Item, Value]]:
        shared, name = self.share(function), name_of(function)
        running = collections.deque[tuple[Item, RayRef]]()
        stream = UntilFailure(items)
        for item in stream:
            call = functools.partial(_call_shared, shared, item)
            inputs = near(item)
            task = _call if inputs else _spread_call
            running.append((item, RayRef(self._start(task, call, name, inputs))))
            while running and (len(running) > self.workers or running[0][1].is_ready()):
                done, result = running.popleft()
                yield done, result.get()
        for done, result in running:
            yield done, result.get()
        stream.raise_failure()

    def spread(
        self, function: Callable[[Item], tuple[Value, Summary]], items: Sequence[Item]
    ) -> list[tuple[Ref[Value], Ref[Summary]]]:
        shared, name = self.share(function), name_of(function)
        task = _call.options(num_returns=2, scheduling_strategy="SPREAD")
        started: list[tuple[Ref[Value], Ref[Summary]]] = []
        workers = self.workers
        for number, item in enumerate(items):
            # Each call waits for an earlier one, so that they end in order and take few processes.
            earlier = [started[number - workers][1]] if number >= workers else []
            call = functools.partial(_call_shared, shared, item)
            value, summary = self._start(task, call, name, earlier)
            started.append((RayRef(value), RayRef(summary)))
        return started

    def sharded(self, bank: Snapshot, shards: int | None) -> ShardedBank:
        self._shards.append(ActorShards.start(bank, shards))
        return ShardedBank(self._shards[-1], Scope(bank.version))
