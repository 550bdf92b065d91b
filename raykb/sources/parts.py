"""Dividing sources into parts that several workers can list at once."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from raykb import sources
from raykb.batches import batched
from raykb.io import storage
from raykb.records import Record
from raykb.sources import folder, nearby_tables
from raykb.sources.listing import Archive, SourceOptions

_MOST_LOOSE_FILES = 1000  # Beside a folder's subfolders. Parts pass through the driver.


class SourcePart(NamedTuple):
    """Some whole sources, or some of the subfolders of one."""

    sources: Sequence[storage.Entry]
    children: Sequence[storage.Entry] | None = None  # None stands for all.

    def listing(
        self, options: SourceOptions, passed_over: Counter[str] | None = None
    ) -> Iterator[Record | Archive]:
        for source in self.sources:
            yield from sources.listing(source, options, passed_over, self.children)


def split(entries: Sequence[storage.Entry], options: SourceOptions, most: int) -> list[SourcePart]:
    """About that many parts at most, which together list the sources in their order.

    Sources that may list the same file stay in one part, where the repeat can be noticed.
    """
    if most == 1 or _may_overlap(entries):
        return [SourcePart(entries)]
    if 2 * len(entries) > most:
        return [SourcePart(some) for some in batched(entries, math.ceil(len(entries) / most))]
    return [part for entry in entries for part in _split_one(entry, options, most // len(entries))]


def _may_overlap(entries: Sequence[storage.Entry]) -> bool:
    if len(entries) == 1:
        return False
    addresses = {entry.address for entry in entries}
    is_nested = any(
        address[:end] in addresses
        for address in addresses
        for end, character in enumerate(address)
        if character == "/"
    )
    return is_nested or any(map(sources.is_manifest, entries))


def _split_one(source: storage.Entry, options: SourceOptions, most: int) -> list[SourcePart]:
    """Only a plain folder of subfolders is split. A table or shard in it speaks for all of it."""
    children = storage.children(source.address) if source.is_folder else []
    files = [child for child in children if not child.is_folder]
    is_plain = not any(nearby_tables.may_be_table(f) or sources.is_archive(f) for f in files)
    if len(files) == len(children) or len(files) > _MOST_LOOSE_FILES or not is_plain:
        return [SourcePart([source])]
    folder.refuse_layouts(source.address, children, options)
    shares = batched(children, math.ceil(len(children) / most))
    return [SourcePart([source], share) for share in shares]
