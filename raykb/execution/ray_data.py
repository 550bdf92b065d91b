"""Steps as a Ray Data job: tasks read and decode, actors hold the model, and tasks do the rest."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import ray
import ray.data

from raykb.execution import pools
from raykb.execution.executor import WEIGHT, Ref, WorkList
from raykb.execution.pools import Pools
from raykb.execution.ray_timings import TimingsActor
from raykb.execution.steps import ModelStep, Step, apply, split_at_model


@dataclass(frozen=True)
class _Plan:
    """What every task of one stage needs. It is put in the object store once."""

    steps: Sequence[Step]
    timings: TimingsActor
    tables: Sequence[Ref[pa.Table]] = ()  # Of the work lists, for the first stage.


def dataset_of(
    work: Sequence[WorkList], steps: Sequence[Step], sizes: Pools, timings: TimingsActor
) -> Any:
    """The data set whose blocks are the last step's batches. Nothing runs until it is read."""
    tasks = [
        {"list": number, "share": share, "shares": shares}
        for number, each in enumerate(work)
        for shares in [min(each.rows, math.ceil(each.weight / sizes.task_weight))]
        for share in range(shares)
    ]
    # Unlike from_arrow, this runs no task that needs a whole CPU, which a server may not leave.
    dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks))
    context = dataset.context
    context.enable_progress_bars = context.print_on_execution_start = False
    context.raise_original_map_exception = True
    context.target_max_block_size = sizes.block_bytes

    before, model, after = split_at_model(steps)
    tables = [each.table for each in work]
    dataset = _in_tasks(dataset, _first_stage, _Plan(before, timings, tables), sizes)
    if model:
        dataset = dataset.map_batches(
            _ModelStage,
            fn_constructor_args=(model, sizes.encoder_threads, timings),
            batch_size=None,
            batch_format="pyarrow",
            **sizes.encoder_options(),
        )
    return _in_tasks(dataset, _later_stage, _Plan(after, timings), sizes) if after else dataset


def _in_tasks(dataset: Any, stage: Any, plan: _Plan, sizes: Pools) -> Any:
    return dataset.map_batches(
        stage,
        fn_args=(ray.put(plan),),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.TaskPoolStrategy(size=sizes.tasks),
        num_cpus=pools.TASK_CPU,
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
