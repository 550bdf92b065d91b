"""What flows through a pipeline: one record for each image or vector of a source."""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raykb import limits
from raykb.errors import RaykbError

# How a stamp starts when the location is inside a larger file, an archive.
MEMBER, VECTOR = "member:", "vector:"
UPLOAD = "upload:"  # The whole stamp of an upload, and how its uri starts.
# Once the bank has a whole archive, one of its stamps ends in this and their number.
LAST = "$"
# How a stamp ends when its place has since held other bytes.
STALE = "!"
# Joins the labels of a query for which several are right.
OR = "\0"


class Location(NamedTuple):
    """Where a sample's bytes were seen, and what the source said of them."""

    source: str
    uri: str
    stamp: str = ""
    label: str = ""
    meta: str = "{}"  # A JSON object of text values.

    @property
    def place(self) -> str:
        """Equal for locations that name the same file."""
        # A vector's path means something only within its own file, which the stamp starts with.
        return f"{self.stamp.partition('-')[0]}\0{self.uri}" if self.is_vector else self.uri

    @property
    def stem(self) -> str:
        """The uri without its suffix."""
        return os.path.splitext(self.uri)[0]

    @property
    def plain_stamp(self) -> str:
        return self.stamp.partition(LAST)[0]

    @property
    def is_row_number(self) -> bool:
        """Such a uri passes to another image whenever an earlier row is dropped."""
        return not self.is_file and bool(re.search(r"(?i)\.parquet#\d+$", self.uri))

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.label.split(OR))))

    @property
    def is_vector(self) -> bool:
        return self.stamp.startswith(VECTOR)

    @property
    def is_file(self) -> bool:
        return not self.stamp.startswith((MEMBER, VECTOR, UPLOAD))

    @property
    def is_upload(self) -> bool:
        return self.stamp == UPLOAD


@dataclass(slots=True)
class Record:
    """Each stage fills in some fields and empties those it has used up."""

    location: Location
    id: str = ""
    data: bytes | None = None
    pixels: np.ndarray | None = None
    thumbnail: bytes | None = None
    vector: np.ndarray | None = None
    error: str = ""
    piece_size: int = 0  # On the last record of a piece of an archive.


# A part of a source that one worker can read. It must pickle.
Piece = Callable[[], Iterator[Record]]


def is_under(address: str, source: str) -> bool:
    """True for the source itself, and for what is in that folder or archive."""
    return address == source or address.startswith((f"{source}/", f"{source}#"))


def clean_label(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


def checked_label(typed: str) -> str:
    """A label that a person typed."""
    label = clean_label(typed)
    if not 0 < len(label) <= limits.LABEL_LENGTH:
        raise RaykbError(f"A label must have from 1 to {limits.LABEL_LENGTH:,} characters.")
    if re.search("[\0\ud800-\udfff]", label):
        raise RaykbError(f"The label {label!r} is not text.")
    return label


def meta_text(values: Mapping[str, str]) -> str:
    return json.dumps(values, ensure_ascii=False, sort_keys=True) if values else "{}"
