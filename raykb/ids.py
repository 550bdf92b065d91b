"""A sample's id: the first 128 bits of a SHA-256, in hexadecimal."""

import binascii
import hashlib
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

PACKED = np.dtype("S16")


def of(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def is_one(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{32}", text))


def pack(ids: Iterable[str]) -> np.ndarray:
    """Ids in 16 bytes each, for indexes over a whole bank."""
    return np.frombuffer(bytes.fromhex("".join(ids)), PACKED)


def pack_column(column: pa.ChunkedArray) -> np.ndarray:
    """As `pack`, without making a string of each."""
    if not len(column):
        return np.empty(0, PACKED)
    joined = column.cast(pa.binary(32)).combine_chunks()
    digits = joined.buffers()[1][32 * joined.offset : 32 * (joined.offset + len(joined))]
    return np.frombuffer(binascii.unhexlify(digits), PACKED)


def starts(packed: np.ndarray) -> np.ndarray:
    """The first 64 bits of each packed id, as numbers."""
    return packed.view(">u8")[::2].astype(np.uint64)


def order_of(packed: np.ndarray) -> np.ndarray:
    """As `argsort`. Numbers sort far faster than bytes, and leave the second pass nothing to do."""
    rough = starts(packed).argsort()
    return rough[packed[rough].argsort(kind="stable")]


def unpack(packed: bytes) -> str:
    return packed.ljust(16, b"\0").hex()  # NumPy strips trailing zero bytes.


def among(id_: str, sorted_ids: np.ndarray) -> bool:
    position = sorted_ids.searchsorted(bytes.fromhex(id_))
    return bool(position < len(sorted_ids)) and unpack(sorted_ids[position]) == id_
