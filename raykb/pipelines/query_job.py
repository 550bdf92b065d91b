"""A job that passes queries through some steps, and gives their results in order."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from raykb import batches
from raykb.encoders import Fingerprint
from raykb.execution.engines import Engines
from raykb.execution.executor import Batch, Executor
from raykb.execution.local import LocalExecutor
from raykb.execution.steps import Step
from raykb.pipelines.listing import Round
from raykb.pipelines.queries import Queries
from raykb.pipelines.steps import weight_bytes
from raykb.progress import Progress, silent
from raykb.records import Record


@dataclass(frozen=True)
class QueryJob:
    queries: Queries
    rounds: Iterator[Round[Any]]
    executor: Executor
    progress: Progress

    def run(
        self, steps_for: Callable[[bool], Sequence[Step]], fingerprint: Fingerprint, stage: str
    ) -> Iterator[Batch]:
        """The last step's batches. Progress is shown as `stage`.

        `steps_for` gives the steps that follow the reading, for queries with or without images.
        """
        done = total = 0
        for listed in self.rounds:
            total += listed.images + listed.non_images
            self.progress(stage, done, total)
            steps = [self.queries.read, *steps_for(listed.images > 0)]
            size = weight_bytes(fingerprint, listed.images > 0)
            for batch in self.executor.run(listed.work(self.executor), steps, size, ordered=True):
                done += batch.rows
                self.progress(stage, done, max(done, total))
                yield batch

    def for_other(self, queries: Queries) -> "QueryJob":
        """A job on the same workers."""
        rounds = queries.rounds(self.executor, self.progress)
        return QueryJob(queries, rounds, self.executor, self.progress)


@contextlib.contextmanager
def query_job(
    queries: Queries, engines: Engines, progress: Progress, bank: str | None = None
) -> Iterator[QueryJob]:
    """Starts to list the queries, and chooses where they run. Workers must see the `bank`."""
    with engines.start([bank, *queries.paths] if bank else queries.paths) as first_executor:
        rounds = queries.rounds(first_executor, progress)
        first = next(rounds)
        with engines.resized(
            first_executor, first.paths, first.images, votes=first.non_images
        ) as executor:
            yield QueryJob(queries, itertools.chain([first], rounds), executor, progress)


def read_here(queries: Queries) -> Iterator[Record]:
    """The queries with their bytes, read in this process."""
    for listed in queries.rounds(LocalExecutor(), silent):
        for work_list in listed.tables:
            for batch in queries.read(work_list.get()):
                yield from batches.to_records(batch)
