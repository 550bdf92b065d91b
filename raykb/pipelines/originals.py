"""Finding the bytes of stored samples again: in the bank, in their files, or inside archives."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from raykb import ids, limits, sources
from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError, StorageError
from raykb.io import storage
from raykb.records import Location, Piece, Record
from raykb.sources.pieces import FILES_A_PIECE, Reader, packed_piece

IN_BANK = Location("", "the bank's copy")
MISSING, CHANGED = "missing", "changed"

_Wanted = list[tuple[str, Any]]  # Ids, each with its location or its row.


def pieces(bank: Snapshot, wanted: Iterable[tuple[str, int, Location]]) -> tuple[list[Piece], int]:
    """Pieces that give a record for each id, with its very bytes or an error; and how many."""
    found: list[Piece] = []
    groups: dict[str, _Wanted] = defaultdict(list)
    readers: dict[str, Reader] = {
        "bank": functools.partial(_from_bank, bank.address, bank.version),
        "files": _from_files,
    }

    def close(group: str) -> None:
        reader = readers.get(group) or functools.partial(_from_archive, group)
        found.append(packed_piece(reader, groups.pop(group)))

    count = 0
    for id_, row, location in wanted:
        count += 1
        group = (
            "bank" if location == IN_BANK else "files" if location.is_file else file_of(location)
        )
        groups[group].append((id_, row if location == IN_BANK else location.uri))
        if group in readers and len(groups[group]) == FILES_A_PIECE:
            close(group)
    for group in list(groups):
        close(group)
    return found, count


def file_of(location: Location) -> str:
    if location.is_file:
        return location.uri
    return re.split(r"(?i)(?<=\.tar)#|(?<=\.gz)#|(?<=\.tgz)#|(?<=\.parquet)#", location.uri)[0]


def _from_bank(address: str, version: int, wanted: _Wanted) -> Iterator[Record]:
    table = Snapshot.open(address).at(version).take((row for _, row in wanted), ["id", "original"])
    return (Record(IN_BANK, row["id"], row["original"]) for row in table.to_pylist())


def _from_files(wanted: _Wanted) -> Iterator[Record]:
    def read(id_: str, uri: str) -> Record:
        location = Location("", uri)
        if not (file := storage.find(uri)) or file.is_folder:
            return Record(location, id_, error=MISSING)
        if file.size > limits.FILE_BYTES or ids.of(data := storage.read(uri)) != id_:
            return Record(location, id_, error=CHANGED)
        return Record(location, id_, data)

    with ThreadPoolExecutor(8) as pool:
        yield from pool.map(read, *zip(*wanted, strict=True))


def _from_archive(address: str, wanted: _Wanted) -> Iterator[Record]:
    left, file = dict(wanted), storage.find(address)
    try:
        for data in sources.every_image(file) if file else ():
            if uri := left.pop(id_ := ids.of(data), None):
                yield Record(Location("", uri), id_, data)
    except StorageError:
        raise
    except RaykbError:
        pass  # The archive is damaged, so the rest has changed.
    for id_, uri in left.items():
        yield Record(Location("", uri), id_, error=CHANGED if file else MISSING)
