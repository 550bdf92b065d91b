"""The peer for `/v1/search`: Ray Serve passing a vector to two shards that do nothing."""

import asyncio
import contextlib
import signal
import sys
import time

import numpy as np
from ray import serve

from raykb.execution import runtime

QUIET = {"log_level": "WARNING", "enable_access_log": False}


@serve.deployment(ray_actor_options={"num_cpus": 0}, logging_config=QUIET)
class Shard:
    async def search(self, queries):
        return []


@serve.deployment(ray_actor_options={"num_cpus": 0}, logging_config=QUIET)
class Router:
    def __init__(self, *shards):
        self._shards = shards

    async def __call__(self, request):
        queries = np.array((await request.json())["vectors"], np.float32)
        return await asyncio.gather(*(shard.search.remote(queries) for shard in self._shards))


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt), runtime.connected():
        serve.start(
            http_options={"host": "127.0.0.1", "port": int(sys.argv[1])}, logging_config=QUIET
        )
        serve.run(Router.bind(*(Shard.options(name=f"shard-{n}").bind() for n in range(2))))
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print("{}", flush=True)
        time.sleep(3600)
