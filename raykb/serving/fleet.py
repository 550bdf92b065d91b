"""The shards and encoders that serve one bank with one encoder, each a Serve application."""

import asyncio
import math
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

import numpy as np
import ray
from ray import serve

from raykb.bank.snapshot import Snapshot
from raykb.encoders import NONE, Fingerprint
from raykb.encoders.embedding import batched
from raykb.errors import RaykbError, StorageError, UnavailableError
from raykb.execution import placement
from raykb.execution.placement import Layout
from raykb.records import Record
from raykb.search.params import SearchParams
from raykb.serving.settings import Settings
from raykb.serving.workers import ONE_LOOP, REPLICA_OPTIONS, EncoderServer, Replica, ShardServer
from raykb.shards.client import Scope, ShardCall, T
from raykb.shards.parts import ShardStatus
from raykb.shards.sharded_bank import ShardedBank

P = ParamSpec("P")

_WAIT_SECONDS = 30  # For a replica to come back.
_START_SECONDS = 900
_CPU = 0.01  # Keeps replicas off a head without CPUs, and leaves the cores to be shared with jobs.
_GPU = 0.2  # Two of these, during a switch, fit beside a job's encoder.
_LOST = (
    ray.exceptions.RayActorError,
    ray.exceptions.ObjectLostError,
    serve.exceptions.RayServeException,
    StorageError,
)


@dataclass(frozen=True, eq=False)
class Fleet:
    fingerprint: Fingerprint
    layout: Layout
    shards: list[Any]
    encoder: Any | None
    encoder_count: int
    loop: asyncio.AbstractEventLoop

    @classmethod
    def deploy(
        cls,
        settings: Settings,
        bank: Snapshot,
        layout: Layout,
        previous: "Fleet | None",
        loop: asyncio.AbstractEventLoop,
    ) -> "Fleet":
        """Returns once every replica has loaded."""
        prefix = _prefix() + uuid.uuid4().hex[:8]
        shard = serve.deployment(ShardServer, **REPLICA_OPTIONS).options(
            num_replicas=layout.replicas,
            max_replicas_per_node=layout.replicas_a_node,
            ray_actor_options={
                "num_cpus": _CPU,
                "num_gpus": layout.gpus,
                "memory": layout.memory,
                "runtime_env": ONE_LOOP,
            },
        )
        apps = {
            f"{prefix}-shard-{number}": shard.bind(
                settings, number, layout, bank.fingerprint, bank.version
            )
            for number in range(layout.shards)
        }
        count = settings.encoders or settings.replicas
        encoder = (
            previous.encoder if previous and previous.fingerprint == bank.fingerprint else None
        )
        if not encoder and bank.fingerprint.name != NONE:
            apps[f"{prefix}-encoder"] = _encoder_app(bank.fingerprint, count)
        handles = _start(apps)
        shards, encoders = handles[: layout.shards], [*handles[layout.shards :], encoder]
        return cls(bank.fingerprint, layout, shards, encoders[0], count, loop)

    @property
    def handles(self) -> list[Any]:
        return [*self.shards, self.encoder] if self.encoder else self.shards

    @property
    def names(self) -> set[str]:
        return {handle.app_name for handle in self.handles}

    async def load(self, version: int, params: SearchParams | None) -> list[ShardStatus]:
        """Has every replica load a version, so that no query waits for it."""
        calls = (_call_all(shard, ShardServer.load, version, params) for shard in self.shards)
        try:
            async with asyncio.timeout(_START_SECONDS):
                return [replicas[0] for replicas in await asyncio.gather(*calls)]
        except (*_LOST, TimeoutError) as error:
            raise UnavailableError(f"A shard could not load it: {_last_line(error)}") from None

    async def is_whole(self) -> bool:
        pings = asyncio.gather(*(_call(handle, Replica.ping) for handle in self.handles))
        try:
            await asyncio.wait_for(pings, 2)
        except (TimeoutError, UnavailableError):
            return False
        return True

    async def map_async(self, scope: Scope, call: ShardCall[T]) -> list[T]:
        calls = (_call(shard, ShardServer.run, scope, call) for shard in self.shards)
        return await asyncio.gather(*calls)

    def map(self, scope: Scope, call: ShardCall[T]) -> list[T]:
        """Makes a fleet a `ShardClient`. It blocks, so it is for use on a thread."""
        return self._wait_for(self.map_async(scope, call))

    def sharded(self, version: int, params: SearchParams | None = None) -> ShardedBank:
        """For use on a thread, as the vote blocks while it asks the shards."""
        return ShardedBank(self, Scope(version), params)

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Also for use on a thread."""
        return self._wait_for(_call(self.encoder, EncoderServer.encode_texts, texts))

    def _wait_for(self, call: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(call, self.loop).result()

    async def encode(self, records: list[Record], thumbnails: bool = False) -> list[Record]:
        assert self.encoder
        size = min(64, math.ceil(len(records) / self.encoder_count))
        calls = (
            _call(self.encoder, EncoderServer.encode, batch, thumbnails)
            for batch in batched(records, size)
        )
        return [record for batch in await asyncio.gather(*calls) for record in batch]


def _encoder_app(fingerprint: Fingerprint, count: int) -> Any:
    nodes = placement.working_nodes()
    hosts = [node for node in nodes if node.gpus] or nodes
    per_node = math.ceil(count / len(hosts))
    return (
        serve.deployment(EncoderServer, **REPLICA_OPTIONS)
        .options(
            num_replicas=count,
            max_replicas_per_node=per_node,
            ray_actor_options={"num_cpus": _CPU, "num_gpus": _GPU if hosts[0].gpus else 0},
        )
        .bind(fingerprint, max(1, int(min(node.cpus for node in hosts) // per_node)))
    )


def _start(apps: dict[str, Any]) -> list[Any]:
    targets = [serve.RunTarget(app, name, route_prefix=None) for name, app in apps.items()]
    handles: list[Any] = serve.run_many(targets, wait_for_applications_running=False)
    deadline = time.monotonic() + _START_SECONDS
    while True:
        known = serve.status().applications
        waiting = [known[name] for name in apps if known[name].status != "RUNNING"]
        if not waiting:
            return handles
        failed = [app for app in waiting if app.status == "DEPLOY_FAILED"]
        if failed or time.monotonic() > deadline:
            delete(apps)
            [deployment] = (failed or waiting)[0].deployments.values()
            raise RaykbError(f"A replica did not start: {_last_line(deployment.message)}")
        time.sleep(0.2)


def _last_line(error: object) -> str:
    """Of a traceback from another process: raykb's own message if it has one."""
    _, found, ours = str(error).rpartition("raykb.errors.")
    return ours.partition(": ")[2].strip() if found else str(error).strip().rpartition("\n")[2]


def _prefix() -> str:
    """Of the applications that belong to this router. A cluster may serve several banks."""
    return f"{serve.get_replica_context().app_name}-fleet-"


def deployed() -> list[str]:
    return [name for name in serve.status().applications if name.startswith(_prefix())]


def delete(names: Iterable[str]) -> None:
    if names := list(names):
        serve.context._get_global_client().delete_apps(names, blocking=True)


async def _call_all(
    handle: Any,
    method: Callable[Concatenate[Any, P], Awaitable[T]],
    *args: P.args,
    **kwargs: P.kwargs,
) -> list[T]:
    """Calls a method on every replica of a deployment."""
    return await handle.broadcast(method.__name__, *args, **kwargs).results_async()


async def _call(
    handle: Any,
    method: Callable[Concatenate[Any, P], Awaitable[T]],
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    """Serve does not repeat a call whose replica died under it. Ours only read, so we may."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        response = getattr(handle, method.__name__).remote(*args, **kwargs)
        result = asyncio.ensure_future(response)
        try:
            # A long search may take its time, as long as some replica answers pings.
            while not (await asyncio.wait([result], timeout=5))[0]:
                await asyncio.wait_for(handle.ping.remote(), deadline - time.monotonic())
                deadline = time.monotonic() + _WAIT_SECONDS
            return result.result()
        except _LOST:
            await asyncio.sleep(0.05)
        except TimeoutError:
            break
        finally:
            if not result.done():
                response.cancel()
                result.cancel()
    raise UnavailableError("A shard or the encoder is down, and did not come back in time.")
