"""What all kinds of source have in common."""

import re
from dataclasses import dataclass

from raykb import ids, limits
from raykb.encoders import Fingerprint
from raykb.errors import RaykbError, UnusableError
from raykb.io import storage
from raykb.records import OR, Location, Record, clean_label, storable

MISSING = "the file is missing"  # How the reason for rejecting such a file starts.


@dataclass(frozen=True)
class SourceOptions:
    """How to find a source's images and labels. Most fields are the user's options."""

    labelled: bool = True  # False for queries, which need no label.
    label: str | None = None
    label_depth: int | None = None
    path_column: str | None = None
    label_column: str | None = None
    # An error that says "Did you mean" starts its advice with this, and puts a source after it.
    suggested_command: str = ""
    # A test image may have several right labels: as a list, or joined by the separator.
    allows_several_labels: bool = False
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
        """The label to use for an image that its source gave this one."""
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
    """A tar shard, Parquet file or data set with many samples, which all carry its stamp."""

    location: Location  # Of the archive as a whole.
    # The pieces that can be read alone, each with its number of samples: a Parquet file's row
    # groups, some rows of a data set, or a whole tar shard, whose number is a guess.
    pieces: dict[int, int]
    # Only for a file of vectors:
    dimension: int | None = None
    fingerprint: Fingerprint | None = None
    lacks_files: bool = False  # It also lists image files, but they were not found.
    # Only for a tar shard: the stamp that release 0.1.0 gave it. See `reads_as_before`.
    earlier_stamp: str = ""

    @property
    def address(self) -> str:
        return self.location.uri


def archive_location(
    kind: str, file: storage.Entry, source: str, options: SourceOptions, **choices: object
) -> Location:
    """The location of a tar or Parquet file as a whole.

    Its stamp changes with the file, and with any option or choice that changes what is read.
    Banks store stamps, so a choice that was not made is left out and changes none of them.
    """
    made = [item for item in (choices | {"label_depth": options.label_depth}).items() if item[1]]
    given = options.label, options.label_column, options.path_column, *made
    name, state = _short_hash(file.address), _short_hash((file.stamp, source, given))
    return Location(source, file.address, f"{name}-{state}", kind=kind, archive=name)


def _short_hash(value: object) -> str:
    return ids.of(repr(value).encode())[:16]


def file_record(source: str, file: storage.Entry, label: str, meta: str = "{}") -> Record:
    record = checked_record(Location(source, file.address, file.stamp, label, meta), file.size)
    if file.is_dangling:
        record.error = "it is a link to something that is not there"
    return record


def checked_record(location: Location, size: int, data: bytes | None = None) -> Record:
    """A record for an image of that size, with an error if its name or size won't do."""
    uri = storable(location.uri)
    if uri != location.uri:
        source = storable(location.source)
        printable = location._replace(source=source, uri=uri, label="", meta="{}")
        return Record(printable, error="its name is not valid UTF-8; rename it")
    try:
        limits.check_file_size(size)
    except UnusableError as error:
        return Record(location, error=str(error))
    return Record(location, data=data)
