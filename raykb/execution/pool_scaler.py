"""Sizing a running job's pools to the nodes there are, and asking for nodes that it would use."""

import collections
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raykb.execution import runtime
from raykb.execution.nodes import working_nodes
from raykb.execution.placement import Node
from raykb.execution.pools import ENCODER_GPU, Pools
from raykb.execution.ray_private import PoolSizes, PoolState, Resources
from raykb.execution.ray_timings import TimingsActor
from raykb.execution.steps import Step, name_of, split_at_model

# A new node takes minutes to come, so a job asks for no more than would have this long to work.
_SECONDS_WORTH_A_NODE = 300
_MOST_GROWTH = 2  # With one request.
_MEASURING_SECONDS = 30
_BUSY = 0.75  # A pool that works less than this share of the time would gain nothing by growing.


class Pace(NamedTuple):
    """How a job went over a stretch of time."""

    seconds_left: float
    busy_readers: float  # How many were at work, on average.
    busy_encoders: float


def capacity_to_request(pools: Pools, nodes: Sequence[Node], pace: Pace) -> list[Resources]:
    """More of what holds the job back, added to what the cluster has. Or nothing."""
    growth = min(_MOST_GROWTH, pace.seconds_left / _SECONDS_WORTH_A_NODE) - 1
    if growth <= 0 or not nodes:
        return []
    cpus = int(sum(node.cpus for node in nodes))
    encoders = sum(map(pools.encoders_on, nodes))
    are_encoders_busy = pace.busy_encoders >= _BUSY * encoders > 0
    if are_encoders_busy and pools.uses_gpus:
        declared = int(sum(node.gpus + node.unusable_gpus for node in nodes))
        more = int(growth * encoders)
        return [{"GPU": 1}] * (declared + more) if more else []
    if are_encoders_busy or pace.busy_readers >= _BUSY * cpus:
        more = int(growth * cpus)
        return [{"CPU": 1}] * (cpus + more) if more else []
    return []


class _Reading(NamedTuple):
    time: float
    tasks_done: int
    reader_seconds: float
    encoder_seconds: float


class PoolScaler:
    """A `Scaler` for one run of so many tasks."""

    def __init__(
        self,
        pools: Pools,
        nodes: Sequence[Node],
        tasks: int,
        steps: Sequence[Step],
        timings: TimingsActor,
    ) -> None:
        self.pools, self.timings = pools, timings
        self._nodes, self._tasks = nodes, tasks
        self._reader_steps, self._model, _ = split_at_model(steps)
        self._placed = collections.Counter[str]()  # Encoders, by node.
        self._reading: _Reading | None = None
        self._request: list[Resources] = []

    def sizes(self, state: PoolState) -> PoolSizes:
        self._nodes = working_nodes(wait_for_gpu_checks=False)
        # Without a model, storage or the driver sets the pace, and more nodes would stand idle.
        if state.running_encoders and not runtime.is_private():
            self._update_request(state.tasks_done)
        return PoolSizes(
            tasks=max(1, min(self._tasks, int(sum(node.cpus for node in self._nodes)))),
            encoders=self.encoders(state.encoders, state.running_encoders),
            request=self._request,
        )

    def encoders(self, started: int = 0, running: int = 0) -> int:
        """Beyond the first, only those that have room: a pending one would ask for a node."""
        placeable = running + sum(map(self.pools.room_on, self._nodes))
        capacity = sum(map(self.pools.encoders_on, self._nodes))
        return max(1, min(capacity, self._tasks, max(started, placeable)))

    def place_encoder(self) -> dict[str, Any]:
        """Ray's options for the next encoder."""
        if self.pools.uses_gpus:
            unusable = ",".join(node.id for node in self._nodes if node.unusable_gpus)
            elsewhere = {"ray.io/node-id": f"!in({unusable})"} if unusable else {}
            return {"num_gpus": ENCODER_GPU, "label_selector": elsewhere}
        # Encoders reserve less than they use, so Ray would not know which nodes are full.
        vacancies = {
            node.id: self.pools.encoders_on(node) - self._placed[node.id]
            for node in self._nodes
            if self.pools.room_on(node)
        }
        if not vacancies:
            return {}
        emptiest = max(vacancies, key=lambda node_id: vacancies[node_id])
        self._placed[emptiest] += 1
        return {"scheduling_strategy": NodeAffinitySchedulingStrategy(emptiest, soft=True)}

    def _update_request(self, tasks_done: int) -> None:
        earlier = self._reading
        if earlier and time.monotonic() < earlier.time + _MEASURING_SECONDS:
            return
        seconds = self.timings.seconds()
        now = self._reading = _Reading(
            time=time.monotonic(),
            tasks_done=tasks_done,
            reader_seconds=sum(seconds.get(name_of(step), 0) for step in self._reader_steps),
            encoder_seconds=seconds.get(name_of(self._model), 0),
        )
        if not earlier:
            return
        elapsed, done = now.time - earlier.time, now.tasks_done - earlier.tasks_done
        left = self._tasks - tasks_done
        pace = Pace(
            seconds_left=elapsed * left / max(done, 1),
            busy_readers=(now.reader_seconds - earlier.reader_seconds) / elapsed,
            busy_encoders=(now.encoder_seconds - earlier.encoder_seconds) / elapsed,
        )
        self._request = capacity_to_request(self.pools, self._nodes, pace)
