"""The deployment that takes HTTP requests, and starts the shards and encoders behind it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import FastAPI
from ray import serve

from raykb.errors import RaykbError
from raykb.execution.ray_private import HEAD_NODE_RESOURCE
from raykb.serving.controller.version_watcher import VersionWatcher
from raykb.serving.controller.voter_cache import VoterCache
from raykb.serving.deployments.deployer import ServeDeployer
from raykb.serving.deployments.metrics import RayMetrics
from raykb.serving.deployments.options import ONE_LOOP, QUIET_LOGS
from raykb.serving.http import query_batcher
from raykb.serving.http.answer_log import AnswerLog
from raykb.serving.http.app import build_app
from raykb.serving.load import OPEN_REQUESTS, Load
from raykb.serving.settings import Settings, Tokens, token_from_environment

# A batch waits for nothing: it is whatever came while the last ones ran.
_batching = serve.batch(
    max_batch_size=query_batcher.BATCH_QUERIES,
    batch_size_fn=query_batcher.batch_size,
    batch_wait_timeout_s=0,
    max_concurrent_batches=2,
)


@serve.ingress()
class Router:
    async def __init__(  # type: ignore[misc]
        self, settings: Settings, *, tokens: Tokens | None, wait_for_shards: bool
    ) -> None:
        if not tokens and not token_from_environment():
            raise RaykbError("Set RAYKB_TOKEN in the environment of the Ray head.")
        self._tokens = tokens or Tokens.of(token_from_environment())
        # Threads mostly wait for shards or storage, and the default is a few more than the cores.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
        self._metrics = RayMetrics()
        self._log = AnswerLog(settings.log_answers) if settings.log_answers else None
        self._watcher = VersionWatcher(settings, ServeDeployer(settings), self._metrics)
        if wait_for_shards:
            await self._watcher.started

    def __serve_build_asgi_app__(self) -> FastAPI:
        watcher, load = self._watcher, Load()
        batcher = query_batcher.QueryBatcher(
            watcher, VoterCache(watcher), load, self._metrics, batching=_batching
        )
        return build_app(watcher, batcher, load, self._tokens, self._metrics, self._log)

    async def loaded(self) -> dict[str, Any] | RaykbError:
        """What `/v1/bank` says once the shards have loaded, or why they did not."""
        try:
            await asyncio.shield(self._watcher.started)
        except RaykbError as error:
            return error
        return self._watcher.info()

    async def __del__(self) -> None:
        if not hasattr(self, "_watcher"):  # The constructor failed.
            return
        try:
            if self._log:
                await self._log.flush()
        finally:
            await self._watcher.stop()


def bind(settings: Settings, *, tokens: Tokens | None, wait_for_shards: bool) -> Any:
    """The router as a Serve application. Without tokens, it reads them from its environment."""
    deployment = serve.deployment(
        Router,
        # Far above the gate's limit, so that it is the gate that refuses, at once and in JSON.
        max_ongoing_requests=64 * OPEN_REQUESTS,
        max_queued_requests=64 * OPEN_REQUESTS,
        ray_actor_options={
            "num_cpus": 0,
            # On the head, so that losing a worker node never takes open requests with it.
            "resources": {HEAD_NODE_RESOURCE: 0.001},
            "runtime_env": ONE_LOOP,
        },
        graceful_shutdown_wait_loop_s=0.2,
        logging_config=QUIET_LOGS,
    )
    return deployment.bind(settings, tokens=tokens, wait_for_shards=wait_for_shards)
