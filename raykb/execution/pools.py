"""How many workers a job gets, what each reserves, and how much one task does."""

from collections.abc import Sequence
from dataclasses import dataclass

from raykb.execution.placement import Node

# Shares of a CPU that are reserved. They are well below what is used, so that a second job, or the
# encoders of a node that died, still fit. None is round, so that even a node crowded with them
# has some left for plain tasks, without which the driver could not take their results.
BUSY_CPU = 0.4001  # For each core that the job's heaviest stage keeps busy.
LIGHT_CPU = 0.0501  # For a task or actor of another stage.
SHARD_CPU = 0.0101
CALL_CPU = 0.0001  # For a plain task. It is Ray's least, and keeps it off a head without CPUs.
ENCODER_GPU = 0.51  # One to a GPU, with room left for shards and a server's encoders.
MOST_ENCODER_THREADS = 4
RETRIES = 10

# Every task costs the driver some milliseconds, so tasks should be large. But a task should also
# take only seconds, and an encoder's time goes with the pixels that it is given.
_CPU_BLOCK_BYTES, _GPU_BLOCK_BYTES, _NO_MODEL_BLOCK_BYTES = 2**25, 2**28, 2**25
_LEAST_TASK_WEIGHT = 32
_TASKS_A_WORKER = 16  # At least, so that workers finish at about the same time.


@dataclass(frozen=True)
class Pools:
    """What stays the same for a whole run. How many workers there are follows the nodes."""

    has_model: bool
    uses_gpus: bool
    encoder_threads: int
    block_bytes: int
    task_weight: float
    short_tasks: int  # How many of the last tasks are cut into smaller ones.

    @classmethod
    def plan(
        cls, nodes: Sequence[Node], weight: float, weight_bytes: int, has_model: bool
    ) -> "Pools":
        """For a job of that weight, each unit of which takes that many bytes between the steps."""
        cpus = [int(node.cpus) for node in nodes] or [1]
        gpus = int(sum(node.gpus for node in nodes)) if has_model else 0
        # Small actors scale better than large ones, but each holds a copy of the model.
        threads = max(1, min(MOST_ENCODER_THREADS, min(cpus) // 4))
        workers = gpus or max(1, sum(count // threads for count in cpus))
        most_bytes = _GPU_BLOCK_BYTES if gpus else _CPU_BLOCK_BYTES * threads
        if not has_model:
            most_bytes, workers = _NO_MODEL_BLOCK_BYTES, max(1, sum(cpus))
        even = weight / (_TASKS_A_WORKER * workers)
        task_weight = max(_LEAST_TASK_WEIGHT, min(even, most_bytes / weight_bytes))
        return cls(
            has_model=has_model,
            uses_gpus=bool(gpus),
            encoder_threads=threads,
            # A little over a task's output, so that it is not split in two.
            block_bytes=round(1.25 * task_weight * weight_bytes),
            task_weight=task_weight,
            short_tasks=2 * workers if has_model and task_weight > _LEAST_TASK_WEIGHT else 0,
        )

    @property
    def reader_cpu(self) -> float:
        """Reading and decoding are the heaviest stage, unless encoders run on the CPUs."""
        return LIGHT_CPU if self.has_model and not self.uses_gpus else BUSY_CPU

    @property
    def encoder_cpu(self) -> float:
        return LIGHT_CPU if self.uses_gpus else round(self.encoder_threads * BUSY_CPU, 4)

    def encoders_on(self, node: Node) -> int:
        """How many it takes to keep the node busy."""
        return int(node.gpus if self.uses_gpus else node.cpus // self.encoder_threads)

    def room_on(self, node: Node) -> int:
        """How many more encoders Ray could place on the node now."""
        if self.uses_gpus:
            return int(node.free_gpus + 1 - ENCODER_GPU)
        return min(self.encoders_on(node), int(node.free_cpus / self.encoder_cpu))
