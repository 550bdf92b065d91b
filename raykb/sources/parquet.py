"""Parquet files of vectors, of embedded images as Hugging Face writes them, or of paths."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raykb import ids, vectors
from raykb.encoders.fingerprint import FINGERPRINT_KEY, Fingerprint
from raykb.errors import RaykbError
from raykb.io import storage
from raykb.records import MEMBER, VECTOR, Location, Record
from raykb.sources import manifest, parquet_columns
from raykb.sources.columns import PATH_NAMES, Columns, matches
from raykb.sources.listing import Archive, SourceOptions, archive_location
from raykb.sources.manifest import Manifest
from raykb.sources.parquet_columns import Kind, Payload, image_bytes, is_binary, is_text
from raykb.sources.tables import Rows

_Row = dict[str, Any]


@dataclass(frozen=True)
class _Table:
    """What a worker must know to read part of the file."""

    location: Location  # Of the file as a whole.
    columns: Columns
    class_names: dict[str, list[str]]
    payload: str = ""  # The column of images or vectors.
    dimension: int = 0
    exported: bool = False
    lists_files: bool = False  # Rows with a path in place of bytes have been listed as files.

    def locate(self, row: _Row, number: int) -> Location:
        uri = str(row.get(self.columns.path or "") or f"{self.location.uri}#{number}")
        meta = row["meta"] if self.exported else self.columns.meta_of(row)
        label = self.columns.label_of(row, f"row {number}")
        source, _, stamp, _, _, kind, archive, _, _ = self.location
        return Location(source, uri, stamp, label, meta, kind, archive)


@dataclass(frozen=True)
class _File:
    """What is known of a file before its rows are read."""

    entry: storage.Entry
    schema: pa.Schema
    metadata: pq.FileMetaData
    payload: Payload

    @classmethod
    def of(cls, entry: storage.Entry, options: SourceOptions) -> "_File":
        with _open(entry.address) as parquet:
            payload = parquet_columns.payload(entry.address, parquet, options)
            return cls(entry, parquet.schema_arrow, parquet.metadata, payload)

    @property
    def header(self) -> list[str]:
        return [f.name for f in self.schema if is_text(f) and f.name != self.payload.column]

    def manifest(self) -> Manifest:
        """The rows that name a file."""
        column = self.payload.column or None
        return Manifest(self.entry.address, self.header, self._path_rows, path_column=column)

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
        with _open(self.entry.address) as parquet:
            batches = parquet.iter_batches(1, columns=[self.payload.column])
            has_path = any(_path_only(batch[0][0].as_py()) for batch in islice(batches, 1))
        return dict.fromkeys(range(self.metadata.num_row_groups), False) if has_path else {}

    def _path_rows(self) -> Rows:
        column, class_names = self.payload.column, _class_names(self.schema)
        wanted = self.groups_with_paths() if column else range(self.metadata.num_row_groups)
        columns = [*self.header, column] if column else self.header
        with _open(self.entry.address) as parquet:
            for group, first in _groups(self.metadata):
                if group not in wanted:
                    continue
                for batch in parquet.iter_batches(32 if column else 8192, [group], columns):
                    for offset, row in enumerate(_rows(batch, class_names)):
                        if column:
                            row[column] = _path_only(batch[column][offset].as_py())
                        if not column or row[column]:
                            yield f"row {first + offset}", row
                    first += len(batch)


def may_list_paths(file: storage.Entry) -> bool:
    with _open(file.address) as parquet:
        return parquet_columns.by_position(parquet.schema_arrow).kind is not Kind.VECTORS


def as_manifest(entry: storage.Entry, options: SourceOptions) -> Manifest | None:
    """The file as a table of paths. None if it holds images or vectors."""
    file = _File.of(entry, options)
    paths_only = sum(file.groups_with_paths().values()) == file.metadata.num_row_groups
    return file.manifest() if file.payload.kind is Kind.PATHS or paths_only else None


def uses(entry: storage.Entry, option: str, options: SourceOptions) -> bool:
    """True if that option of `SourceOptions` bears on the file."""
    file = _File.of(entry, options)
    if option == "images":
        return file.payload.kind is Kind.PATHS or bool(file.groups_with_paths())
    if option == "path_column" and file.payload.kind is Kind.IMAGES:
        return bool(matches([file.payload.column], [], options.path_column))
    return True


def every_picture(address: str) -> Iterator[bytes]:
    with _open(address) as parquet:
        columns = [field.name for field in parquet.schema_arrow if is_binary(field)]
        for batch in parquet.iter_batches(32, columns=columns, use_threads=False):
            cells = (cell for column in batch.columns for cell in column.to_pylist())
            yield from filter(None, map(image_bytes, cells))


def listing(
    entry: storage.Entry, source: str, options: SourceOptions
) -> Iterator[Record | Archive]:
    file = _File.of(entry, options)
    if not file.metadata.num_rows:
        return
    if file.payload.kind is Kind.VECTORS:
        yield _vector_archive(file, source, options)
        return
    elsewhere = file.groups_with_paths()
    if file.payload.kind is Kind.PATHS or elsewhere:
        yield from manifest.listing(file.manifest(), source, options)
    if file.payload.kind is Kind.IMAGES:
        embedded = {n: rows for n, rows in _group_sizes(file).items() if not elsewhere.get(n)}
        location = _image_table(file, source, options).location
        if embedded:
            yield Archive(location, embedded)


def read(
    archive: Location, groups: Sequence[int], options: SourceOptions
) -> Iterator[Iterator[Record]]:
    """The records of each of those row groups, of a file that `listing` gave as an archive."""
    file = _File.of(storage.Entry(archive.uri, is_folder=False), options)
    describe, parse = (_vector_table, _vectors) if archive.is_vector else (_image_table, _images)
    table = replace(describe(file, archive.source, options), location=archive)
    first_rows = dict(_groups(file.metadata))
    with _open(archive.uri) as parquet:
        for group in groups:
            yield _read_group(parquet, parse, table, group, first_rows[group])


def _image_table(file: _File, source: str, options: SourceOptions) -> _Table:
    columns = Columns.find(file.entry.address, file.header, options, needs_path=False)
    lists_files = bool(file.groups_with_paths())
    return replace(_table(MEMBER, file, source, columns), lists_files=lists_files)


def _vector_table(file: _File, source: str, options: SourceOptions) -> _Table:
    address = file.entry.address
    has_path = bool(options.path_column or matches(file.header, PATH_NAMES, None))
    columns = Columns.find(address, file.header, options, needs_path=has_path)
    dimension = _dimension(address, file.schema.field(file.payload.column))
    exported = FINGERPRINT_KEY in (file.schema.metadata or {}) and "meta" in file.header
    return replace(_table(VECTOR, file, source, columns), dimension=dimension, exported=exported)


def _vector_archive(file: _File, source: str, options: SourceOptions) -> Archive:
    table = _vector_table(file, source, options)
    described = (file.schema.metadata or {}).get(FINGERPRINT_KEY)
    return Archive(
        table.location,
        _group_sizes(file),
        dimension=table.dimension,
        fingerprint=Fingerprint.from_json(described) if described else None,
        lacks_files=file.payload.lacks_files,
    )


def _table(kind: str, file: _File, source: str, columns: Columns) -> _Table:
    is_first = file.payload == parquet_columns.by_position(file.schema)
    location = archive_location(
        kind,
        file.entry,
        source,
        columns.options,
        payload=None if is_first else file.payload.column,
    )
    return _Table(location, columns, _class_names(file.schema), file.payload.column)


def _rows(
    batch: pa.RecordBatch, class_names: dict[str, list[str]], without: str = ""
) -> list[_Row]:
    texts = [field.name for field in batch.schema if field.name != without and is_text(field)]
    rows: list[_Row] = batch.select(texts).to_pylist() or [{} for _ in range(len(batch))]
    for column, names in class_names.items():
        for row in rows:
            number = row[column]  # Hugging Face writes −1 for an image without a label.
            row[column] = names[number] if number in range(len(names)) else None
    return rows


def _path_only(image: Any) -> str | None:
    """The path of a Hugging Face image whose bytes are not in the file."""
    return image.get("path") if isinstance(image, dict) and image["bytes"] is None else None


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


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    description = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        column: feature["names"]
        for column, feature in description.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if column in schema.names and pa.types.is_integer(schema.field(column).type)
    }


def _lists(column: pa.Array) -> pa.Array:
    """A column of tensors as the lists that they are stored in."""
    return getattr(column, "storage", column)


def _dimension(address: str, field: pa.Field) -> int:
    if not parquet_columns.holds_numbers(field):
        raise RaykbError(f"{address}: {field.name} must hold lists of numbers, not {field.type}.")
    with _open(address) as parquet:
        first = _lists(next(parquet.iter_batches(256, columns=[field.name]))[0])
    return int(np.bincount(pc.list_value_length(first).fill_null(0)).argmax())


_Parser = Callable[[_Table, pa.RecordBatch, int], Iterator[Record]]


def _groups(metadata: pq.FileMetaData) -> Iterator[tuple[int, int]]:
    """Each row group that has rows, with the number of its first."""
    first = 0
    for group in range(metadata.num_row_groups):
        if count := metadata.row_group(group).num_rows:
            yield group, first
            first += count


def _group_sizes(file: _File) -> dict[int, int]:
    return {group: file.metadata.row_group(group).num_rows for group, _ in _groups(file.metadata)}


def _read_group(
    parquet: pq.ParquetFile, parse: _Parser, table: _Table, group: int, first: int
) -> Iterator[Record]:
    size = 2048 if table.dimension else 32
    with _explaining(table.location.uri):
        for batch in parquet.iter_batches(size, [group], use_threads=False):
            yield from parse(table, batch, first)
            first += len(batch)


def _images(table: _Table, batch: pa.RecordBatch, first: int) -> Iterator[Record]:
    for offset, row in enumerate(_rows(batch, table.class_names, without=table.payload)):
        image = batch[table.payload][offset].as_py()
        if table.lists_files and _path_only(image):
            continue  # It was listed as a file.
        if isinstance(image, dict) and image.get("path"):
            row["path"] = image["path"]
        yield Record(table.locate(row, first + offset), data=image_bytes(image))


def _vectors(table: _Table, batch: pa.RecordBatch, first: int) -> Iterator[Record]:
    column, dimension = _lists(batch[table.payload]), table.dimension
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    values = column.filter(lengths == dimension).flatten().cast(pa.float32(), safe=False)
    matrix = np.zeros((len(batch), dimension), np.float32)
    matrix[lengths == dimension] = values.to_numpy(zero_copy_only=False).reshape(-1, dimension)
    usable = vectors.has_direction(matrix)
    for offset, row in enumerate(_rows(batch, table.class_names, without=table.payload)):
        location = table.locate(row, first + offset)
        if lengths[offset] != dimension:
            yield Record(
                location, error=f"its vector has length {lengths[offset]}, not {dimension}"
            )
        elif not usable[offset]:
            yield Record(location, error=f"its vector {vectors.NO_DIRECTION}")
        else:
            path = location.uri.encode() if table.columns.path else b""
            yield Record(location, ids.of(path, matrix[offset].tobytes()), vector=matrix[offset])
