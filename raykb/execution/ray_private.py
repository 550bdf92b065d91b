"""All that raykb takes from Ray's internals, where Ray offers no public way."""

import contextlib
import dataclasses
import functools
import time
import uuid
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol
from unittest import mock

import ray

Resources = dict[str, float]

# Only the head node has this resource, so asking for a little of it places an actor there.
HEAD_NODE_RESOURCE = "node:__internal_head__"

_SCALER_KEY = "raykb.scaler"
_RESIZE_SECONDS = 3.0
_REQUEST_SECONDS = 60  # After which a request for nodes lapses, as when the driver was killed.
_PLENTY = 1e6


def free_resources_by_node() -> dict[str, Resources]:
    """The public `available_resources` gives only their sum."""
    return dict(ray._private.state.available_resources_per_node())


def pending_reservations() -> list[Resources]:
    """What the cluster's tasks and actors wait for. The public state API needs a dashboard."""
    from ray.autoscaler.v2.sdk import get_cluster_resource_state

    state = get_cluster_resource_state(ray._private.worker.global_worker.gcs_client)
    return [dict(each.request.resources_bundle) for each in state.pending_resource_requests]


@contextlib.contextmanager
def rereading_settings() -> Iterator[None]:
    """For a private Ray: undoes what Ray has kept of the environment since it was imported."""
    tokens = ray._raylet.AuthenticationTokenLoader.instance()
    tokens.reset_cache()
    try:
        with mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
            yield
    finally:
        tokens.reset_cache()  # So that this process may go on to join a cluster.


def hiding_cluster_events() -> contextlib.AbstractContextManager[object]:
    """Ray prints them on stdout even with `log_to_driver=False`. Its logs have them too."""
    return mock.patch("ray._private.worker.print_to_stdstream", lambda *_, **__: None)


class PoolState(NamedTuple):
    tasks_done: int  # By every stage. Reading alone may be far ahead.
    encoders: int
    running_encoders: int


class PoolSizes(NamedTuple):
    tasks: int  # At once, in each stage of tasks.
    encoders: int
    request: list[Resources]  # All that the cluster should have room for. Empty if it has enough.


class Scaler(Protocol):
    def sizes(self, state: PoolState) -> PoolSizes: ...


_scalers: "weakref.WeakValueDictionary[str, Scaler]" = weakref.WeakValueDictionary()


def scale_by(dataset: Any, scaler: Scaler) -> None:
    """Has `scaler`, which the caller must keep alive, size this data set's pools as it runs.

    Ray Data's own sizing has no setting that would do. It asks for another node whenever half of
    a resource is reserved, however little work is left and whatever its limits. It also shares
    the CPUs out evenly between the stages, so that decoding would get about half of them.
    """
    _install_hook()
    key = uuid.uuid4().hex
    _scalers[key] = scaler
    dataset.context.set_config(_SCALER_KEY, key)  # Workers get the context, so it holds only a key.
    dataset.context.op_resource_reservation_enabled = True  # Which enforces the stages' sizes.


@functools.cache
def _install_hook() -> None:
    from ray.data._internal.execution import streaming_executor

    rays_own = streaming_executor.create_cluster_autoscaler

    def create(topology: Any, resources: Any, context: Any, *, execution_id: str) -> Any:
        scaler = _scalers.get(context.get_config(_SCALER_KEY, ""))
        if scaler:  # Other data sets of this process are left alone.
            return _ClusterAutoscaler(list(topology), scaler, execution_id)
        return rays_own(topology, resources, context, execution_id=execution_id)

    streaming_executor.create_cluster_autoscaler = create


class _ClusterAutoscaler:
    """Ray Data's interface of that name. Its scheduling thread makes the calls."""

    def __init__(self, operators: list[Any], scaler: Scaler, name: str) -> None:
        from ray.data._internal.cluster_autoscaler import DefaultAutoscalingCoordinator
        from ray.data._internal.execution.operators.task_pool_map_operator import (
            TaskPoolMapOperator,
        )

        self._maps = [each for each in operators if each.input_dependencies]
        self._stages = [each for each in operators if isinstance(each, TaskPoolMapOperator)]
        self._pools = [pool for each in operators for pool in each.get_autoscaling_actor_pools()]
        self._scaler = scaler
        # Unlike the public `request_resources`, it adds up several jobs' requests, and they lapse.
        self._coordinator = DefaultAutoscalingCoordinator(f"raykb-{name}-{uuid.uuid4().hex}")
        self._has_asked = False
        self._resize()

    def try_trigger_scaling(self) -> None:
        if time.monotonic() > self._resized_at + _RESIZE_SECONDS:
            self._resize()

    def _resize(self) -> None:
        self._resized_at = time.monotonic()
        self._totals = ray.cluster_resources()
        sizes = self._scaler.sizes(
            PoolState(
                tasks_done=min(each.metrics.num_tasks_finished for each in self._maps),
                encoders=sum(pool.current_size() for pool in self._pools),
                running_encoders=sum(pool.num_running_actors() for pool in self._pools),
            )
        )
        for stage in self._stages:
            stage._max_concurrency = sizes.tasks
        for pool in self._pools:
            count = sizes.encoders
            pool._config = dataclasses.replace(
                pool._config, min_size=count, max_size=count, initial_size=count
            )
        if sizes.request:
            self._coordinator.request_resources(sizes.request, expire_after_s=_REQUEST_SECONDS)
            self._has_asked = True
        else:
            self._withdraw()

    def _withdraw(self) -> None:
        if self._has_asked:
            self._coordinator.cancel_request()
            self._has_asked = False

    def on_executor_shutdown(self) -> None:
        self._withdraw()

    def get_total_resources(self) -> Any:
        """Ray Data is left to ration the memory. The stages' sizes ration the CPUs and GPUs."""
        return ray.data.ExecutionResources(
            cpu=_PLENTY,
            gpu=_PLENTY,
            memory=self._totals.get("memory", 0),
            object_store_memory=self._totals.get("object_store_memory", 0),
        )
