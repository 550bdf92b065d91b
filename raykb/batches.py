"""Records as Arrow tables, the form in which they pass from step to step."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa

from raykb.errors import RaykbError
from raykb.records import LOCATION, Location, Record

T = TypeVar("T")

SCHEMA = pa.schema(
    [
        *LOCATION,
        ("id", pa.string()),
        ("data", pa.large_binary()),
        ("pixels", pa.large_binary()),  # uint8 [height, width, 3]
        ("thumbnail", pa.large_binary()),
        ("vector", pa.large_list(pa.float32())),
        ("error", pa.string()),
        ("piece_size", pa.int64()),
    ]
)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def to_table(records: Sequence[Record]) -> pa.Table:
    if not records:
        return SCHEMA.empty_table()
    columns = [
        *zip(*(record.location for record in records), strict=True),
        [record.id for record in records],
        [record.data for record in records],
        [None if record.pixels is None else record.pixels.tobytes() for record in records],
        [record.thumbnail for record in records],
        _vector_column([record.vector for record in records]),
        [record.error for record in records],
        [record.piece_size for record in records],
    ]
    try:
        return pa.table(columns, schema=SCHEMA)
    except UnicodeEncodeError as error:
        raise RaykbError(
            f"The name or label {error.object!a} is not valid UTF-8. Rename it."
        ) from None


def to_records(table: pa.Table, pixel_shape: tuple[int, ...] = (-1,)) -> list[Record]:
    """Pixels and vectors are read-only views of the table."""
    pixels = (
        np.frombuffer(cell.as_buffer(), np.uint8).reshape(pixel_shape) if cell.is_valid else None
        for cell in table["pixels"]
    )
    rows = iter(vectors_of(table))
    return list(
        map(
            Record,
            locations_of(table),
            table["id"].to_pylist(),
            table["data"].to_pylist(),
            pixels if has_any(table, "pixels") else itertools.repeat(None),
            table["thumbnail"].to_pylist(),
            (next(rows) if is_there else None for is_there in has(table, "vector").tolist()),
            table["error"].to_pylist(),
            table["piece_size"].to_pylist(),
        )
    )


def locations_of(table: pa.Table) -> list[Location]:
    return list(map(Location, *(table[name].to_pylist() for name in LOCATION.names)))


def vectors_of(table: pa.Table) -> np.ndarray:
    """float32 [rows that have a vector, dimension]."""
    column = table["vector"].combine_chunks()
    count = len(column) - column.null_count
    values: np.ndarray = column.flatten().to_numpy()
    return values.reshape(count, -1 if count else 0)


def has(table: pa.Table, column: str) -> np.ndarray:
    """For each row, whether that column is filled in."""
    return np.asarray(table[column].is_valid(), bool)


def has_any(table: pa.Table, column: str) -> bool:
    return bool(table[column].null_count < len(table))


def with_column(table: pa.Table, name: str, values: object) -> pa.Table:
    """The table with other values in one of its columns."""
    number = table.schema.get_field_index(name)
    field = table.schema.field(number)
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    return table.set_column(number, field, values if is_arrow else pa.array(values, field.type))


def _vector_column(vectors: Sequence[np.ndarray | None]) -> pa.Array:
    present = [vector for vector in vectors if vector is not None]
    if not present:
        return pa.nulls(len(vectors), SCHEMA.field("vector").type)
    is_missing = np.array([vector is None for vector in vectors])
    offsets = np.concatenate([[0], np.cumsum(~is_missing)]) * len(present[0])
    values = np.concatenate(present, dtype=np.float32)
    return pa.LargeListArray.from_arrays(offsets, values, mask=pa.array(is_missing))
