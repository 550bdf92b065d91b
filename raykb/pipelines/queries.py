"""What a job is asked about: sources, a data set, queries in memory, or the bank's own samples."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from PIL import Image

from raykb import batches, sources, vectors
from raykb.bank.snapshot import Snapshot, shown
from raykb.encoders import Fingerprint
from raykb.errors import RaykbError
from raykb.execution.datasets import is_dataset
from raykb.execution.engines import Engines
from raykb.execution.executor import WEIGHT, Executor, LocalRef, Ref
from raykb.execution.steps import Step
from raykb.io import storage
from raykb.pipelines import compatibility, listing
from raykb.pipelines.dataset_source import DatasetPart, DatasetSource
from raykb.pipelines.listing import (
    VECTOR_WEIGHT,
    Notes,
    PartSummary,
    PendingPart,
    Round,
    WorkListBuilder,
)
from raykb.pipelines.steps import Read, in_batches
from raykb.progress import Progress
from raykb.records import OR, Location, Record, parse_meta
from raykb.sources import Archive, SourceOptions, memory
from raykb.sources.dataset import DatasetTable
from raykb.sources.parts import SourcePart

Query = str | os.PathLike[str] | bytes | Image.Image
_IMAGE_KINDS = (str, os.PathLike, bytes, Image.Image)


def as_list(given: Any) -> list[Any]:
    """One path, id, image or data set may stand for a list of them."""
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return list(given) if is_many and not is_dataset(given) else [given]


class Queries(Protocol):
    @property
    def paths(self) -> list[str]:
        """The addresses that workers must be able to read."""

    @property
    def read(self) -> Step:
        """The step that turns this kind of work list into records."""

    def rounds(self, executor: Executor, progress: Progress) -> Iterator[Round[Any]]:
        """The work lists, in the order of the queries."""


def queries_of(
    given: Any, options: SourceOptions, encoder: Fingerprint, engines: Engines
) -> Queries:
    """Takes whatever a caller may give a bank as its queries."""
    if isinstance(given, np.ndarray):
        return GivenQueries.of(given, options, encoder)
    listed = as_list(given)
    if dataset := DatasetSource.among(listed, engines):
        return DatasetQueries(
            dataset, compatibility.source_options_for(options, encoder.name), encoder
        )
    return GivenQueries.of(listed, options, encoder)


@dataclass
class DatasetQueries:
    source: DatasetSource
    options: SourceOptions
    encoder: Fingerprint
    table: Ref[DatasetTable] | None = None  # Set when the rounds begin.

    @property
    def paths(self) -> list[str]:
        return []

    @property
    def read(self) -> Step:
        return Read(self.options, self.table)

    def rounds(self, executor: Executor, progress: Progress) -> Iterator[Round[Any]]:
        progress("Listing")
        self.table = self.source.open(executor, self.options)
        list_part = functools.partial(_list_dataset, self.options, self.encoder)
        return listing.rounds(listing.start_on_dataset(executor, self.table, list_part), progress)


@dataclass(frozen=True)
class GivenQueries:
    # Each item is a run of sources, or a table of queries that the caller holds in memory.
    runs: list[list[storage.Entry] | pa.Table]
    options: SourceOptions
    encoder: Fingerprint | None

    @classmethod
    def of(
        cls,
        given: Sequence[Query] | np.ndarray,
        options: SourceOptions,
        encoder: Fingerprint | None,
    ) -> "GivenQueries":
        """Vectors must be that encoder's, and without one only images will do."""
        if isinstance(given, np.ndarray) or not all(isinstance(e, _IMAGE_KINDS) for e in given):
            if not encoder:
                raise RaykbError("A patch model takes paths, image bytes and PIL images.")
            sources.check_options([], options)
            records = memory.vector_records(vectors.as_queries(given, encoder.dimension))
            return cls([batches.to_table(records)], options, encoder)
        options = compatibility.source_options_for(options, encoder.name if encoder else None)
        located = [
            memory.image_record(query, number)
            if isinstance(query, bytes | Image.Image)
            else sources.locate([query])[0]
            for number, query in enumerate(given)
        ]
        sources.check_options([e for e in located if isinstance(e, storage.Entry)], options)
        runs: list[Any] = [list(run) for _, run in itertools.groupby(located, key=type)]
        tables = [batches.to_table(run) if isinstance(run[0], Record) else run for run in runs]
        return cls(tables, options, encoder)

    @property
    def paths(self) -> list[str]:
        return [entry.address for run in self.runs if isinstance(run, list) for entry in run]

    @property
    def read(self) -> Step:
        return Read(self.options)

    def rounds(self, executor: Executor, progress: Progress) -> Iterator[Round[Any]]:
        list_part = functools.partial(_list_queries, self.options, self.encoder)
        parts: list[PendingPart[Counter[str]]] = []
        for run in self.runs:
            if isinstance(run, list):
                parts += listing.start(executor, run, self.options, list_part)
            else:
                work = WorkListBuilder(Counter[str]())
                work.add_rows(run)
                table, summary = work.finish()
                parts.append(PendingPart(LocalRef(table), LocalRef(summary)))
        found, parts_left = Counter[str](), len(parts)
        for listed in listing.rounds(parts, progress):
            for summary in listed.summaries:
                found.update(summary.notes)
            parts_left -= len(listed.summaries)
            if not parts_left and (empty := [path for path in self.paths if not found[path]]):
                raise RaykbError(f"Found no image in {empty[0]}.")
            yield listed


def _list_queries(
    options: SourceOptions, encoder: Fingerprint | None, part: SourcePart
) -> tuple[pa.Table, PartSummary[Counter[str]]]:
    """The summary's notes count the files and archives of each source."""
    found = Counter[str]()

    def listed() -> Iterator[Record | Archive]:
        for source in part.sources:
            items = SourcePart([source], part.children).listing(options)
            for item in _merged(items) if options.allows_several_labels else items:
                found[source.address] += 1
                yield item

    return _work_list(listed(), encoder, notes=found)


def _list_dataset(
    options: SourceOptions, encoder: Fingerprint, part: DatasetPart
) -> tuple[pa.Table, PartSummary[None]]:
    items = part.listing(options)
    return _work_list(
        _merged(items) if options.allows_several_labels else items, encoder, notes=None
    )


def _work_list(
    listed: Iterable[Record | Archive], encoder: Fingerprint | None, notes: Notes
) -> tuple[pa.Table, PartSummary[Notes]]:
    work = WorkListBuilder(notes)
    for item in listing.in_tables(listed):
        if not isinstance(item, Archive):
            work.add_rows(item)
            continue
        if item.dimension is not None:
            if not encoder:
                raise RaykbError(f"{item.address} has vectors. A patch model needs images.")
            compatibility.check_vectors(item, encoder)
        work.add_archive(item)
    return work.finish()


def _merged(listed: Iterator[Record | Archive]) -> Iterator[Record | Archive]:
    """An image that a manifest lists several times is one query, with all those labels right."""
    records: dict[str, Record] = {}
    for item in listed:
        if isinstance(item, Archive):
            yield item
            continue
        first = records.setdefault(item.location.uri, item)
        if first is not item:
            labels = first.location.label + OR + item.location.label
            first.location = first.location._replace(label=labels)
    yield from records.values()


@dataclass(frozen=True)
class OwnSamples:
    """The bank's own samples, each to be classified by the others."""

    bank: Snapshot
    thumbnails: bool

    @classmethod
    def of(cls, bank: Snapshot, group_by: str | None, thumbnails: bool) -> "OwnSamples":
        bank.require_samples(2)
        metas = (meta for table in bank.scan(["locations"]) for meta in shown(table)[1].unique())
        if group_by and not any(group_by in parse_meta(meta.as_py()) for meta in metas):
            raise RaykbError(f"No sample's meta has {group_by!r}. Name a column of its manifest.")
        return cls(bank, thumbnails)

    @property
    def paths(self) -> list[str]:
        return []

    @property
    def read(self) -> Step:
        return ReadSamples(self.bank, self.thumbnails)

    def rounds(self, executor: Executor, progress: Progress) -> Iterator[Round[Any]]:
        fragments = [fragment.metadata for fragment in self.bank.fragments]
        table = pa.table(
            {
                "fragment": [each.id for each in fragments],
                WEIGHT: [each.num_rows * VECTOR_WEIGHT for each in fragments],
            }
        )
        summary = PartSummary(None, rows=len(table), non_images=self.bank.count())
        yield Round([LocalRef(table)], [summary])


@dataclass(frozen=True)
class ReadSamples(Step):
    bank: Snapshot
    thumbnails: bool

    def __call__(self, work: pa.Table) -> Iterator[pa.Table]:
        fragments = work["fragment"].to_pylist()
        return in_batches(record for number in fragments for record in self._samples(number))

    def _samples(self, fragment: int) -> Iterator[Record]:
        bank = self.bank
        columns = ["id", "label", "locations", bank.vector.name] + ["thumbnail"] * self.thumbnails
        table = bank.read(bank.dataset.get_fragment(fragment), columns)
        texts = (column.to_pylist() for column in (table["id"], table["label"], *shown(table)))
        matrix = vectors.from_arrow(table[bank.vector.name])
        pictures = table["thumbnail"].to_pylist() if self.thumbnails else [None] * len(table)
        for id_, label, uri, meta, vector, picture in zip(*texts, matrix, pictures, strict=True):
            location = Location(bank.address, uri, label=label, meta=meta)
            yield Record(location, id_, thumbnail=picture, vector=vector)
