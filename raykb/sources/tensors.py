"""Columns of arrays and PIL images, in the forms that a Parquet file would have them in."""

import enum
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from raykb.errors import UnusableError
from raykb.sources import memory


class _Holds(enum.Enum):
    VECTORS = enum.auto()
    PIXELS = enum.auto()
    ANYTHING_ELSE = enum.auto()


def plain_type(name: str, column: pa.ChunkedArray) -> pa.DataType:
    """The type that `plain_column` gives. It is the null type for a column with no value."""
    if column.null_count == len(column):
        return pa.null()
    holds = _what_it_holds(name, column)
    if holds is _Holds.ANYTHING_ELSE:
        return column.type
    return pa.large_binary() if holds is _Holds.PIXELS else _as_lists(column[:1]).type


def plain_column(name: str, column: pa.ChunkedArray) -> tuple[pa.Array, dict[int, str]]:
    """Turns arrays of one axis into lists, and pixels into the bytes of image files.

    It also returns, by row number, why some pixels are no image. Those rows get no bytes.
    """
    holds = _what_it_holds(name, column)
    if holds is _Holds.ANYTHING_ELSE:
        return column.combine_chunks(), {}
    if holds is _Holds.VECTORS:
        return _as_lists(column), {}
    files: list[bytes | None] = [None] * len(column)
    errors = {}
    for number, cell in enumerate(column):
        try:
            files[number] = memory.as_file(_value(cell)) if cell.is_valid else None
        except UnusableError as error:
            errors[number] = str(error)
    return pa.array(files, pa.large_binary()), errors


def _what_it_holds(name: str, column: pa.ChunkedArray) -> _Holds:
    """Tensors and Python objects are Arrow's extension types, of which Ray has several."""
    if not isinstance(column.type, pa.BaseExtensionType):
        return _Holds.ANYTHING_ELSE
    first = next((_value(cell) for cell in column if cell.is_valid), None)
    if isinstance(first, np.ndarray):
        return _Holds.VECTORS if first.ndim == 1 or name.lower() == "vector" else _Holds.PIXELS
    return _Holds.PIXELS if isinstance(first, Image.Image) else _Holds.ANYTHING_ELSE


def _value(cell: pa.Scalar) -> Any:
    return cell.to_numpy() if isinstance(cell, pa.FixedShapeTensorScalar) else cell.as_py()


def _as_lists(column: pa.ChunkedArray) -> pa.Array:
    stored = pa.concat_arrays([chunk.storage for chunk in column.chunks])
    if pa.types.is_struct(stored.type):  # Tensors that differ in shape have it beside their data.
        return stored.flatten()[stored.type.get_field_index("data")]
    if pa.types.is_nested(stored.type):
        return stored
    values = column.to_pylist()  # Pickled objects.
    return pa.array([None if each is None else np.ravel(each) for each in values])
