"""What the controller and the routes need of shards and encoders, however those are run."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

import numpy as np

from raykb.bank.snapshot import Snapshot
from raykb.records import Record
from raykb.search.params import SearchParams
from raykb.shards.client import Scope, ShardCall, ShardClient, T
from raykb.shards.parts import ShardStatus


class Fleet(ShardClient, Protocol):
    """The shards and encoders that serve one bank with one encoder.

    `map` and `encode_texts` block, so call them on a thread and never on the event loop.
    """

    @property
    def replicas(self) -> int:
        """How many copies there are of each shard."""

    def has_room_for(self, bank_bytes: int) -> bool: ...

    async def load(self, version: int, params: SearchParams | None) -> list[ShardStatus]:
        """Has every replica load a version, so that no query waits for it."""

    async def is_healthy(self) -> bool:
        """Whether every shard and the encoder have a replica that answers."""

    async def map_async(self, scope: Scope, call: ShardCall[T]) -> list[T]:
        """As `map`, for the event loop."""

    async def encode(self, records: list[Record], *, thumbnails: bool = False) -> list[Record]:
        """Gives each image its vector, or an error if it can't be read."""

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray: ...


F = TypeVar("F", bound=Fleet)


class Deployer(Protocol[F]):
    """Starts and stops fleets. Every method blocks."""

    def deploy(self, bank: Snapshot, bank_bytes: int, previous: F | None) -> F:
        """Returns a new fleet once it has loaded. It may share the previous one's encoder."""

    def delete(self, fleet: F, *, keep: F | None = None) -> None:
        """Stops a fleet, except for what it shares with the one to keep."""

    def delete_orphans(self) -> None:
        """Stops the fleets that an earlier router left behind, to free their memory."""
