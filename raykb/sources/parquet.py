"""Parquet files of vectors, of embedded images as Hugging Face writes them, or of paths."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from raykb.errors import RaykbError
from raykb.io import storage
from raykb.records import MEMBER, VECTOR, Location, Record
from raykb.sources import arrow_columns, manifest
from raykb.sources.arrow_columns import ArrowTable, Kind, Payload, image_bytes, is_binary
from raykb.sources.arrow_rows import RowReader, class_names_of, path_without_bytes, rows_with_paths
from raykb.sources.listing import Archive, SourceOptions, archive_location
from raykb.sources.manifest import Manifest
from raykb.sources.tables import Rows


@dataclass(frozen=True)
class _File:
    """What is known of a file before its rows are read."""

    entry: storage.Entry
    table: ArrowTable
    metadata: pq.FileMetaData
    payload: Payload

    @classmethod
    def of(cls, entry: storage.Entry, options: SourceOptions) -> "_File":
        def batches(size: int, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
            with _open(entry.address) as parquet:
                yield from parquet.iter_batches(size, columns=columns)

        with _open(entry.address) as parquet:
            schema, metadata = parquet.schema_arrow, parquet.metadata
        folder = os.path.dirname(entry.address)
        table = ArrowTable(entry.address, folder, schema, metadata.num_rows, batches)
        return cls(entry, table, metadata, arrow_columns.payload(table, options))

    def manifest(self) -> Manifest:
        """The rows that name a file."""
        header, column = self.table.header(self.payload), self.payload.column or None
        return Manifest(self.entry.address, header, self._path_rows, path_column=column)

    def reader(self, source: str, options: SourceOptions) -> RowReader:
        """For the rows that hold an image or a vector."""
        is_first_column = self.payload == arrow_columns.by_position(self.table.schema)
        location = archive_location(
            VECTOR if self.payload.kind is Kind.VECTORS else MEMBER,
            self.entry,
            source,
            options,
            payload=None if is_first_column else self.payload.column,
        )
        lists_files = bool(self.groups_with_paths())
        return RowReader.of(self.table, self.payload, location, options, lists_files=lists_files)

    def groups_with_paths(self) -> dict[int, bool]:
        """The row groups where an image may have a path in place of its bytes; True if all do."""
        leaves = [self.metadata.schema.column(n).path for n in range(self.metadata.num_columns)]
        data, path = (f"{self.payload.column}.{part}" for part in ("bytes", "path"))
        if path not in leaves:
            return {}
        groups = {}
        for number in range(self.metadata.num_row_groups):
            group = self.metadata.row_group(number)
            statistics = group.column(leaves.index(data)).statistics
            if not statistics or not statistics.has_null_count:
                return self._groups_if_first_row_has_path()
            if statistics.null_count:
                groups[number] = statistics.null_count == group.num_rows
        return groups

    def _groups_if_first_row_has_path(self) -> dict[int, bool]:
        """For a file without statistics, which would otherwise be read whole just to be listed."""
        first_row = islice(self.table.batches(1, [self.payload.column]), 1)
        has_path = any(path_without_bytes(batch[0][0].as_py()) for batch in first_row)
        return dict.fromkeys(range(self.metadata.num_row_groups), False) if has_path else {}

    def _path_rows(self) -> Rows:
        image_column, header = self.payload.column, self.table.header(self.payload)
        class_names = class_names_of(self.table.schema)
        wanted = self.groups_with_paths() if image_column else range(self.metadata.num_row_groups)
        size, columns = (32, [*header, image_column]) if image_column else (8192, header)
        with _open(self.entry.address) as parquet:
            for group, first in _first_rows(self.metadata).items():
                if group not in wanted:
                    continue
                for batch in parquet.iter_batches(size, [group], columns):
                    yield from rows_with_paths(batch, first, class_names, image_column)
                    first += len(batch)


def may_list_paths(file: storage.Entry) -> bool:
    with _open(file.address) as parquet:
        return arrow_columns.by_position(parquet.schema_arrow).kind is not Kind.VECTORS


def as_manifest(entry: storage.Entry, options: SourceOptions) -> Manifest | None:
    """The file as a table of paths. None if it holds images or vectors."""
    file = _File.of(entry, options)
    has_only_paths = sum(file.groups_with_paths().values()) == file.metadata.num_row_groups
    return file.manifest() if file.payload.kind is Kind.PATHS or has_only_paths else None


def uses(entry: storage.Entry, option: str, options: SourceOptions) -> bool:
    """True if that option of `SourceOptions` bears on the file."""
    file = _File.of(entry, options)
    return file.payload.uses(option, options, lists_files=bool(file.groups_with_paths()))


def every_picture(address: str) -> Iterator[bytes]:
    with _open(address) as parquet:
        columns = [field.name for field in parquet.schema_arrow if is_binary(field)]
        for batch in parquet.iter_batches(32, columns=columns, use_threads=False):
            cells = (cell for column in batch.columns for cell in column.to_pylist())
            yield from filter(None, map(image_bytes, cells))


def listing(
    entry: storage.Entry, source: str, options: SourceOptions
) -> Iterator[Record | Archive]:
    """A record for each row that names a file, and one archive for the other rows."""
    file = _File.of(entry, options)
    if not file.metadata.num_rows:
        return
    with_paths = file.groups_with_paths()
    if file.payload.kind is Kind.PATHS or with_paths:
        yield from manifest.listing(file.manifest(), source, options)
    if file.payload.kind is Kind.PATHS:
        return
    reader = file.reader(source, options)
    groups = [group for group in _first_rows(file.metadata) if not with_paths.get(group)]
    if groups:
        yield reader.archive({group: file.metadata.row_group(group).num_rows for group in groups})


def read(
    archive: Location, groups: Sequence[int], options: SourceOptions
) -> Iterator[Iterator[Record]]:
    """The records of each of those row groups, of a file that `listing` gave as an archive."""
    file = _File.of(storage.Entry(archive.uri, is_folder=False), options)
    reader = replace(file.reader(archive.source, options), location=archive)
    first_rows = _first_rows(file.metadata)
    with _open(archive.uri) as parquet:
        for group in groups:
            yield _read_group(parquet, reader, group, first_rows[group])


def _read_group(
    parquet: pq.ParquetFile, reader: RowReader, group: int, first: int
) -> Iterator[Record]:
    size = 2048 if reader.dimension else 32
    with _explaining(reader.location.uri):
        for batch in parquet.iter_batches(size, [group], use_threads=False):
            for record, _ in reader.records(batch, first):
                yield record
            first += len(batch)


def _first_rows(metadata: pq.FileMetaData) -> dict[int, int]:
    """For each row group that has rows, the number of its first."""
    first_rows, first = {}, 0
    for group in range(metadata.num_row_groups):
        if count := metadata.row_group(group).num_rows:
            first_rows[group] = first
            first += count
    return first_rows


@contextlib.contextmanager
def _open(address: str) -> Iterator[pq.ParquetFile]:
    with _explaining(address), contextlib.closing(storage.Reader(address)) as file:
        # Without these two settings Arrow reads a whole row group, of any size, at once.
        yield pq.ParquetFile(file, buffer_size=2**22, pre_buffer=False)


@contextlib.contextmanager
def _explaining(address: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        raise RaykbError(f"{address} is not a whole Parquet file: {error}") from None
