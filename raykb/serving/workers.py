"""The deployments behind the router: a shard, and an encoder."""

import asyncio
from typing import Any

import numpy as np
from ray import serve

from raykb.bank.parts import Holding, Part, bytes_in_memory
from raykb.bank.snapshot import Snapshot
from raykb.encoders import Fingerprint, text
from raykb.pipelines.placement import Layout
from raykb.pipelines.stages import Decoder, Embedder
from raykb.records import Record

QUIET = {"log_level": "WARNING", "enable_access_log": False}
_COMMON = {
    "max_ongoing_requests": 32,
    "max_queued_requests": 1024,  # The router admits less than this.
    "health_check_period_s": 2,
    "graceful_shutdown_wait_loop_s": 0.2,
    "logging_config": QUIET,
}


@serve.deployment(**_COMMON)
class ShardServer:
    def __init__(self, address: str, number: int, layout: Layout, first_version: int) -> None:
        from raykb.bank.shard import Shard

        self._shard = Shard(address, Part(number, layout.shards), layout.threads)
        # A replica that replaces a dead one starts from the latest version that is its to hold.
        latest = Snapshot.open(address)
        follows = latest.fingerprint == latest.at(first_version).fingerprint
        fits = follows and layout.holds(bytes_in_memory(latest))
        self._shard.load(latest.version if fits else first_version)

    async def ask(self, *call: Any) -> Any:
        return await asyncio.to_thread(self._shard.ask, *call)

    async def load(self, version: int) -> Holding:
        return await asyncio.to_thread(self._shard.load, version)

    async def ping(self) -> None:
        """Returns only from a replica that has loaded."""


@serve.deployment(**_COMMON)
class EncoderServer:
    def __init__(self, fingerprint: Fingerprint, threads: int) -> None:
        self._decoder = Decoder(fingerprint)
        self._embedder = Embedder(fingerprint, threads)
        self._embedder.encoder()
        # One batch is decoded while another is encoded. More would only take memory.
        self._decoding, self._encoding = asyncio.Lock(), asyncio.Lock()

    async def encode(self, records: list[Record]) -> list[Record]:
        async with self._decoding:
            decoded = await asyncio.to_thread(list, map(self._decoder, records))
        async with self._encoding:
            return await asyncio.to_thread(self._embedder, decoded)

    async def encode_texts(self, texts: list[str]) -> np.ndarray:
        return await asyncio.to_thread(text.encode, self._embedder.fingerprint, texts)

    async def ping(self) -> None:
        """Returns only from a replica that has loaded."""
