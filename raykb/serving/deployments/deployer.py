"""Placing a bank's shards and encoders on the cluster."""

import asyncio
import math
import time
import uuid
from typing import Any

from ray import serve

from raykb.bank.snapshot import Snapshot
from raykb.encoders import NONE, Fingerprint
from raykb.execution import placement
from raykb.execution.nodes import working_nodes
from raykb.execution.placement import Layout
from raykb.serving.deployments import applications
from raykb.serving.deployments.fleet import ServeFleet
from raykb.serving.deployments.options import ONE_LOOP, REPLICA_OPTIONS
from raykb.serving.deployments.replicas import EncoderServer, ShardServer
from raykb.serving.settings import Settings

_CPU = 0.01  # Keeps replicas off a head without CPUs, and leaves the cores to be shared with jobs.
_ENCODER_GPU = 0.2  # Two of these, during a switch of encoders, fit beside a job's encoder.


class ServeDeployer:
    """A `Deployer` on Ray Serve. Make it inside the router, on its event loop."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        # A cluster may serve several banks, so each router's applications start with its name.
        self._prefix = f"{serve.get_replica_context().app_name}-fleet-"

    def deploy(self, bank: Snapshot, bank_bytes: int, previous: ServeFleet | None) -> ServeFleet:
        layout = self._plan(bank_bytes, previous)
        name = self._prefix + uuid.uuid4().hex[:8]
        apps = {
            f"{name}-shard-{number}": self._shard_app(bank, layout, number)
            for number in range(layout.shards)
        }
        encoder_replicas = self._settings.encoders or self._settings.replicas
        encoder = None
        if previous and previous.fingerprint == bank.fingerprint:
            encoder = previous.encoder
        needs_encoder = not encoder and bank.fingerprint.name != NONE
        if needs_encoder:
            apps[f"{name}-encoder"] = _encoder_app(bank.fingerprint, encoder_replicas)
        handles = applications.start(apps)
        return ServeFleet(
            bank.fingerprint,
            layout,
            shards=handles[: layout.shards],
            encoder=handles[-1] if needs_encoder else encoder,
            encoder_replicas=encoder_replicas,
            loop=self._loop,
        )

    def delete(self, fleet: ServeFleet, *, keep: ServeFleet | None = None) -> None:
        applications.delete(fleet.app_names - (keep.app_names if keep else set()))

    def delete_orphans(self) -> None:
        orphans = [name for name in serve.status().applications if name.startswith(self._prefix)]
        if orphans:
            applications.delete(orphans)
            time.sleep(1)  # For the nodes to report what was freed.

    def _plan(self, bank_bytes: int, previous: ServeFleet | None) -> Layout:
        least_shards = 1
        if previous and not previous.has_room_for(bank_bytes):
            least_shards = previous.layout.shards + 1
        nodes, settings = working_nodes(), self._settings
        return placement.plan(bank_bytes, nodes, settings.shards, settings.replicas, least_shards)

    def _shard_app(self, bank: Snapshot, layout: Layout, number: int) -> Any:
        deployment = serve.deployment(
            ShardServer,
            num_replicas=layout.replicas,
            max_replicas_per_node=layout.replicas_a_node,
            ray_actor_options={
                "num_cpus": _CPU,
                "num_gpus": layout.gpus,
                "memory": layout.memory,
                "runtime_env": ONE_LOOP,
            },
            **REPLICA_OPTIONS,
        )
        return deployment.bind(
            self._settings, number, layout, bank.fingerprint, first_version=bank.version
        )


def _encoder_app(fingerprint: Fingerprint, replicas: int) -> Any:
    nodes = working_nodes()
    hosts = [node for node in nodes if node.gpus] or nodes
    per_node = math.ceil(replicas / len(hosts))
    deployment = serve.deployment(
        EncoderServer,
        num_replicas=replicas,
        max_replicas_per_node=per_node,
        ray_actor_options={"num_cpus": _CPU, "num_gpus": _ENCODER_GPU if hosts[0].gpus else 0},
        **REPLICA_OPTIONS,
    )
    threads = max(1, int(min(node.cpus for node in hosts) // per_node))
    return deployment.bind(fingerprint, threads=threads)
