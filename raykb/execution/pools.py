"""How many workers a job gets, what each reserves, and how much one task does."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray.data

from raykb.execution import runtime
from raykb.execution.placement import Node

# Shares of a CPU that are reserved. Encoders that held all of a node's would starve their own
# input. At just over a half they leave room however many crowd in, as when another node dies.
ENCODER_CPU, TASK_CPU, SHARD_CPU = 0.501, 0.2, 0.01
ENCODER_GPU = 0.51  # One to a GPU, with room left for shards and a server's encoders.
RETRIES = 10

# Every task costs the driver some milliseconds, so tasks should be large. But a task should also
# take only seconds, and an encoder's time goes with the pixels that it is given.
_CPU_BLOCK_BYTES, _GPU_BLOCK_BYTES, _NO_MODEL_BLOCK_BYTES = 2**24, 2**28, 2**25
_LEAST_TASK_WEIGHT = 32
_TASKS_A_WORKER = 16  # At least, so that workers finish at about the same time.


@dataclass(frozen=True)
class Pools:
    tasks: int  # That read, decode or vote at once.
    encoders: int
    encoder_threads: int
    uses_gpus: bool
    block_bytes: int
    task_weight: float

    @classmethod
    def plan(
        cls, nodes: Sequence[Node], weight: float, weight_bytes: int, has_model: bool
    ) -> "Pools":
        """For a job of that weight, each unit of which takes that many bytes between the steps."""
        cpus = [int(node.cpus) for node in nodes] or [1]
        gpus = int(sum(node.gpus for node in nodes))
        # Small actors scale better than large ones, but each holds a copy of the model.
        threads = max(1, min(4, min(cpus) // 4))
        encoders = gpus or max(1, sum(count // threads for count in cpus))
        most_bytes = _GPU_BLOCK_BYTES if gpus else _CPU_BLOCK_BYTES * threads
        if not has_model:
            most_bytes, encoders = _NO_MODEL_BLOCK_BYTES, sum(cpus)
        even = weight / (_TASKS_A_WORKER * encoders)
        task_weight = max(_LEAST_TASK_WEIGHT, min(even, most_bytes / weight_bytes))
        # A little over a task's output, so that it is not split in two.
        block_bytes = round(1.25 * task_weight * weight_bytes)
        return cls(
            tasks=max(1, sum(cpus)),
            encoders=min(encoders, math.ceil(weight / task_weight)),
            encoder_threads=threads,
            uses_gpus=bool(gpus),
            block_bytes=block_bytes,
            task_weight=task_weight,
        )

    def encoder_options(self) -> dict[str, Any]:
        """For `map_batches`."""
        return {
            "compute": ray.data.ActorPoolStrategy(
                size=self.encoders, max_tasks_in_flight_per_actor=2
            ),
            "num_cpus": self.encoder_threads * ENCODER_CPU,
            "num_gpus": ENCODER_GPU if self.uses_gpus else 0,
            # A private Ray has no node to lose, and Ray Data logs an error for restartable pools.
            "max_restarts": 0 if runtime.is_private() else -1,
            "max_task_retries": RETRIES,
        }
