"""A `Fleet` on Ray Serve: each shard is an application, and so is the encoder."""

import asyncio
import math
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raykb.batches import batched
from raykb.encoders import Fingerprint
from raykb.errors import UnavailableError
from raykb.execution.placement import Layout
from raykb.records import Record
from raykb.search.params import SearchParams
from raykb.serving.deployments.applications import START_SECONDS, cause_of
from raykb.serving.deployments.handles import REPLICA_LOST, call_all, call_one
from raykb.serving.deployments.replicas import EncoderServer, Replica, ShardServer
from raykb.shards.client import Scope, ShardCall, T
from raykb.shards.parts import ShardStatus

_MOST_IMAGES_IN_A_CALL = 64


@dataclass(frozen=True, eq=False)
class ServeFleet:
    fingerprint: Fingerprint
    layout: Layout
    shards: list[Any]  # A handle for each.
    encoder: Any | None  # A handle, unless the bank takes only vectors.
    encoder_replicas: int
    loop: asyncio.AbstractEventLoop  # The router's. Handles are used on it alone.

    @property
    def replicas(self) -> int:
        return self.layout.replicas

    @property
    def app_names(self) -> set[str]:
        return {handle.app_name for handle in self._handles}

    @property
    def _handles(self) -> list[Any]:
        return [*self.shards, self.encoder] if self.encoder else self.shards

    def has_room_for(self, bank_bytes: int) -> bool:
        return self.layout.holds(bank_bytes)

    async def load(self, version: int, params: SearchParams | None) -> list[ShardStatus]:
        calls = (call_all(shard, ShardServer.load, version, params) for shard in self.shards)
        try:
            async with asyncio.timeout(START_SECONDS):
                return [replicas[0] for replicas in await asyncio.gather(*calls)]
        except (*REPLICA_LOST, TimeoutError) as error:
            raise UnavailableError(f"A shard could not load it: {cause_of(error)}") from None

    async def is_healthy(self) -> bool:
        pings = asyncio.gather(*(call_one(handle, Replica.ping) for handle in self._handles))
        try:
            await asyncio.wait_for(pings, 2)
        except (TimeoutError, UnavailableError):
            return False
        return True

    async def map_async(self, scope: Scope, call: ShardCall[T]) -> list[T]:
        calls = (call_one(shard, ShardServer.run, scope, call) for shard in self.shards)
        return await asyncio.gather(*calls)

    def map(self, scope: Scope, call: ShardCall[T]) -> list[T]:
        return self._wait_for(self.map_async(scope, call))

    async def encode(self, records: list[Record], *, thumbnails: bool = False) -> list[Record]:
        assert self.encoder
        size = min(_MOST_IMAGES_IN_A_CALL, math.ceil(len(records) / self.encoder_replicas))
        calls = (
            call_one(self.encoder, EncoderServer.encode, batch, thumbnails=thumbnails)
            for batch in batched(records, size)
        )
        return [record for batch in await asyncio.gather(*calls) for record in batch]

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        return self._wait_for(call_one(self.encoder, EncoderServer.encode_texts, texts))

    def _wait_for(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self.loop).result()
