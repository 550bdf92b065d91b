"""The executor for jobs too small to repay starting Ray: everything runs in this process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import pyarrow as pa

from raykb.bank.snapshot import Snapshot
from raykb.execution.executor import Batch, Item, LocalRef, Ref, Summary, Value, WorkList
from raykb.execution.steps import ModelStep, Step, Timings, apply, split_at_model
from raykb.shards.client import LocalShards, Scope
from raykb.shards.parts import Part
from raykb.shards.sharded_bank import ShardedBank

if TYPE_CHECKING:
    from raykb.shards.shard import Shard


class LocalExecutor:
    """Keeps its model and shards between jobs, so a program's second query is quick."""

    workers = 1

    def __init__(self) -> None:
        self.timings = Timings()
        self._model: ModelStep | None = None
        self._shards: list[Shard] = []
        self._origin: object = None

    def run(
        self,
        work: Sequence[WorkList],
        steps: Sequence[Step],
        weight_bytes: int,
        *,
        ordered: bool = False,
    ) -> Iterator[Batch]:
        before, model, after = split_at_model(steps)
        batches = apply(before, (each.table.get() for each in work), self.timings)
        if model:
            batches = apply([self._started(model), *after], _ahead(batches), self.timings)
        return (Batch(LocalRef(batch), len(batch)) for batch in batches)

    def _started(self, model: ModelStep) -> ModelStep:
        if self._model is None or self._model != model:
            model.start(threads=None)
            self._model = model
        return self._model

    def share(self, value: Value) -> Ref[Value]:
        return LocalRef(value)

    def submit(self, function: Callable[[], Value], near: Sequence[Ref[object]] = ()) -> Ref[Value]:
        with self.timings.of(function):
            return LocalRef(function())

    def map(
        self,
        function: Callable[[Item], Value],
        items: Iterable[Item],
        near: Callable[[Item], Sequence[Ref[object]]] = lambda item: (),
    ) -> Iterator[tuple[Item, Value]]:
        for item in items:
            with self.timings.of(function):
                result = function(item)
            yield item, result

    def spread(
        self, function: Callable[[Item], tuple[Value, Summary]], items: Sequence[Item]
    ) -> list[tuple[Ref[Value], Ref[Summary]]]:
        results = (result for _, result in self.map(function, items))
        return [(LocalRef(value), LocalRef(summary)) for value, summary in results]

    def sharded(self, bank: Snapshot, shards: int | None) -> ShardedBank:
        from raykb.shards.shard import Shard  # Imports torch, which `add` may do without.

        count = shards or 1
        if self._origin != (bank.origin, count):
            self._shards = [Shard(bank.address, Part(n, count)) for n in range(count)]
            self._origin = bank.origin, count
        return ShardedBank(LocalShards(self._shards), Scope(bank.version))


def _ahead(batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Prepares the next batch on a thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch
