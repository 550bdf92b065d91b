"""Steps as a Ray Data job: tasks read and decode, actors hold the model, and tasks do the rest."""

import math
import warnings
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import ray.data
from ray.util.annotations import RayDeprecationWarning

from raykb.execution import pools, ray_private, runtime
from raykb.execution.executor import WEIGHT, Batch, Ref, WorkList
from raykb.execution.nodes import working_nodes
from raykb.execution.pool_scaler import PoolScaler
from raykb.execution.pools import Pools
from raykb.execution.ray_refs import RayRef, explaining
from raykb.execution.ray_timings import TimingsActor
from raykb.execution.steps import ModelStep, Step, apply, split_at_model


@dataclass(frozen=True)
class _Plan:
    """What every task of one stage needs. It is put in the object store once."""

    steps: Sequence[Step]
    timings: TimingsActor
    tables: Sequence[Ref[pa.Table]] = ()  # Of the work lists, for the first stage.


def batches_of(
    work: Sequence[WorkList],
    steps: Sequence[Step],
    weight_bytes: int,
    timings: TimingsActor,
    *,
    ordered: bool,
) -> Generator[Batch, None, None]:
    """The last step's batches. Nothing runs until the first is asked for."""
    has_model = any(isinstance(step, ModelStep) for step in steps)
    nodes = working_nodes(wait_for_gpu_checks=has_model)
    sizes = Pools.plan(nodes, sum(each.weight for each in work), weight_bytes, has_model)
    tasks = _tasks_for(work, sizes)
    scaler = PoolScaler(sizes, nodes, len(tasks), steps, timings)
    # They are about options that go in a later Ray than the one raykb requires.
    with warnings.catch_warnings(action="ignore", category=RayDeprecationWarning):
        dataset = _dataset_of(work, tasks, steps, scaler)
    dataset.context.execution_options.preserve_order = ordered
    ray_private.scale_by(dataset, scaler)
    with explaining():
        for bundle in dataset.iter_internal_ref_bundles():
            for ref, metadata in zip(bundle.block_refs, bundle.metadata, strict=True):
                if metadata.num_rows:
                    yield Batch(RayRef(ref), metadata.num_rows)


def _tasks_for(work: Sequence[WorkList], sizes: Pools) -> list[dict[str, int]]:
    """A row for each task of the first stage."""
    tasks = [
        {"list": number, "share": share, "shares": shares}
        for number, each in enumerate(work)
        for shares in [min(each.rows, math.ceil(each.weight / sizes.task_weight))]
        for share in range(shares)
    ]
    # The last ones are cut in four, so that the workers finish together.
    whole = max(0, len(tasks) - sizes.short_tasks)
    quarters = [
        task | {"share": 4 * task["share"] + quarter, "shares": 4 * task["shares"]}
        for task in tasks[whole:]
        for quarter in range(4)
    ]
    return tasks[:whole] + quarters


def _dataset_of(
    work: Sequence[WorkList], tasks: list[dict[str, int]], steps: Sequence[Step], scaler: PoolScaler
) -> Any:
    sizes, timings = scaler.pools, scaler.timings
    # Unlike from_arrow, this runs no task that needs a whole CPU, which a server may not leave.
    dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks))
    context = dataset.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.raise_original_map_exception = True
    context.target_max_block_size = sizes.block_bytes
    context.execution_no_progress_timeout_s = -1  # A job that waits for a node says so instead.
    context.max_consecutive_actor_init_deaths = 3  # A node may die as its encoder starts.

    before, model, after = split_at_model(steps)
    first = _Plan(before, timings, tables=[each.table for each in work])
    dataset = _in_tasks(dataset, _first_stage, first, sizes.reader_cpu)
    if model:
        dataset = dataset.map_batches(
            _ModelStage,
            fn_constructor_args=(model, sizes.encoder_threads, timings),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(
                size=scaler.encoders(), max_tasks_in_flight_per_actor=2
            ),
            num_cpus=sizes.encoder_cpu,
            max_restarts=0 if runtime.is_private() else -1,  # A private Ray has no node to lose.
            max_task_retries=pools.RETRIES,
            # This also gives the GPU. With `num_gpus`, Ray Data would insist on a batch size.
            ray_remote_args_fn=scaler.place_encoder,
        )
    if after:
        dataset = _in_tasks(dataset, _later_stage, _Plan(after, timings), pools.LIGHT_CPU)
    return dataset


def _in_tasks(dataset: Any, stage: Any, plan: _Plan, cpu: float) -> Any:
    return dataset.map_batches(
        stage,
        fn_args=(ray.put(plan),),
        batch_size=None,
        batch_format="pyarrow",
        num_cpus=cpu,
        max_retries=pools.RETRIES,
    )


def _first_stage(tasks: pa.Table, shared_plan: Any) -> Iterator[pa.Table]:
    plan: _Plan = ray.get(shared_plan)
    shares = (
        share_of(plan.tables[task["list"]].get(), task["share"], task["shares"])
        for task in tasks.to_pylist()
    )
    with plan.timings.reporting() as timings:
        yield from apply(plan.steps, shares, timings)


def share_of(work_list: pa.Table, share: int, shares: int) -> pa.Table:
    """One of so many ranges of rows that weigh about the same."""
    weights = work_list[WEIGHT].to_numpy().astype(np.float64)
    ends = weights.cumsum()
    owners = ((ends - weights / 2) * (shares / ends[-1])).astype(int)
    start, stop = owners.searchsorted([share, share + 1])
    return work_list[start:stop]


class _ModelStage:
    def __init__(self, model: ModelStep, threads: int, timings: TimingsActor) -> None:
        model.start(threads)
        self._model, self._timings = model, timings

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        with self._timings.reporting() as timings:
            yield from apply([self._model], [batch], timings)


def _later_stage(batch: pa.Table, shared_plan: Any) -> Iterator[pa.Table]:
    plan: _Plan = ray.get(shared_plan)
    with plan.timings.reporting() as timings:
        yield from apply(plan.steps, [batch], timings)
