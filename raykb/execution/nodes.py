"""The nodes of a Ray cluster that can do work, and which of their GPUs torch can use."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raykb import gpus
from raykb.execution import ray_private
from raykb.execution.placement import Node

# By Ray job and node, a ref to whether torch can use its GPUs. A ref lasts only for its job.
_gpu_checks: dict[tuple[str, str], Any] = {}
_known_dead: set[str] = set()


def cpus_by_node() -> dict[str, float]:
    return {node_id: total["CPU"] for node_id, total in _resources_by_node().items()}


def _resources_by_node() -> dict[str, ray_private.Resources]:
    """Of the live nodes, without a head that was given no CPUs."""
    alive = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return {node_id: total for node_id, total in alive.items() if total.get("CPU")}


def working_nodes(*, wait_for_gpu_checks: bool = True) -> list[Node]:
    """Without the wait, a node's GPUs count as unusable until their check has ended."""
    totals = _resources_by_node()
    checks = _start_gpu_checks(totals)
    if checks:
        timeout = None if wait_for_gpu_checks else 0
        ended, _ = ray.wait(list(checks.values()), num_returns=len(checks), timeout=timeout)
        checks = {node_id: check for node_id, check in checks.items() if check in ended}
    free_by_node = ray_private.free_resources_by_node()
    nodes = []
    for node_id, total in totals.items():
        free, declared = free_by_node.get(node_id, {}), total.get("GPU", 0)
        usable = declared if node_id in checks and _has_passed(checks[node_id]) else 0
        nodes.append(
            Node(
                cpus=total["CPU"],
                gpus=usable,
                free_memory=free.get("memory", 0),
                free_cpus=free.get("CPU", 0),
                free_gpus=min(usable, free.get("GPU", 0)),
                unusable_gpus=declared - usable,
                id=node_id,
            )
        )
    return nodes


def _start_gpu_checks(totals: dict[str, ray_private.Resources]) -> dict[str, Any]:
    job = ray.get_runtime_context().get_job_id()
    with_gpus = [node_id for node_id, total in totals.items() if total.get("GPU")]
    for node_id in with_gpus:
        if (job, node_id) not in _gpu_checks:
            # It reserves no GPU, so that it neither waits for one nor makes an autoscaler add one.
            _gpu_checks[job, node_id] = ray.remote(
                num_cpus=0,
                max_calls=1,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
                runtime_env={"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}},
            )(_check_gpu).remote()
    return {node_id: _gpu_checks[job, node_id] for node_id in with_gpus}


def _check_gpu() -> bool:
    return gpus.torch_can_use_gpu()


def _has_passed(check: Any) -> bool:
    try:
        return bool(ray.get(check))
    except ray.exceptions.RayError:  # The node has died, or torch crashed on its driver.
        return False


def has_lost_one() -> bool:
    """Whether a node has died since this was last asked."""
    newly_dead = {node["NodeID"] for node in ray.nodes() if not node["Alive"]} - _known_dead
    _known_dead.update(newly_dead)
    return bool(newly_dead)
