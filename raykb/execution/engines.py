"""Where a job runs: in this process, on a Ray that raykb starts, or on a cluster."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from raykb.bank.snapshot import Snapshot
from raykb.encoders.embedding import Decoder
from raykb.errors import RaykbError
from raykb.execution.local import LocalEngine
from raykb.pipelines.answering import Judging, T
from raykb.records import Piece, Record
from raykb.shards.sharded_bank import ShardedBank

ENGINES = ("auto", "local", "ray")
# Starting Ray takes about as long as encoding 200 images on two cores.
_IMAGES_WORTH_RAY = 2000
_VECTORS_WORTH_RAY = 100_000


class Engine(Protocol):
    def decode(self, pieces: Sequence[Piece], decoder: Decoder) -> Iterator[Record]:
        """Every record, read and checked but without its pixels, in any order."""

    def encode(self, pieces: Sequence[Piece], decoder: Decoder) -> Iterator[Record]:
        """Every record, with its vector, in any order."""

    def sharded(self, snapshot: Snapshot, shards: int | None) -> ShardedBank:
        """That version, in shards that last as long as the engine."""

    def classify(self, pieces: Sequence[Piece], decoder: Decoder | None) -> Judging:
        """May start on the records, which keep their order. Without a decoder all are vectors."""

    def run(self, work: Callable[[Any], Iterable[T]], items: Iterable[Any]) -> Iterator[T]:
        """What `work` yields for each item, in order, on CPUs. Both must pickle."""


@dataclass(frozen=True)
class Engines:
    choice: str = "auto"
    ray_address: str | None = None
    local: LocalEngine = field(default_factory=LocalEngine)

    def __post_init__(self) -> None:
        if self.choice not in ENGINES:
            raise RaykbError(f"There is no engine {self.choice!r}. Choose {', '.join(ENGINES)}.")
        if self.choice == "local" and self.ray_address:
            raise RaykbError("--engine local joins no cluster. Drop it, or drop --address.")

    @contextlib.contextmanager
    def start(self, paths: Iterable[str], images: int, vectors: int = 0) -> Iterator[Engine]:
        """The engine for a job of this size, whose workers must be able to read `paths`."""
        if not self._wants_ray(images, vectors):
            yield self.local
            return
        from raykb.execution import runtime
        from raykb.execution.ray_data import RayEngine

        with runtime.connected(self.ray_address):
            runtime.check_visible(paths)
            with contextlib.closing(RayEngine()) as engine:
                yield engine

    def _wants_ray(self, images: int, vectors: int) -> bool:
        if self.choice == "local" or not images + vectors:
            return False
        running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if self.choice == "ray" or self.ray_address or os.environ.get("RAY_ADDRESS") or running:
            return True
        return images >= _IMAGES_WORTH_RAY or vectors >= _VECTORS_WORTH_RAY
