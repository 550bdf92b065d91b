"""The rows of an Arrow table as records, whether it comes from a Parquet file or a data set."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raykb import ids, vectors
from raykb.encoders.fingerprint import FINGERPRINT_KEY, Fingerprint
from raykb.errors import RaykbError
from raykb.records import Location, Record
from raykb.sources.arrow_columns import ArrowTable, Payload, holds_numbers, image_bytes, is_text
from raykb.sources.columns import PATH_NAMES, Columns, matches
from raykb.sources.listing import Archive, SourceOptions
from raykb.sources.tables import Rows

Row = dict[str, Any]  # Its values by column, without the image or the vector.
ClassNames = dict[str, list[str]]  # For a column of class numbers, the name of each number.


@dataclass(frozen=True)
class RowReader:
    """What a worker must know to read some rows of a table of images or vectors."""

    location: Location  # Of the table as a whole.
    columns: Columns
    class_names: ClassNames
    payload: Payload
    dimension: int | None = None  # None for a table of images.
    fingerprint: Fingerprint | None = None  # Of the vectors' encoder, if the table names it.
    is_export: bool = False  # An exported bank has each sample's meta in one column.
    lists_files: bool = False  # Rows with a path in place of bytes have been listed as files.

    @classmethod
    def of(
        cls,
        table: ArrowTable,
        payload: Payload,
        location: Location,
        options: SourceOptions,
        *,
        lists_files: bool,
    ) -> "RowReader":
        header, class_names = table.header(payload), class_names_of(table.schema)
        if not location.is_vector:
            columns = Columns.find(table.name, header, options, needs_path=False)
            return cls(location, columns, class_names, payload, lists_files=lists_files)
        has_path = bool(options.path_column or matches(header, PATH_NAMES, chosen=None))
        described = (table.schema.metadata or {}).get(FINGERPRINT_KEY)
        return cls(
            location,
            Columns.find(table.name, header, options, needs_path=has_path),
            class_names,
            payload,
            dimension=_usual_length(table, payload.column),
            fingerprint=Fingerprint.from_json(described) if described else None,
            is_export=described is not None and "meta" in header,
        )

    def archive(self, pieces: dict[int, int]) -> Archive:
        """The table as a listing gives it. `pieces` has the number of rows in each piece."""
        return Archive(
            self.location,
            pieces,
            dimension=self.dimension,
            fingerprint=self.fingerprint,
            lacks_files=self.payload.lacks_files,
        )

    def records(self, batch: pa.RecordBatch, first: int) -> Iterator[tuple[Record, Row]]:
        """Each record with its row. `first` is the number of the batch's first row in the table."""
        rows = _rows(batch, self.class_names, without=self.payload.column)
        cells = batch[self.payload.column]
        if self.dimension is None:
            return self._images(cells, rows, first)
        return self._vectors(_as_lists(cells), self.dimension, rows, first)

    def _images(self, cells: pa.Array, rows: list[Row], first: int) -> Iterator[tuple[Record, Row]]:
        for offset, row in enumerate(rows):
            image = cells[offset].as_py()
            if self.lists_files and path_without_bytes(image):
                continue
            if isinstance(image, dict) and image.get("path"):
                row["path"] = image["path"]
            yield Record(self._locate(row, first + offset), data=image_bytes(image)), row

    def _vectors(
        self, cells: pa.Array, dimension: int, rows: list[Row], first: int
    ) -> Iterator[tuple[Record, Row]]:
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        values = cells.filter(lengths == dimension).flatten().cast(pa.float32(), safe=False)
        matrix = np.zeros((len(cells), dimension), np.float32)
        matrix[lengths == dimension] = values.to_numpy(zero_copy_only=False).reshape(-1, dimension)
        is_usable = vectors.has_direction(matrix)
        for offset, row in enumerate(rows):
            record = Record(self._locate(row, first + offset))
            if lengths[offset] != dimension:
                record.error = f"its vector has length {lengths[offset]}, not {dimension}"
            elif not is_usable[offset]:
                record.error = f"its vector {vectors.NO_DIRECTION}"
            else:
                path = self._path_in_id(record.location, row)
                record.vector = matrix[offset]
                record.id = ids.of(path.encode(), record.vector.tobytes())
            yield record, row

    def _path_in_id(self, location: Location, row: Row) -> str:
        if not self.columns.path:
            return ""
        # A file's row number stands in for an empty path. A data set's rows have no lasting order.
        return location.uri if row[self.columns.path] or not location.is_from_dataset else ""

    def _locate(self, row: Row, number: int) -> Location:
        table = self.location
        uri = str(row.get(self.columns.path or "") or f"{table.uri}#{number}")
        meta = row["meta"] if self.is_export else self.columns.meta_of(row)
        label = self.columns.label_of(row, f"row {number}")
        return Location(table.source, uri, table.stamp, label, meta, table.kind, table.archive)


def rows_with_paths(
    batch: pa.RecordBatch, first: int, class_names: ClassNames, image_column: str
) -> Rows:
    """The rows that name a file: all, or with a column of images those that have no bytes."""
    for offset, row in enumerate(_rows(batch, class_names)):
        if image_column:
            row[image_column] = path_without_bytes(batch[image_column][offset].as_py())
        if not image_column or row[image_column]:
            yield f"row {first + offset}", row


def path_without_bytes(image: Any) -> str | None:
    """The path of a Hugging Face image whose bytes are not in the table."""
    return image.get("path") if isinstance(image, dict) and image["bytes"] is None else None


def class_names_of(schema: pa.Schema) -> ClassNames:
    """What Hugging Face's description of a table says."""
    description = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        column: feature["names"]
        for column, feature in description.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if column in schema.names and pa.types.is_integer(schema.field(column).type)
    }


def _rows(batch: pa.RecordBatch, class_names: ClassNames, without: str = "") -> list[Row]:
    texts = [field.name for field in batch.schema if field.name != without and is_text(field)]
    rows: list[Row] = batch.select(texts).to_pylist() or [{} for _ in range(len(batch))]
    for column, names in class_names.items():
        for row in rows:
            number = row[column]  # Hugging Face writes −1 for an image without a label.
            row[column] = names[number] if number in range(len(names)) else None
    return rows


def _as_lists(column: pa.Array) -> pa.Array:
    """A column of tensors as the lists that they are stored in."""
    return getattr(column, "storage", column)


def _usual_length(table: ArrowTable, column: str) -> int:
    """The most common length among the first vectors of a column."""
    field = table.schema.field(column)
    if not holds_numbers(field):
        raise RaykbError(f"{table.name}: {column} must hold lists of numbers, not {field.type}.")
    first_vectors = _as_lists(next(table.batches(256, [column]))[0])
    return int(np.bincount(pc.list_value_length(first_vectors).fill_null(0)).argmax())
