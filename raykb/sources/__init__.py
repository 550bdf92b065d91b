"""Folders, manifests, tar shards and Parquet files as records."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator

from raykb import images, storage
from raykb.errors import RaykbError
from raykb.records import Record
from raykb.sources import folder, manifest, parquet, webdataset
from raykb.sources.listing import Archive, Reading

__all__ = ["Archive", "Reading", "is_manifest", "listing", "locate"]

_ARCHIVES = (*webdataset.SUFFIXES, ".parquet")


def locate(given: Iterable[str | os.PathLike[str]]) -> list[storage.Entry]:
    """Checks that every source exists, before any work starts."""
    entries = []
    for address in map(storage.resolve, given):
        if not (entry := storage.find(address)):
            raise RaykbError(f"There is no file or folder {address}.")
        entries.append(entry)
    return entries


def listing(
    source: storage.Entry, reading: Reading, passed_over: Counter[str] | None = None
) -> Iterator[Record | Archive]:
    """What a source holds, without reading an image: unread files, and archives of many.

    Once all is listed, `passed_over` has counted the files of a folder that were not read, by
    their suffix in lower case: ".dcm", or "" for none. Hidden files and a system's own don't count.
    """
    if source.is_folder:
        yield from _folder(source, reading, Counter() if passed_over is None else passed_over)
    elif source.name.lower().endswith(_ARCHIVES):
        yield from _archive(source, source.address, reading)
    elif storage.suffix(source.address) in manifest.SUFFIXES:
        yield from manifest.listing(source, reading)
    elif storage.suffix(source.address) in images.SUFFIXES or not reading.labelled:
        yield folder.single_file(source, reading)
    else:
        raise RaykbError(
            f"{source.address} is not a source. Name a folder, an image, a manifest "
            f"({', '.join(manifest.SUFFIXES)}), a .parquet file or a .tar shard."
        )


def is_manifest(source: storage.Entry) -> bool:
    suffix = "" if source.is_folder else storage.suffix(source.address)
    return suffix in manifest.SUFFIXES or (suffix == ".parquet" and parquet.is_manifest(source))


def _folder(
    source: storage.Entry, reading: Reading, passed_over: Counter[str]
) -> Iterator[Record | Archive]:
    empty, others = True, Counter[str]()
    for record in folder.listing(source.address, reading, others):
        empty = False
        yield record
    if empty:
        entries = storage.children(source.address)
        shards = [each for each in entries if each.name.lower().endswith(_ARCHIVES)]
        if reading.labelled:
            folder.refuse_split_shards(source.address, shards)
        for shard in shards:
            others[storage.suffix(shard.address)] -= 1
            yield from _archive(shard, source.address, reading)
    passed_over.update(+others)


def _archive(file: storage.Entry, source: str, reading: Reading) -> Iterator[Record | Archive]:
    if storage.suffix(file.address) == ".parquet":
        yield from parquet.listing(file, source, reading)
    else:
        yield webdataset.archive(file, source, reading)
