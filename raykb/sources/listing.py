"""What all kinds of source have in common."""

import dataclasses
from dataclasses import dataclass

from raykb import ids, limits, storage
from raykb.encoders import Fingerprint
from raykb.errors import RaykbError, UnusableError
from raykb.records import OR, Location, Piece, Record, clean_label

MISSING = "the file is missing"


@dataclass(frozen=True)
class Reading:
    """How to take labels from a source."""

    labelled: bool = True
    label: str | None = None
    label_depth: int | None = None
    path_column: str | None = None
    label_column: str | None = None
    command: str = dataclasses.field(default="", repr=False)  # To suggest, with a source after it.
    # For queries, which may have several right labels: as a list, or joined by the separator.
    several: bool = dataclasses.field(default=False, repr=False)
    label_separator: str | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        limits.check_positive(label_depth=self.label_depth)
        if self.label is not None and not clean_label(self.label):
            raise RaykbError("--label is empty. Give the name of a class.")

    @property
    def reads_labels(self) -> bool:
        return self.labelled and self.label is None

    def label_from(self, given: str) -> str:
        if not self.labelled:
            return ""
        label = self.label or given
        if self.label_separator:
            label = label.replace(self.label_separator, OR)
        return OR.join(filter(None, map(clean_label, label.split(OR))))


@dataclass(frozen=True)
class Archive:
    """One file that holds many samples. All their locations carry its stamp."""

    address: str
    stamp: str
    pieces: list[Piece]
    count: int  # A guess for a tar shard.
    # Only for a file of vectors:
    dimension: int | None = None
    fingerprint: Fingerprint | None = None


def archive_stamp(kind: str, file: storage.Entry, source: str, reading: Reading) -> str:
    """Changes with the file, and with any option that changes what is read from it."""
    return kind + ids.of(repr((file, source, reading)).encode())[:20]


def file_record(source: str, file: storage.Entry, label: str, meta: str = "{}") -> Record:
    record = Record(Location(source, file.address, file.stamp, label, meta))
    try:
        limits.check_file_size(file.size)
        file.address.encode()
    except UnusableError as error:
        record.error = str(error)
    except UnicodeEncodeError:
        uri = file.address.encode(errors="replace").decode()
        return Record(Location(source, uri), error="its name is not valid UTF-8; rename it")
    return record
