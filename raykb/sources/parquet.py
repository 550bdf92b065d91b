"""Parquet files of vectors, of embedded images as Hugging Face writes them, or of paths."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raykb import ids, storage, vectors
from raykb.encoders.fingerprint import FINGERPRINT_KEY, Fingerprint
from raykb.errors import RaykbError
from raykb.records import MEMBER, VECTOR, Location, Piece, Record
from raykb.sources import manifest
from raykb.sources.columns import PATH_NAMES, Columns, matches
from raykb.sources.listing import Archive, Reading, archive_stamp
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

    def rows(self, batch: pa.RecordBatch) -> list[_Row]:
        rows: list[_Row] = batch.select(
            [field.name for field in batch.schema if field.name != self.payload and _is_text(field)]
        ).to_pylist()
        for column, names in self.class_names.items():
            for row in rows:
                number = row[column]  # Hugging Face writes −1 for an image without a label.
                row[column] = names[number] if number in range(len(names)) else None
        return rows or [{} for _ in range(len(batch))]

    def locate(self, row: _Row, number: int) -> Location:
        source, file, stamp, _, _ = self.location
        uri = str(row.get(self.columns.path or "") or f"{file}#{number}")
        meta = row["meta"] if self.exported else self.columns.meta_of(row)
        return Location(source, uri, stamp, self.columns.label_of(row, f"row {number}"), meta)


def is_manifest(file: storage.Entry) -> bool:
    with _open(file.address) as parquet:
        return all(map(_is_text, parquet.schema_arrow))


def listing(file: storage.Entry, source: str, reading: Reading) -> Iterator[Record | Archive]:
    with _open(file.address) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
    if not metadata.num_rows:
        return
    header = [field.name for field in schema if _is_text(field)]
    vector_columns = [f.name for f in schema if f.name.lower() == "vector"]
    image_columns = [field.name for field in schema if _is_image(field.type)]
    class_names = _class_names(schema)

    if vector_columns:
        stamp = archive_stamp(VECTOR, file, source, reading)
        has_path = bool(reading.path_column or matches(header, PATH_NAMES, None))
        columns = Columns.find(file.address, header, reading, has_path)
        dimension = _dimension(file.address, schema.field(vector_columns[0]))
        described = (schema.metadata or {}).get(FINGERPRINT_KEY)
        fingerprint = Fingerprint.from_json(described) if described else None
        location = Location(source, file.address, stamp)
        exported = bool(described) and "meta" in header
        table = _Table(location, columns, class_names, vector_columns[0], dimension, exported)
        pieces = _pieces(_vectors, table, metadata)
        yield Archive(file.address, stamp, pieces, metadata.num_rows, dimension, fingerprint)
    elif image_columns:
        stamp = archive_stamp(MEMBER, file, source, reading)
        columns = Columns.find(file.address, header, reading, needs_path=False)
        table = _Table(
            Location(source, file.address, stamp), columns, class_names, image_columns[0]
        )
        yield Archive(file.address, stamp, _pieces(_images, table, metadata), metadata.num_rows)
    else:
        columns = Columns.find(file.address, header, reading)
        table = _Table(Location(source, file.address), columns, class_names)
        yield from manifest.records(source, columns, functools.partial(_paths, table))


@contextlib.contextmanager
def _open(address: str) -> Iterator[pq.ParquetFile]:
    try:
        with contextlib.closing(storage.Reader(address)) as file:
            # Without these two settings Arrow reads a whole row group, of any size, at once.
            yield pq.ParquetFile(file, buffer_size=2**22, pre_buffer=False)
    except (pa.ArrowInvalid, OSError) as error:
        raise RaykbError(f"{address} is not a whole Parquet file: {error}") from None


def _is_image(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _is_text(field: pa.Field) -> bool:
    return not _is_image(field.type) and field.name.lower() != "vector"


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    description = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        column: feature["names"]
        for column, feature in description.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if column in schema.names and pa.types.is_integer(schema.field(column).type)
    }


def _dimension(address: str, field: pa.Field) -> int:
    element = getattr(field.type, "value_type", pa.null())
    if not (pa.types.is_floating(element) or pa.types.is_integer(element)):
        raise RaykbError(f"{address}: {field.name} must hold lists of numbers, not {field.type}.")
    with _open(address) as parquet:
        first = next(parquet.iter_batches(256, columns=[field.name]))[0]
    return int(np.bincount(pc.list_value_length(first).fill_null(0)).argmax())


_Parser = Callable[[_Table, pa.RecordBatch, int], Iterator[Record]]


def _pieces(parse: _Parser, table: _Table, metadata: pq.FileMetaData) -> list[Piece]:
    pieces: list[Piece] = []
    first = 0
    for group in range(metadata.num_row_groups):
        if count := metadata.row_group(group).num_rows:
            pieces.append(functools.partial(_read_group, parse, table, group, first))
            first += count
    return pieces


def _read_group(parse: _Parser, table: _Table, group: int, first: int) -> Iterator[Record]:
    size = 2048 if table.dimension else 32
    with _open(table.location.uri) as parquet:
        for batch in parquet.iter_batches(size, [group], use_threads=False):
            yield from parse(table, batch, first)
            first += len(batch)


def _images(table: _Table, batch: pa.RecordBatch, first: int) -> Iterator[Record]:
    for offset, row in enumerate(table.rows(batch)):
        image = batch[table.payload][offset].as_py()
        if isinstance(image, dict):
            row |= {"path": image["path"]} if image.get("path") else {}
            image = image["bytes"]
        yield Record(table.locate(row, first + offset), data=image or b"")


def _vectors(table: _Table, batch: pa.RecordBatch, first: int) -> Iterator[Record]:
    column, dimension = batch[table.payload], table.dimension
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    values = column.filter(lengths == dimension).flatten().cast(pa.float32(), safe=False)
    matrix = np.zeros((len(batch), dimension), np.float32)
    matrix[lengths == dimension] = values.to_numpy(zero_copy_only=False).reshape(-1, dimension)
    usable = vectors.has_direction(matrix)
    for offset, row in enumerate(table.rows(batch)):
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


def _paths(table: _Table) -> Rows:
    with _open(table.location.uri) as parquet:
        rows = (row for batch in parquet.iter_batches() for row in table.rows(batch))
        yield from ((f"row {number}", row) for number, row in enumerate(rows))
