"""What flows through a pipeline: one record for each image or vector of a source."""

import json
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# How a stamp starts when the location is inside a larger file, and how one of them ends
# once the bank has all of that file.
MEMBER, VECTOR, LAST = "member:", "vector:", "$"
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
        # A vector's path means something only within its own source.
        return f"{self.source}\0{self.uri}" if self.is_vector else self.uri

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.label.split(OR))))

    @property
    def is_vector(self) -> bool:
        return self.stamp.startswith(VECTOR)

    @property
    def is_file(self) -> bool:
        return not self.stamp.startswith((MEMBER, VECTOR))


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


def clean_label(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())


def meta_text(values: Mapping[str, str]) -> str:
    return json.dumps(values, ensure_ascii=False, sort_keys=True) if values else "{}"
