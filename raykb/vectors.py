"""Checks and conversions for vectors, which come from encoders, files and clients alike."""

from typing import Any

import numpy as np
import pyarrow as pa

from raykb.errors import RaykbError

NO_DIRECTION = "holds NaN or infinity, or only zeros"


def has_direction(vectors: np.ndarray) -> np.ndarray:
    return np.isfinite(vectors).all(axis=-1) & vectors.any(axis=-1)


def unit(vectors: np.ndarray) -> np.ndarray:
    exact = vectors.astype(np.float64)
    return exact / np.sqrt((exact * exact).sum(axis=-1, keepdims=True))


def for_storage(vectors: np.ndarray) -> np.ndarray:
    """Unit length in float16. Vectors that are so already keep their bits."""
    stored = np.empty(vectors.shape, np.float16)
    for start in range(0, len(vectors), 1024):  # In slices that stay in the processor's cache.
        exact = vectors[start : start + 1024].astype(np.float64)
        lengths = np.linalg.norm(exact, axis=-1, keepdims=True)
        stored[start : start + 1024] = exact / np.where(abs(lengths - 1) < 1e-3, 1, lengths)
    return stored


def as_queries(values: Any, dimension: int) -> np.ndarray:
    """A caller's vectors as float32 [queries, dimension]."""
    try:
        with np.errstate(over="ignore"):
            queries = np.atleast_2d(np.asarray(values, dtype=np.float32))
    except (TypeError, ValueError):
        raise RaykbError(f"Each vector must be a list of {dimension} numbers.") from None
    if queries.ndim != 2:
        raise RaykbError(
            f"Vectors must have the shape [queries, {dimension}], not {queries.shape}."
        )
    if queries.shape[1] != dimension:
        raise RaykbError(
            f"A vector has length {queries.shape[1]}, but the bank's have length {dimension}. "
            "Make queries with the bank's encoder."
        )
    if len(bad := np.flatnonzero(~has_direction(queries))):
        raise RaykbError(f"Vector {bad[0]} {NO_DIRECTION}.")
    return queries


def to_arrow(vectors: np.ndarray) -> pa.FixedSizeListArray:
    return pa.FixedSizeListArray.from_arrays(pa.array(vectors.reshape(-1)), vectors.shape[1])


def from_arrow(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    return column.flatten().to_numpy().reshape(-1, column.type.list_size)
