"""The deployments behind the router: a shard, and an encoder."""

import asyncio
import contextlib
from collections.abc import Sequence

import numpy as np

from raykb import limits
from raykb.bank import versions
from raykb.bank.index import search_params
from raykb.bank.snapshot import Snapshot
from raykb.encoders import Fingerprint, text
from raykb.encoders.embedding import Decoder, Embedder
from raykb.errors import NotFoundError
from raykb.execution.placement import Layout
from raykb.records import Record
from raykb.search.params import SearchParams
from raykb.serving.deployments.decoding_process import DecodingProcess
from raykb.serving.settings import Settings
from raykb.shards.client import Scope, ShardCall, T
from raykb.shards.parts import Part, ShardStatus, bytes_in_memory


class Replica:
    async def ping(self) -> None:
        """Returns only from a replica that has loaded."""


class ShardServer(Replica):
    def __init__(
        self,
        settings: Settings,
        number: int,
        layout: Layout,
        encoder: Fingerprint,
        *,
        first_version: int,
    ) -> None:
        from raykb.shards.shard import Shard  # Imports torch, which the router does without.

        self._shard = Shard(settings.bank, Part(number, layout.shards), layout.threads)
        # A replica that replaces a dead one loads the latest version, if that still suits this
        # fleet. If what it would load was purged, it loads the version it is first asked about.
        with contextlib.suppress(NotFoundError):
            latest = versions.find(Snapshot.open(settings.bank), settings.at)
            suits = latest.fingerprint == encoder and layout.holds(bytes_in_memory(latest))
            bank = versions.find(latest, None if suits else first_version)
            self._shard.load(bank.version, search_params(bank))
            self._shard.warm_up(bank)

    async def run(self, scope: Scope, call: ShardCall[T]) -> T:
        return await asyncio.to_thread(self._shard.run, scope, call)

    async def load(self, version: int, params: SearchParams | None) -> ShardStatus:
        return await asyncio.to_thread(self._shard.load, version, params)


class EncoderServer(Replica):
    def __init__(self, fingerprint: Fingerprint, *, threads: int) -> None:
        self._embedder = Embedder(fingerprint, threads)
        # One blank image sets the model up, so that no request waits for that.
        self._embedder.encoder()(np.zeros((1, *fingerprint.input_shape), np.uint8))
        self._decoding = DecodingProcess()
        self._encoding = asyncio.Lock()  # More batches at once would only take memory.

    async def encode(self, records: list[Record], *, thumbnails: bool) -> list[Record]:
        fingerprint = self._embedder.fingerprint
        decoder = Decoder(fingerprint, thumbnails=thumbnails, most_pixels=limits.DECODE_PIXELS)
        # Calls take turns image by image, so a small one does not wait for all of a large one.
        decoded = [await self._decoding.decode(decoder, record) for record in records]
        async with self._encoding:
            return await asyncio.to_thread(self._embedder, decoded)

    async def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        return await asyncio.to_thread(text.encode, self._embedder.fingerprint, texts)
