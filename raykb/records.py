"""What flows through a pipeline: one record for each image or vector of a source."""

import json
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raykb import limits
from raykb.errors import RaykbError

# The kinds of location: a file of its own, an image in a tar or Parquet file, a row in a table of
# vectors, an image that was sent to a server, and an image in a row of a data set.
FILE, MEMBER, VECTOR, UPLOAD, ROW = "file", "member", "vector", "upload", "row"
DATASET_SOURCE = "<data set>"  # The source of all that comes from any data set.
UPLOAD_SOURCE = "upload:"  # The source of every upload, and how its uri starts.
ROW_NUMBER = r"(?i)\.parquet#\d+$"  # Matches the uri of a Parquet row that has no path.
# Joins the labels of a query for which several are right.
OR = "\0"


class Location(NamedTuple):
    """Where a sample's bytes were seen, and what the source said of them."""

    source: str
    uri: str
    # Changes when the bytes may have: a file's size and time, or for all locations in an archive
    # one value that stands for its address, size, time and reading options.
    stamp: str = ""
    label: str = ""
    meta: str = "{}"  # A JSON object of text values.
    kind: str = FILE
    # The hash of the address of the tar or Parquet file that holds it, or of a data set's row.
    archive: str = ""
    # Once the bank has a whole archive, at least one of its locations has their number.
    archive_size: int = 0
    is_stale: bool = False  # Other bytes have been seen in this place since.

    @property
    def place(self) -> str:
        """Equal for locations that name the same file."""
        # The path in a row of vectors or of a data set means something only within its archive.
        return f"{self.archive}\0{self.uri}" if self.kind in (VECTOR, ROW) else self.uri

    @property
    def stem(self) -> str:
        """The uri without its suffix."""
        return os.path.splitext(self.uri)[0]

    @property
    def is_row_number(self) -> bool:
        """Such a uri passes to another image whenever an earlier row is dropped."""
        return not self.is_file and bool(re.search(ROW_NUMBER, self.uri))

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.label.split(OR))))

    @property
    def is_vector(self) -> bool:
        return self.kind == VECTOR

    @property
    def is_file(self) -> bool:
        return self.kind == FILE

    @property
    def is_upload(self) -> bool:
        return self.kind == UPLOAD

    @property
    def is_from_dataset(self) -> bool:
        return self.source == DATASET_SOURCE

    @property
    def is_dataset_row(self) -> bool:
        """True if a data set held the image or vector itself, and not the path of a file."""
        return self.is_from_dataset and not self.is_file


# A Location in an Arrow table.
LOCATION = pa.struct(
    [
        ("source", pa.string()),
        ("uri", pa.string()),
        ("stamp", pa.string()),
        ("label", pa.string()),
        ("meta", pa.string()),
        ("kind", pa.string()),
        ("archive", pa.string()),
        ("archive_size", pa.int64()),
        ("is_stale", pa.bool_()),
    ]
)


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


def storable(text: str) -> str:
    """The text with a question mark for each character that UTF-8 can't hold."""
    return text.encode(errors="replace").decode()


def meta_text(values: Mapping[str, str]) -> str:
    """Half of an emoji, as in a caption that was cut short, becomes a question mark."""
    if not values:
        return "{}"
    return storable(json.dumps(values, ensure_ascii=False, sort_keys=True))


def parse_meta(text: str) -> dict[str, str]:
    return {} if text == "{}" else dict(json.loads(text))
