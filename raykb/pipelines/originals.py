"""Finding the bytes of stored samples again: in the bank, in their files, or inside archives."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raykb import ids, limits, sources
from raykb.bank.schema import Sample
from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError, StorageError
from raykb.execution.executor import WEIGHT
from raykb.execution.steps import Step
from raykb.ingest.moves import is_address
from raykb.io import storage
from raykb.pipelines.steps import in_batches
from raykb.records import FILE, MEMBER, ROW, Location, Record

IN_BANK = Location("", "the bank's copy")
MISSING, CHANGED = "missing", "changed"

_BANK, _FILES = "bank", "files"  # Any other holder is the address of an archive.
_GROUP_SIZE = 32  # For those two. An archive is read once, for all that is wanted of it.
_WANTED = pa.struct([("id", pa.string()), ("uri", pa.string()), ("row", pa.uint64())])
_SCHEMA = pa.schema({"holder": pa.string(), "wanted": pa.list_(_WANTED), WEIGHT: pa.float32()})
_Wanted = list[dict[str, Any]]


def places_of(sample: Sample) -> list[Location]:
    """Where a sample's bytes may be found, in the order in which to try."""
    places = [IN_BANK] if sample.has_original else []
    for location in sample.locations:
        if location.kind in (FILE, MEMBER):
            places.append(location)
        elif location.kind == ROW and is_address(location.uri):
            # A data set can't be run again, but its row may name the file that it was read from.
            places.append(location._replace(kind=FILE))
    return places


def work_list(wanted: Iterable[tuple[str, int, Location]]) -> pa.Table:
    """Takes each sample's id, its row in the bank, and the location to read it from."""
    tables, groups = [_SCHEMA.empty_table()], defaultdict[str, list[tuple[str, str, int]]](list)

    def close(holder: str) -> None:
        group = groups.pop(holder)
        tables.append(pa.table([[holder], [group], [len(group)]], schema=_SCHEMA))

    for id_, row, location in wanted:
        holder = _BANK if location == IN_BANK else _FILES if location.is_file else file_of(location)
        groups[holder].append((id_, location.uri, row))
        if holder in (_BANK, _FILES) and len(groups[holder]) == _GROUP_SIZE:
            close(holder)
    for holder in list(groups):
        close(holder)
    return pa.concat_tables(tables).combine_chunks()


def file_of(location: Location) -> str:
    if location.is_file:
        return location.uri
    return re.split(r"(?i)(?<=\.tar)#|(?<=\.gz)#|(?<=\.tgz)#|(?<=\.parquet)#", location.uri)[0]


@dataclass(frozen=True)
class ReadOriginals(Step):
    """Gives a record for each wanted id, with its very bytes or an error."""

    bank: Snapshot

    def __call__(self, work: pa.Table) -> Iterator[pa.Table]:
        groups = zip(work["holder"].to_pylist(), work["wanted"], strict=True)
        return in_batches(
            record for holder, wanted in groups for record in self._read(holder, wanted.as_py())
        )

    def _read(self, holder: str, wanted: _Wanted) -> Iterator[Record]:
        if holder == _BANK:
            table = self.bank.take((each["row"] for each in wanted), ["id", "original"])
            return (Record(IN_BANK, row["id"], row["original"]) for row in table.to_pylist())
        return _from_files(wanted) if holder == _FILES else _from_archive(holder, wanted)


def _from_files(wanted: _Wanted) -> Iterator[Record]:
    def read(each: dict[str, Any]) -> Record:
        id_, location = each["id"], Location("", each["uri"])
        file = storage.find(location.uri)
        if not file or file.is_folder:
            return Record(location, id_, error=MISSING)
        data = storage.read(location.uri) if file.size <= limits.FILE_BYTES else b""
        if ids.of(data) != id_:
            return Record(location, id_, error=CHANGED)
        return Record(location, id_, data)

    with ThreadPoolExecutor(8) as pool:
        yield from pool.map(read, wanted)


def _from_archive(address: str, wanted: _Wanted) -> Iterator[Record]:
    left, file = {each["id"]: each["uri"] for each in wanted}, storage.find(address)
    try:
        for data in sources.every_image(file) if file else ():
            id_ = ids.of(data)
            if id_ in left:
                yield Record(Location("", left.pop(id_)), id_, data)
    except StorageError:
        raise
    except RaykbError:
        pass  # The archive is damaged, so the rest has changed.
    for id_, uri in left.items():
        yield Record(Location("", uri), id_, error=CHANGED if file else MISSING)
