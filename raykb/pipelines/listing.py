"""Work lists: what a job has to read, as the workers list it part by part."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from raykb import batches
from raykb.execution.executor import WEIGHT, Executor, LocalRef, Ref, WorkList
from raykb.execution.local import LocalExecutor
from raykb.io import storage
from raykb.pipelines.dataset_source import DatasetPart
from raykb.progress import Progress
from raykb.records import Record
from raykb.sources import Archive, SourceOptions
from raykb.sources.dataset import DatasetTable
from raykb.sources.parts import SourcePart, split

Notes = TypeVar("Notes")
Value = TypeVar("Value")

PIECE = "piece"  # In a row that stands for a piece of an archive, that piece's number.
VECTOR_WEIGHT = 1 / 64  # Of a row that needs no encoding, beside an image's 1.
_SCHEMA = pa.schema([*batches.SCHEMA, (PIECE, pa.int32()), (WEIGHT, pa.float32())])

# Each round of work starts its encoders anew, so a round waits for the rest of the listing
# until that has taken this long, and until there is enough to do.
_ROUND_WAIT_SECONDS = 10.0
_LEAST_ROUND_WEIGHT = 2000
_PARTS_A_WORKER = 8


@dataclass
class PartSummary(Generic[Notes]):
    """What the driver learns of one part's work list."""

    notes: Notes  # Whatever else its pipeline needs to know.
    rows: int = 0
    images: int = 0  # To encode. For a tar shard this is a guess.
    non_images: int = 0  # Vectors, and files that need not be read.
    vector_files: list[Archive] = field(default_factory=list)
    paths: dict[str, str] = field(default_factory=dict)  # For each source, one file to read.

    @property
    def weight(self) -> float:
        return self.images + self.non_images * VECTOR_WEIGHT


class WorkListBuilder(Generic[Notes]):
    def __init__(self, notes: Notes) -> None:
        self._summary = PartSummary(notes)
        self._tables = [_SCHEMA.empty_table()]

    def add_rows(self, rows: pa.Table) -> None:
        """Takes unread files, and rows that have their id, their content or an error already."""
        is_image = np.asarray(rows["id"], object) == ""
        is_image &= (np.asarray(rows["error"], object) == "") & ~batches.has(rows, "vector")
        self._append(rows, pa.nulls(len(rows), pa.int32()), np.where(is_image, 1, VECTOR_WEIGHT))
        self._summary.images += int(is_image.sum())
        self._summary.non_images += int((~is_image).sum())
        unread = rows.select(["source", "uri"]).filter(is_image & ~batches.has(rows, "data"))
        firsts = unread.group_by("source", use_threads=False).aggregate([("uri", "first")])
        for first in firsts.to_pylist():
            self._summary.paths.setdefault(first["source"], first["uri_first"])

    def add_archive(self, archive: Archive) -> None:
        counts = np.array(list(archive.pieces.values()))
        rows = batches.to_table([Record(archive.location)] * len(counts))
        has_images = archive.dimension is None
        weights = counts * (1 if has_images else VECTOR_WEIGHT)
        self._append(rows, pa.array(list(archive.pieces), pa.int32()), weights)
        if has_images:
            self._summary.images += int(counts.sum())
        else:
            self._summary.non_images += int(counts.sum())
            self._summary.vector_files.append(archive)
        if not archive.location.is_from_dataset:
            self._summary.paths.setdefault(archive.location.source, archive.address)

    def _append(self, rows: pa.Table, pieces: pa.Array, weights: np.ndarray) -> None:
        columns = [*rows.columns, pieces, weights.astype(np.float32)]
        self._tables.append(pa.table(columns, schema=_SCHEMA))
        self._summary.rows += len(rows)

    def finish(self) -> tuple[pa.Table, PartSummary[Notes]]:
        return pa.concat_tables(self._tables), self._summary


def in_tables(items: Iterable[Record | Archive]) -> Iterator[pa.Table | Archive]:
    """A listing in its order, with each run of records as tables."""
    waiting: list[Record] = []
    for item in items:
        if isinstance(item, Record):
            waiting.append(item)
        if waiting and (isinstance(item, Archive) or len(waiting) == 8192):
            yield batches.to_table(waiting)
            waiting = []
        if isinstance(item, Archive):
            yield item
    if waiting:
        yield batches.to_table(waiting)


class PendingPart(NamedTuple, Generic[Notes]):
    table: Ref[pa.Table]
    summary: Ref[PartSummary[Notes]]
    # True for a share of a folder. Any other part may stop the job, so work must wait for it.
    may_come_late: bool = False


@dataclass(frozen=True)
class Round(Generic[Notes]):
    """The parts that were listed by the time that work on them began."""

    tables: list[Ref[pa.Table]]
    summaries: list[PartSummary[Notes]]

    @property
    def images(self) -> int:
        return sum(each.images for each in self.summaries)

    @property
    def non_images(self) -> int:
        return sum(each.non_images for each in self.summaries)

    @property
    def paths(self) -> list[str]:
        by_source = {source: path for s in self.summaries for source, path in s.paths.items()}
        return list(by_source.values())

    @property
    def vector_files(self) -> list[Archive]:
        return [file for each in self.summaries for file in each.vector_files]

    def work(self, executor: Executor) -> list[WorkList]:
        return [
            WorkList(shared_with(executor, table), summary.rows, summary.weight)
            for table, summary in zip(self.tables, self.summaries, strict=True)
            if summary.rows
        ]


def start(
    executor: Executor,
    entries: Sequence[storage.Entry],
    options: SourceOptions,
    list_part: Callable[[SourcePart], tuple[pa.Table, PartSummary[Notes]]],
) -> list[PendingPart[Notes]]:
    """Has the workers list the sources, and returns without waiting for them."""
    most = 1 if isinstance(executor, LocalExecutor) else _PARTS_A_WORKER * executor.workers
    parts = executor.submit(functools.partial(split, entries, options, most)).get()
    return [
        PendingPart(table, summary, may_come_late=part.children is not None)
        for part, (table, summary) in zip(parts, executor.spread(list_part, parts), strict=True)
    ]


def start_on_dataset(
    executor: Executor,
    table: Ref[DatasetTable],
    list_part: Callable[[DatasetPart], tuple[pa.Table, PartSummary[Notes]]],
) -> list[PendingPart[Notes]]:
    """One worker lists all of it, so that a file which it names twice is noticed."""
    return [PendingPart(*refs) for refs in executor.spread(list_part, [DatasetPart(table)])]


def rounds(parts: Sequence[PendingPart[Notes]], progress: Progress) -> Iterator[Round[Notes]]:
    """The parts in their order, in as few rounds as lets work start while the listing goes on."""
    awaited = max((n for n, part in enumerate(parts) if not part.may_come_late), default=0)
    current, weight = Round[Notes]([], []), 0.0
    deadline = time.monotonic() + _ROUND_WAIT_SECONDS
    for number, part in enumerate(parts):
        could_start = number > awaited and weight >= _LEAST_ROUND_WEIGHT
        if could_start and not part.summary.is_ready(max(0, deadline - time.monotonic())):
            yield current
            current, weight = Round([], []), 0.0
            deadline = time.monotonic() + _ROUND_WAIT_SECONDS
        progress("Listing", number, len(parts))
        current.tables.append(part.table)
        current.summaries.append(part.summary.get())
        weight += current.summaries[-1].weight
    yield current


def shared_with(executor: Executor, ref: Ref[Value]) -> Ref[Value]:
    """The same value for that executor's workers. A job may move to Ray after its listing."""
    return executor.share(ref.value) if isinstance(ref, LocalRef) else ref
