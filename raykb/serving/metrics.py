"""What the server measures about itself."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from raykb.shards.parts import ShardStatus


class Metrics(Protocol):
    def count_request(self, route: str, status: int) -> None: ...

    def timing(self, stage: str) -> AbstractContextManager[None]:
        """Records how long the block takes, unless it raises."""

    def set_served(self, version: int, shards: Sequence[ShardStatus], *, is_behind: bool) -> None:
        """Records the version that answers come from, and whether the bank has left it behind."""
