"""The shards of a batch job, each a Ray actor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import ray

from raykb.bank.snapshot import Snapshot
from raykb.execution import placement, pools
from raykb.execution.nodes import working_nodes
from raykb.execution.ray_refs import explaining
from raykb.shards.client import Scope, ShardCall
from raykb.shards.parts import Part, bytes_in_memory

T = TypeVar("T")


@dataclass(frozen=True)
class ActorShards:
    """A `ShardClient`. It can be pickled, so tasks can use it."""

    actors: Sequence[Any]

    @classmethod
    def start(cls, bank: Snapshot, count: int | None) -> "ActorShards":
        from raykb.shards.shard import Shard  # Imports torch, which other workers do without.

        layout = placement.plan(bytes_in_memory(bank), working_nodes(), count)
        actor = ray.remote(
            num_cpus=pools.SHARD_CPU,
            num_gpus=layout.gpus,
            memory=layout.memory,
            scheduling_strategy="SPREAD",
            max_restarts=-1,
            max_task_retries=pools.RETRIES,
        )(Shard)
        parts = (Part(number, layout.shards) for number in range(layout.shards))
        return cls([actor.remote(bank.address, part, layout.threads) for part in parts])

    def map(self, scope: Scope, call: ShardCall[T]) -> list[T]:
        with explaining():
            return list(ray.get([actor.run.remote(scope, call) for actor in self.actors]))

    def stop(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
