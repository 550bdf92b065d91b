"""Unread files as pieces of work, and knowing when all of an archive has come back."""

import functools
import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from raykb import limits
from raykb.io import storage
from raykb.records import Piece, Record
from raykb.sources.listing import Archive

FILES_A_PIECE = 32

Reader = Callable[[list[Any]], Iterator[Record]]


class Work:
    """Pieces in the order listed. A waiting file costs some 30 bytes."""

    def __init__(self) -> None:
        self.count = 0
        self._pieces: list[Piece] = []
        self._files: list[Record] = []

    def add_file(self, record: Record) -> None:
        self.count += 1
        self._files.append(record)
        if len(self._files) == FILES_A_PIECE:
            self._close_piece()

    def add_pieces(self, pieces: Iterable[Piece], count: int) -> None:
        self._close_piece()
        self._pieces += pieces
        self.count += count

    def pieces(self) -> list[Piece]:
        self._close_piece()
        return self._pieces

    def _close_piece(self) -> None:
        if self._files:
            self._pieces.append(packed_piece(_read_files, self._files))
            self._files = []


def packed_piece(reader: Reader, items: list[Any]) -> Piece:
    """A piece that keeps its items compressed while it waits."""
    return functools.partial(_read_packed, reader, zlib.compress(pickle.dumps(items), 1))


def _read_packed(reader: Reader, packed: bytes) -> Iterator[Record]:
    return reader(pickle.loads(zlib.decompress(packed)))


def _read_files(records: list[Record]) -> Iterator[Record]:
    def read(record: Record) -> Record:
        if not record.error and not record.id:
            record.data = storage.read(record.location.uri)
        return record

    if not storage.is_s3(records[0].location.uri):
        yield from map(read, records)
        return
    with ThreadPoolExecutor(8) as pool:  # An object store answers slowly, but many at once.
        yield from pool.map(read, records)


@dataclass
class _Arriving:
    pieces_left: int
    records_left: int = 0
    usable: int = 0
    rejected: int = 0
    held: Record | None = None


class Arrivals:
    """Marks the last record of each archive to arrive, so that the next `add` can skip the file."""

    def __init__(self) -> None:
        self._archives: dict[str, _Arriving] = {}

    def expect(self, archive: Archive) -> list[Piece]:
        self._archives[archive.stamp] = _Arriving(len(archive.pieces))
        return [functools.partial(_counted, piece) for piece in archive.pieces]

    def mark(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            archive = self._archives.get(record.location.stamp)
            if not archive:
                yield record
                continue
            archive.pieces_left -= bool(record.piece_size)
            archive.records_left += record.piece_size - 1
            if record.error:
                archive.rejected += 1
                yield record
            else:
                archive.usable += 1
                if archive.held:
                    yield archive.held
                archive.held = record
            if not archive.pieces_left and not archive.records_left and (last := archive.held):
                del self._archives[last.location.stamp]
                # One with enough rejections to fail a run must fail the next run too.
                if archive.rejected <= limits.REJECTED_SHARE * (archive.rejected + archive.usable):
                    last.location = last.location._replace(archive_size=archive.usable)
                yield last


def _counted(piece: Piece) -> Iterator[Record]:
    previous, size = None, 0
    for record in piece():
        if previous:
            yield previous
        previous, size = record, size + 1
    if previous:
        previous.piece_size = size
        yield previous
