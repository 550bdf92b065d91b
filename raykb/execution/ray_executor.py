"""The executor on a Ray cluster. Data stays on the workers, and the driver holds only refs."""

import collections
import functools
import logging
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import ray

from raykb.bank.snapshot import Snapshot
from raykb.execution import placement, pools, ray_data
from raykb.execution.executor import Batch, Item, Ref, Summary, UntilFailure, Value, WorkList
from raykb.execution.pools import Pools
from raykb.execution.ray_refs import RayRef, explaining
from raykb.execution.ray_shards import ActorShards
from raykb.execution.ray_timings import TimingsActor
from raykb.execution.steps import ModelStep, Step, Timings, name_of
from raykb.shards.client import Scope
from raykb.shards.sharded_bank import ShardedBank


@ray.remote(num_cpus=pools.TASK_CPU, max_retries=pools.RETRIES)
def _call(function: Callable[[], Any], name: str, actor: TimingsActor, *awaited: object) -> Any:
    """Ray starts a task once its arguments exist, and prefers the node that holds them."""
    with actor.reporting() as timings, timings.of(name):
        return function()


def _call_shared(function: Ref[Callable[[Item], Value]], item: Item) -> Value:
    return function.get()(item)


class RayExecutor:
    def __init__(self, timings: Timings) -> None:
        self.timings = timings
        self._worker_timings = TimingsActor()
        self._shards: list[ActorShards] = []
        self._streams: list[Generator[Batch, None, None]] = []
        self.workers = max(1, int(sum(node.cpus for node in placement.working_nodes())))
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)

    def close(self) -> None:
        for stream in self._streams:
            stream.close()
        for shards in self._shards:
            shards.stop()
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
        weight = sum(each.weight for each in work)
        has_model = any(isinstance(step, ModelStep) for step in steps)
        sizes = Pools.plan(placement.working_nodes(), weight, weight_bytes, has_model)
        dataset = ray_data.dataset_of(work, steps, sizes, self._worker_timings)
        dataset.context.execution_options.preserve_order = ordered
        self._streams.append(_batches_of(dataset))
        return self._streams[-1]

    def share(self, value: Value) -> Ref[Value]:
        return RayRef(ray.put(value))

    def submit(self, function: Callable[[], Value], near: Sequence[Ref[object]] = ()) -> Ref[Value]:
        return RayRef(self._start(_call, function, name_of(function), near))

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
            running.append((item, RayRef(self._start(_call, call, name, near(item)))))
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
        for number, item in enumerate(items):
            # Each call waits for an earlier one, so that they end in order and take few processes.
            earlier = [started[number - self.workers][1]] if number >= self.workers else []
            call = functools.partial(_call_shared, shared, item)
            value, summary = self._start(task, call, name, earlier)
            started.append((RayRef(value), RayRef(summary)))
        return started

    def sharded(self, bank: Snapshot, shards: int | None) -> ShardedBank:
        self._shards.append(ActorShards.start(bank, shards))
        return ShardedBank(self._shards[-1], Scope(bank.version))


def _batches_of(dataset: Any) -> Generator[Batch, None, None]:
    with explaining():
        for bundle in dataset.iter_internal_ref_bundles():
            for ref, metadata in zip(bundle.block_refs, bundle.metadata, strict=True):
                if metadata.num_rows:
                    yield Batch(RayRef(ref), metadata.num_rows)
