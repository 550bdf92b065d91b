"""Texts as 64-bit numbers that are equal in every process, so that a large bank's fit in memory."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from raykb.records import ROW, VECTOR, Location

_SAID = ("source", "uri", "stamp", "label", "meta")


def of(text: str) -> np.uint64:
    return np.uint64(xxh3_64_intdigest(text.encode()))


def of_column(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    column = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    coded = column.dictionary_encode()
    distinct = coded.dictionary.cast(pa.large_binary()).to_pylist()
    hashed = np.fromiter(map(xxh3_64_intdigest, distinct), np.uint64, len(distinct))
    return np.asarray(hashed[coded.indices.to_numpy()])


def of_places(locations: pa.Table) -> np.ndarray:
    """The hash of each row's `Location.place`."""
    within_file = pc.binary_join_element_wise(locations["archive"], locations["uri"], "\0")
    is_in_table = pc.is_in(locations["kind"], pa.array([VECTOR, ROW]))
    return of_column(pc.if_else(is_in_table, within_file, locations["uri"]))


def of_listings(locations: pa.Table) -> np.ndarray:
    """The hash of all that each row's source said of it."""
    return of_column(pc.binary_join_element_wise(*(locations[name] for name in _SAID), "\0"))


def of_listing(location: Location) -> np.uint64:
    return of("\0".join(getattr(location, name) for name in _SAID))


def among(values: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """As `np.isin`, without sorting the second array again."""
    if not len(ascending):
        return np.zeros(np.shape(values), bool)
    positions = ascending.searchsorted(values).clip(max=len(ascending) - 1)
    return np.asarray(ascending[positions] == values)


def matches(values: np.ndarray, ascending: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of a position in the first array and one in the second that hold equal values."""
    starts = ascending.searchsorted(values)
    counts = ascending.searchsorted(values, "right") - starts
    firsts = np.repeat(np.arange(len(values)), counts)
    offsets = np.arange(len(firsts)) - np.repeat(counts.cumsum() - counts, counts)
    return firsts, starts[firsts] + offsets
