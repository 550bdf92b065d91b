"""The deployment that takes HTTP requests, and starts the shards and encoders behind it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import FastAPI
from ray import serve

from raykb.errors import RaykbError
from raykb.io import storage
from raykb.serving import routes
from raykb.serving.answer_log import AnswerLog
from raykb.serving.follower import VersionWatcher
from raykb.serving.load import OPEN_REQUESTS
from raykb.serving.metrics import Metrics
from raykb.serving.settings import Settings, Tokens, given_token
from raykb.serving.workers import ONE_LOOP, QUIET


@serve.deployment(
    # Far above the gate's limit, so that it is the gate that refuses, at once and in JSON.
    max_ongoing_requests=64 * OPEN_REQUESTS,
    max_queued_requests=64 * OPEN_REQUESTS,
    # On the head, so that losing a worker node never takes open requests with it.
    ray_actor_options={
        "num_cpus": 0,
        "resources": {"node:__internal_head__": 0.001},
        "runtime_env": ONE_LOOP,
    },
    graceful_shutdown_wait_loop_s=0.2,
    logging_config=QUIET,
)
@serve.ingress()
class Router:
    async def __init__(self, settings: Settings, tokens: Tokens | None, wait: bool) -> None:  # type: ignore[misc]
        if not tokens and not given_token():
            raise RaykbError("Set RAYKB_TOKEN in the environment of the Ray head.")
        self._tokens = tokens or Tokens.of(given_token())
        # Threads mostly wait for shards or storage, and the default is a few more than the cores.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        self._metrics = Metrics()
        self._log = AnswerLog(settings.log_answers) if settings.log_answers else None
        self._follower = VersionWatcher(settings, self._metrics)
        if wait:
            await self._follower.started

    def __serve_build_asgi_app__(self) -> FastAPI:
        return routes.build(self._follower, self._tokens, self._metrics, self._log)

    async def loaded(self) -> dict[str, Any] | RaykbError:
        """What `/v1/bank` says once the shards have loaded, or why they did not."""
        try:
            await asyncio.shield(self._follower.started)
        except RaykbError as error:
            return error
        return self._follower.info()

    async def __del__(self) -> None:
        if follower := getattr(self, "_follower", None):
            try:
                if self._log:
                    await self._log.flush()
            finally:
                await follower.stop()


def application(arguments: dict[str, Any]) -> Any:
    """For `serve deploy` and KubeRay, which send traffic as soon as the router has started."""
    paths = {n: storage.resolve(arguments[n]) for n in ("bank", "log_answers") if arguments.get(n)}
    arguments = arguments | paths
    return Router.bind(Settings(**arguments), None, wait=True)
