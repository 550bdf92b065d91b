"""A bounded random part of labelled sources, with about as many images of each class."""

import bisect
import random
import zlib
from collections.abc import Iterable, Iterator, Sequence

from raykb import batches, sources
from raykb.errors import RaykbError
from raykb.io import storage
from raykb.records import Record
from raykb.sources import Archive, SourceOptions
from raykb.sources.reading import read_archive, read_files

_LEAST_A_CLASS = 5  # With more classes than leaves room for this, some are left out.
_MOST_ARCHIVED = 50_000  # An archive has to be read to see its labels. So many images are.


def some_images(
    entries: Sequence[storage.Entry], options: SourceOptions, limit: int
) -> list[Record]:
    """At most `limit` records with their bytes. The same sources give the same ones."""
    generator = random.Random(0)
    usable = (each for each in _records(entries, options, generator) if not each.error)
    chosen = _evenly_by_class(usable, limit, generator)
    return [record for some in batches.batched(chosen, 32) for record in read_files(some)]


def _records(
    entries: Sequence[storage.Entry], options: SourceOptions, generator: random.Random
) -> Iterator[Record]:
    """All listed files, unread, and the images in some random pieces of the archives."""
    pieces: list[tuple[Archive, int]] = []
    for item in (item for entry in entries for item in sources.listing(entry, options)):
        if isinstance(item, Record):
            yield item
        elif item.dimension:
            raise RaykbError(f"{item.address} holds vectors. An encoder needs the images.")
        else:
            pieces += [(item, piece) for piece in item.pieces]
    generator.shuffle(pieces)
    read = 0
    while pieces and read < _MOST_ARCHIVED:
        archive, piece = pieces.pop()
        for record in read_archive(archive.location, [piece], options):
            read += 1
            yield record


def _evenly_by_class(
    records: Iterable[Record], limit: int, generator: random.Random
) -> list[Record]:
    """Gives each record and each class a random rank, and holds only the lowest at any time."""
    ranked: dict[str, list[tuple[float, Record]]] = {}
    last_class: tuple[int, str] | None = None  # No class from this rank on is kept.

    def rank_of(label: str) -> tuple[int, str]:
        return zlib.crc32(label.encode()), label

    for record in records:
        label = record.location.label
        if last_class and rank_of(label) >= last_class:
            continue
        is_new = label not in ranked
        members = ranked.setdefault(label, [])
        bisect.insort(members, (generator.random(), record), key=lambda pair: pair[0])
        if len(ranked) > limit // _LEAST_A_CLASS:
            last_class = max(map(rank_of, ranked))
            del ranked[last_class[1]]
        for each in ranked.values() if is_new else [members]:
            del each[limit // len(ranked) :]
    return [record for members in ranked.values() for _, record in members]
