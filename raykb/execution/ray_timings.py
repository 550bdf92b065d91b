"""Adding up the time of each step over all workers, without a message to the driver for each."""

import contextlib
from collections.abc import Iterator

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raykb.execution.steps import Timings


class TimingsActor:
    """A handle that may be sent to workers. The actor lives on the driver's node."""

    def __init__(self) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._actor = ray.remote(num_cpus=0, scheduling_strategy=here)(Timings).remote()

    @contextlib.contextmanager
    def reporting(self) -> Iterator[Timings]:
        """Timings of one task, which are sent on when it ends."""
        timings = Timings()
        yield timings
        ray.get(self._actor.add.remote(timings.seconds()))

    def seconds(self) -> dict[str, float]:
        return dict(ray.get(self._actor.seconds.remote()))

    def close(self) -> dict[str, float]:
        """Ends the actor, and returns its sums."""
        try:
            return self.seconds()
        finally:
            ray.kill(self._actor)
