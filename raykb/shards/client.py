"""How to reach all the shards of a bank, wherever they run. Importing this loads no torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

from raykb.search.bursts import Bursts

if TYPE_CHECKING:
    from raykb.shards.data import ShardData
    from raykb.shards.shard import Shard

T = TypeVar("T")

# What to do on each shard, such as `lambda shard: shard.moments()`. It may be pickled with all
# that it refers to, so it should refer to its arguments only, and never to `self`.
ShardCall = Callable[["ShardData"], T]


class Scope(NamedTuple):
    """Which samples count. Experiments narrow it to stand for a smaller bank."""

    version: int
    labels: frozenset[str] | None = None
    share: float = 1.0  # A random part, chosen by id.
    bursts: Bursts | None = None  # Of each of these, only its representative counts.


class ShardClient(Protocol):
    def map(self, scope: Scope, call: ShardCall[T]) -> list[T]:
        """Runs the call on each shard's samples in that scope. Returns one result a shard."""


@dataclass(frozen=True)
class LocalShards:
    """The client of shards that are in this process."""

    shards: Sequence["Shard"]

    def map(self, scope: Scope, call: ShardCall[T]) -> list[T]:
        return [shard.run(scope, call) for shard in self.shards]
