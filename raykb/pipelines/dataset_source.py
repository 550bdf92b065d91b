"""A caller's data set as a source: it is run once, and the workers find and read its columns."""

import functools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from raykb.errors import RaykbError
from raykb.execution import datasets
from raykb.execution.engines import Engines
from raykb.execution.executor import Executor, Ref
from raykb.records import Record
from raykb.sources import Archive, SourceOptions
from raykb.sources.dataset import BlockSummary, DatasetTable


class DatasetPart(NamedTuple):
    """Lists a data set, as a `SourcePart` lists files."""

    table: Ref[DatasetTable]

    def listing(
        self, options: SourceOptions, passed_over: Counter[str] | None = None
    ) -> Iterator[Record | Archive]:
        return self.table.get().listing()


class DatasetSource:
    """Keeps the blocks, so that a job which starts over does not run the data set again."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._metadata = dataset, datasets.metadata_of(dataset)
        self._blocks: list[tuple[Ref[pa.Table], BlockSummary]] | None = None

    @classmethod
    def among(cls, given: Sequence[Any], engines: Engines) -> "DatasetSource | None":
        """The data set among a job's sources or queries, which must then be the only one."""
        if not any(map(datasets.is_dataset, given)):
            return None
        if len(given) > 1:
            raise RaykbError(
                "A data set must be the only source of its call. "
                "Make one call for each, or join data sets with Dataset.union."
            )
        datasets.check_callers_ray(engines)
        return cls(given[0])

    def open(self, executor: Executor, options: SourceOptions) -> Ref[DatasetTable]:
        """Runs the data set if it has not run yet, and has a worker find its columns."""
        if self._blocks is None:
            with executor.timings.of("run the data set"):
                blocks = datasets.execute(self._dataset)
            self._blocks = _summarised(executor, blocks)
        getters = [table.get for table, _ in self._blocks]
        summaries = [summary for _, summary in self._blocks]
        find_columns = functools.partial(
            DatasetTable.find_columns,
            getters,
            summaries,
            options,
            folder=os.getcwd(),
            metadata=self._metadata,
        )
        return executor.submit(find_columns)


def _summarised(
    executor: Executor, blocks: Sequence[Ref[Any]]
) -> list[tuple[Ref[pa.Table], BlockSummary]]:
    """Each block as an Arrow table, with its summary. Only a pandas block is copied."""
    tables = []
    for block, (is_arrow, summary) in executor.map(_summarise, blocks, near=lambda each: [each]):
        if not is_arrow:
            block = executor.submit(functools.partial(_convert_block, block), near=[block])
        tables.append((block, summary))
    return tables


def _summarise(block: Ref[Any]) -> tuple[bool, BlockSummary]:
    rows = block.get()
    return isinstance(rows, pa.Table), BlockSummary.of(datasets.as_arrow(rows))


def _convert_block(block: Ref[Any]) -> pa.Table:
    return datasets.as_arrow(block.get())
