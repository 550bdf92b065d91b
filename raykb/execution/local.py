"""The pipelines in this process, for jobs too small to repay starting Ray."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from raykb import encoders
from raykb.bank.snapshot import Snapshot
from raykb.encoders.embedding import Decoder, Embedder, batched
from raykb.pipelines.answering import Judging, T
from raykb.records import Piece, Record
from raykb.shards.client import LocalShards, Scope
from raykb.shards.parts import Part
from raykb.shards.sharded_bank import ShardedBank

if TYPE_CHECKING:
    from raykb.shards.shard import Shard


class LocalEngine:
    """Keeps its encoder and shards between jobs, so a program's second query is quick."""

    def __init__(self) -> None:
        self._embedder: Embedder | None = None
        self._shards: list[Shard] = []
        self._origin: object = None

    def decode(self, pieces: Sequence[Piece], decoder: Decoder) -> Iterator[Record]:
        return (without_pixels(decoder(record)) for piece in pieces for record in piece())

    def encode(self, pieces: Sequence[Piece], decoder: Decoder) -> Iterator[Record]:
        if not self._embedder or self._embedder.fingerprint != decoder.fingerprint:
            self._embedder = Embedder(decoder.fingerprint)
        embedder = self._embedder
        size = 256 if encoders.has_gpu() else 32
        decoded = (decoder(record) for piece in pieces for record in piece())
        return (record for batch in _ahead(batched(decoded, size)) for record in embedder(batch))

    def classify(self, pieces: Sequence[Piece], decoder: Decoder | None) -> Judging:
        records = self.encode(pieces, decoder) if decoder else (r for p in pieces for r in p())
        batches = batched(records, 128 if decoder else 1024)
        return lambda judge: itertools.chain.from_iterable(map(judge, batches))

    def run(self, work: Callable[[Any], Iterable[T]], items: Iterable[Any]) -> Iterator[T]:
        return (result for item in items for result in work(item))

    def sharded(self, snapshot: Snapshot, shards: int | None) -> ShardedBank:
        from raykb.shards.shard import Shard

        count = shards or 1
        if self._origin != (origin := (snapshot.origin, count)):
            self._shards = [Shard(snapshot.address, Part(n, count)) for n in range(count)]
            self._origin = origin
        return ShardedBank(LocalShards(self._shards), Scope(snapshot.version))


def without_pixels(record: Record) -> Record:
    """For a dry run: an empty vector stands for the one that was not computed."""
    if record.pixels is not None:
        record.pixels, record.vector = None, np.empty(0, np.float32)
    return record


def _ahead(items: Iterator[list[T]]) -> Iterator[list[T]]:
    """Prepares the next batch on a thread while the caller works on this one."""

    def prepare() -> list[T]:
        return next(items, [])

    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(prepare)
        while batch := coming.result():
            coming = pool.submit(prepare)
            yield batch
