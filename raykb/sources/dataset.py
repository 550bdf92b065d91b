"""A table in blocks, such as a Ray data set, read by the rules of a Parquet file.

Its rows may come in another order each time, and nothing tells one data set from the next. So a
row is known by what it holds, never by its number, and no row takes the place of another.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from raykb import ids, sources
from raykb.errors import RaykbError
from raykb.records import DATASET_SOURCE, ROW, VECTOR, Location, Record
from raykb.sources import arrow_columns, manifest, tensors
from raykb.sources.arrow_columns import ArrowTable, Kind, Payload, holds_numbers, is_binary
from raykb.sources.arrow_rows import Row, RowReader, class_names_of, rows_with_paths
from raykb.sources.columns import PATH_NAMES, matches, name_text
from raykb.sources.listing import Archive, SourceOptions, checked_record
from raykb.sources.manifest import Manifest
from raykb.sources.tables import Rows

_IMAGES_A_PIECE, _VECTORS_A_PIECE = 32, 2048
_STAMP = "rows"  # It never changes, because any change to a row gives it another place.
# What Ray calls the column of a data set that was made from bare arrays or items.
_DEFAULT_NAMES = ("data", "item")


class BlockSummary(NamedTuple):
    rows: int
    schema: pa.Schema
    with_paths: set[str]  # The columns in which a Hugging Face image has a path and no bytes.

    @classmethod
    def of(cls, block: pa.Table) -> "BlockSummary":
        types = {name: tensors.plain_type(name, block[name]) for name in block.column_names}
        with_paths = {name for name in block.column_names if _has_bare_paths(block[name])}
        return cls(len(block), pa.schema(types, block.schema.metadata), with_paths)


class DatasetBlock(NamedTuple):
    get: Callable[[], pa.Table]  # Brings its rows to this process.
    rows: int
    with_paths: set[str]


@dataclass(frozen=True)
class _Blocks:
    """The blocks as one table, although each may lack a column or have another type for it."""

    blocks: Sequence[DatasetBlock]
    schema: pa.Schema
    given_names: dict[str, str]  # For a column that the schema has renamed, its name in a block.

    def batches(self, size: int, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for block in self.blocks:
            yield from self.batches_of(block, size, columns)

    def batches_of(
        self, block: DatasetBlock, size: int, columns: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        rows = block.get()
        for start in range(0, len(rows), size):
            yield self.conform(rows.slice(start, size), columns)[0]

    def conform(
        self, rows: pa.Table, columns: Sequence[str]
    ) -> tuple[pa.RecordBatch, dict[int, str]]:
        """Those columns of some rows, and by row number why some pixels are no image."""
        arrays, errors = {}, dict[int, str]()
        for name in columns:
            given = self.given_names.get(name, name)
            if given not in rows.column_names or rows[given].null_count == len(rows):
                arrays[name] = pa.nulls(len(rows), self.schema.field(name).type)
            else:
                arrays[name], more_errors = tensors.plain_column(given, rows[given])
                errors |= more_errors
        return pa.record_batch(arrays), errors


@dataclass(frozen=True)
class DatasetTable:
    """A data set whose columns have been found. Any worker can list it, or read pieces of it."""

    blocks: _Blocks
    table: ArrowTable
    payload: Payload
    options: SourceOptions
    reader: RowReader | None  # None if all its rows name files.

    @classmethod
    def find_columns(
        cls,
        getters: Sequence[Callable[[], pa.Table]],
        summaries: Sequence[BlockSummary],
        options: SourceOptions,
        *,
        folder: str,
        metadata: dict[bytes, bytes],
    ) -> "DatasetTable":
        """Takes a getter and a summary for each block. Relative paths start from `folder`.

        `metadata` describes the table as a Parquet file's does, in case its blocks do not.
        """
        listed = [
            DatasetBlock(get, summary.rows, summary.with_paths)
            for get, summary in zip(getters, summaries, strict=True)
            if summary.rows
        ]
        if not listed:
            raise RaykbError("The data set has no rows.")
        schema, given_names = _common_schema([each.schema for each in summaries])
        blocks = _Blocks(
            listed, schema.with_metadata(metadata | (schema.metadata or {})), given_names
        )
        rows = sum(block.rows for block in listed)
        table = ArrowTable(DATASET_SOURCE, folder, blocks.schema, rows, blocks.batches)
        payload = arrow_columns.payload(table, options)
        lists_files = any(payload.column in block.with_paths for block in listed)
        is_used = functools.partial(payload.uses, options=options, lists_files=lists_files)
        sources.refuse_unused_options(options, is_used, DATASET_SOURCE)
        if payload.kind is Kind.PATHS:
            return cls(blocks, table, payload, options, reader=None)
        kind = VECTOR if payload.kind is Kind.VECTORS else ROW
        whole = Location(DATASET_SOURCE, DATASET_SOURCE, stamp=_STAMP, kind=kind)
        reader = RowReader.of(table, payload, whole, options, lists_files=lists_files)
        return cls(blocks, table, payload, options, reader)

    def listing(self) -> Iterator[Record | Archive]:
        """A record for each row that names a file, and one archive for the other rows."""
        if not self.reader or self.reader.lists_files:
            paths = Manifest(
                DATASET_SOURCE,
                self.table.header(self.payload),
                self._path_rows,
                path_column=self.payload.column or None,
                folder=self.table.folder,
            )
            yield from manifest.listing(paths, DATASET_SOURCE, self.options)
        if self.reader:
            sizes = (
                min(self._piece_rows, block.rows - start)
                for block in self.blocks.blocks
                for start in range(0, block.rows, self._piece_rows)
            )
            yield self.reader.archive(dict(enumerate(sizes)))

    def read(self, pieces: Sequence[int]) -> Iterator[Record]:
        """The records in some pieces of the archive that `listing` gave."""
        wanted, first_piece, first_row = set(pieces), 0, 0
        for block in self.blocks.blocks:
            starts = range(0, block.rows, self._piece_rows)
            own = sorted(wanted.intersection(range(first_piece, first_piece + len(starts))))
            if own:
                rows = block.get()
                for start in (starts[piece - first_piece] for piece in own):
                    yield from self._records(rows.slice(start, self._piece_rows), first_row + start)
            first_piece += len(starts)
            first_row += block.rows

    @property
    def _piece_rows(self) -> int:
        return _VECTORS_A_PIECE if self.payload.kind is Kind.VECTORS else _IMAGES_A_PIECE

    @property
    def _columns(self) -> list[str]:
        header = self.table.header(self.payload)
        return [*header, self.payload.column] if self.payload.column else header

    def _records(self, rows: pa.Table, first: int) -> Iterator[Record]:
        assert self.reader
        batch, pixel_errors = self.blocks.conform(rows, self._columns)
        # Hugging Face's own name for an image arrives as the row's "path".
        path_columns = [*matches(self.table.header(self.payload), PATH_NAMES, chosen=None), "path"]
        for offset, (record, row) in enumerate(self.reader.records(batch, first)):
            if offset in pixel_errors:
                record = Record(record.location, error=pixel_errors[offset])
            elif record.data is not None:
                record = checked_record(record.location, len(record.data), record.data)
            path = _path_of(row, self.reader.columns.path, path_columns)
            record.location = _lasting_location(record, path)
            yield record

    def _path_rows(self) -> Rows:
        image_column, class_names = self.payload.column, class_names_of(self.table.schema)
        firsts = itertools.accumulate((block.rows for block in self.blocks.blocks), initial=0)
        for block, first in zip(self.blocks.blocks, firsts, strict=False):
            if image_column and image_column not in block.with_paths:
                continue
            for batch in self.blocks.batches_of(block, 8192, self._columns):
                yield from rows_with_paths(batch, first, class_names, image_column)
                first += len(batch)


def _path_of(row: Row, chosen: str | None, usual: Sequence[str]) -> str:
    if chosen:
        return str(row[chosen] or "")
    return next(filter(None, (name_text(row.get(name)) for name in usual)), "")


def _lasting_location(record: Record, path: str) -> Location:
    """A location that depends only on what the row holds."""
    location = record.location
    id_ = record.id or ids.of(record.data or b"")
    # The archive is part of the place, so rows that differ at all never displace each other.
    row_hash = ids.of(id_.encode(), location.label.encode(), location.meta.encode())
    name = row_hash if record.error else id_
    return location._replace(uri=path or f"{DATASET_SOURCE}#{name}", archive=row_hash[:16])


def _has_bare_paths(column: pa.ChunkedArray) -> bool:
    if not pa.types.is_struct(column.type) or not {"bytes", "path"} <= set(column.type.names):
        return False
    has_bytes, has_path = (pc.struct_field(column, part).is_valid() for part in ("bytes", "path"))
    return bool(pc.any(pc.and_not(has_path, has_bytes)).as_py())


def _common_schema(schemas: Sequence[pa.Schema]) -> tuple[pa.Schema, dict[str, str]]:
    """Every column that any block has, and the given name of each that had to be renamed."""
    fields: dict[str, pa.Field] = {}
    for field in itertools.chain.from_iterable(schemas):
        if field.name not in fields or pa.types.is_null(fields[field.name].type):
            fields[field.name] = field
    given_names: dict[str, str] = {}
    has_payload = any(is_binary(each) or each.name.lower() == "vector" for each in fields.values())
    for name in _DEFAULT_NAMES:
        if name not in fields or has_payload or given_names:
            continue
        if holds_numbers(fields[name]) or len(fields) == 1:
            new_name = "vector" if holds_numbers(fields[name]) else "path"
            fields[new_name] = fields.pop(name).with_name(new_name)
            given_names[new_name] = name
    metadata = next((schema.metadata for schema in schemas if schema.metadata), None)
    return pa.schema(fields.values(), metadata), given_names
