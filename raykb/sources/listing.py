"""What all kinds of source have in common."""

import re
from dataclasses import dataclass

from raykb import ids, limits
from raykb.encoders import Fingerprint
from raykb.errors import RaykbError, UnusableError
from raykb.io import storage
from raykb.records import OR, Location, Record, clean_label

MISSING = "the file is missing"  # How such a rejection starts. Advice may follow.


@dataclass(frozen=True)
class SourceOptions:
    """How to take labels from a source."""

    labelled: bool = True
    label: str | None = None
    label_depth: int | None = None
    path_column: str | None = None
    label_column: str | None = None
    command: str = ""  # To suggest, with a source after it.
    # For queries, which may have several right labels: as a list, or joined by the separator.
    several: bool = False
    label_separator: str | None = None
    # The resolved address of the folder that holds the files which a manifest names.
    images: str | None = None
    vectors_only: bool = False  # For a bank without an encoder, which has no use for images.

    def __post_init__(self) -> None:
        limits.check_positive(label_depth=self.label_depth)
        if self.label is not None and not clean_label(self.label):
            raise RaykbError("--label is empty. Give the name of a class.")
        if self.label is not None and (self.label_column is not None or self.label_depth):
            other = "--label-depth" if self.label_depth else "--label-column"
            raise RaykbError(f"--label gives every image one label, so drop it or {other}.")
        limits.refuse_empty(label_separator=self.label_separator)

    @property
    def reads_labels(self) -> bool:
        return self.labelled and self.label is None

    def label_from(self, given: str) -> str:
        if not self.labelled:
            return ""
        label = self.label or given
        if self.label_separator:
            label = label.replace(self.label_separator, OR)
        labels = label.split(OR)
        if self.label_depth:
            levels = (re.findall("/*[^/]+", each)[: self.label_depth] for each in labels)
            labels = ["".join(each) for each in levels]
        return OR.join(filter(None, map(clean_label, labels)))


@dataclass(frozen=True)
class Archive:
    """One file that holds many samples. All their locations carry its stamp."""

    location: Location  # Of the file as a whole.
    # The pieces that can be read alone, each with its number of samples: a Parquet file's row
    # groups, or a whole tar shard with a guess.
    pieces: dict[int, int]
    # Only for a file of vectors:
    dimension: int | None = None
    fingerprint: Fingerprint | None = None
    lacks_files: bool = False  # It lists images, which would have been read had they been found.
    # Only for a tar shard: its stamp in release 0.1.0, which holds if it `reads_as_before`.
    earlier_stamp: str = ""

    @property
    def address(self) -> str:
        return self.location.uri


def archive_location(
    kind: str, file: storage.Entry, source: str, options: SourceOptions, **choices: object
) -> Location:
    """The location of a tar or Parquet file as a whole.

    Its stamp changes with the file, and with any option or choice that changes what is read.
    Banks store it. So a choice counts only when it is made, and leaves other stamps as they were.
    """
    made = [item for item in (choices | {"label_depth": options.label_depth}).items() if item[1]]
    given = options.label, options.label_column, options.path_column, *made
    name, state = (
        ids.of(repr(part).encode())[:16] for part in (file.address, (file.stamp, source, given))
    )
    return Location(source, file.address, f"{name}-{state}", kind=kind, archive=name)


def file_record(source: str, file: storage.Entry, label: str, meta: str = "{}") -> Record:
    record = checked_record(Location(source, file.address, file.stamp, label, meta), file.size)
    if file.is_dangling:
        record.error = "it is a link to something that is not there"
    return record


def checked_record(location: Location, size: int, data: bytes | None = None) -> Record:
    uri = location.uri.encode(errors="replace").decode()
    if uri != location.uri:
        source = location.source.encode(errors="replace").decode()
        printable = location._replace(source=source, uri=uri, label="", meta="{}")
        return Record(printable, error="its name is not valid UTF-8; rename it")
    try:
        limits.check_file_size(size)
    except UnusableError as error:
        return Record(location, error=str(error))
    return Record(location, data=data)
