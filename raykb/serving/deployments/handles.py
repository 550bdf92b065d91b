"""Typed calls through Serve's handles, which know nothing of a deployment's methods."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import ray
from ray import serve

from raykb.errors import StorageError, UnavailableError

P = ParamSpec("P")
T = TypeVar("T")
Method = Callable[Concatenate[Any, P], Awaitable[T]]  # Such as `ShardServer.load`.

REPLICA_LOST = (
    ray.exceptions.RayActorError,
    ray.exceptions.ObjectLostError,
    serve.exceptions.RayServeException,
    StorageError,
)
_WAIT_SECONDS = 30  # For a replica to come back.


async def call_one(handle: Any, method: Method[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls a method on any one replica, and again if that replica dies.

    Serve does not repeat such a call itself. Ours only read, so repeating them is safe.
    """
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
        except REPLICA_LOST:
            await asyncio.sleep(0.05)
        except TimeoutError:
            break
        finally:
            if not result.done():
                response.cancel()
                result.cancel()
    raise UnavailableError("A shard or the encoder is down, and did not come back in time.")


async def call_all(handle: Any, method: Method[P, T], *args: P.args, **kwargs: P.kwargs) -> list[T]:
    """Calls a method once on every replica."""
    return await handle.broadcast(method.__name__, *args, **kwargs).results_async()
