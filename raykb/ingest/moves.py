"""Recognising that a source, or a folder in it, has been moved or renamed.

The evidence is in the bank: samples that have a location that is gone, and another that a source
lists now. So the run after a killed one comes to the same result.
"""

import functools
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raykb.bank.schema import Sample
from raykb.bank.writer import Writer
from raykb.errors import StorageError
from raykb.ingest.rules import ChunkResult
from raykb.ingest.seen import SeenLocations
from raykb.io import storage
from raykb.records import Location, is_under
from raykb.sources import manifest

# Where systems make a folder for a disk when it comes, and delete it when it goes.
_HOLDS_MOUNTS = re.compile(r"/Volumes|/mnt|(/run)?/media(/[^/]+)?")


@dataclass
class _Evidence:
    """What the named sources hold of one that is gone."""

    found_in: Counter[str] = field(default_factory=Counter)  # Its files, by their new source.
    with_their_time: int = 0  # Of those. Moving keeps a file's time, and plain copying does not.
    missing: int = 0
    folders: Counter[tuple[str, str]] = field(default_factory=Counter)  # Old and new.
    labels: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # Folder, old and new.
    ids: set[str] = field(default_factory=set)
    not_found: list[tuple[Sample, Location]] = field(default_factory=list)
    size: int = 0

    def note(self, old: Location, new: Location) -> None:
        self.found_in[new.source] += 1
        has_times = old.is_file and not (storage.is_s3(old.uri) or storage.is_s3(new.uri))
        self.with_their_time += (old.stamp == new.stamp and not old.is_stale) or not has_times
        self.folders[_folder(old), _folder(new)] += 1
        self.labels[_folder(old), old.label, new.label] += 1


class Moves:
    """Made once the named `sources` have been read to the end."""

    def __init__(
        self,
        seen: SeenLocations,
        chunk_result: ChunkResult,
        sources: Sequence[str],
        moved_from: str | None,
    ) -> None:
        self._seen, self._chunk_result = seen, chunk_result
        self._sources, self._moved_from = set(sources), moved_from
        self.new_source: dict[str, str] = {}  # For each source that moved.
        self.sizes: dict[str, int] = {}  # Of those.
        # Sources that are gone and share samples with the named ones, but may only be unmounted.
        self.absent: list[dict[str, Any]] = []
        self.ids: set[str] = set()  # The samples that a move concerns.
        self.not_found: list[tuple[Sample, Location]] = []  # Where it did not bring their bytes.
        self._new_folder: dict[str, dict[str, str]] = {}  # By old source, then by old folder.
        self._new_label: dict[tuple[str, str], str] = {}  # By old folder and label.
        self._indexed: Sample | None = None
        self._by_ending: dict[tuple[object, ...], Location] = {}
        self.is_absent = functools.cache(_is_absent)

    def find(self, writer: Writer, prune: bool) -> None:
        self._find_sources(writer, prune)
        self._find_folders(writer)

    def _find_sources(self, writer: Writer, prune: bool) -> None:
        known = self._seen.known.samples_by_source
        shared = self._seen.shared_with(self._sources, self._chunk_result.relocated)
        shared += self._chunk_result.shared
        told = {each for each in known if self._moved_from and is_under(each, self._moved_from)}
        if others := shared.keys() - self._sources:
            # A link may be left at the old path, which then is another spelling of the new one.
            named = set(map(_without_links, self._sources))
            told |= {source for source in others if _without_links(source) in named}
        told -= self._sources
        kinds = set(map(_is_table, self._sources))
        # A repeated add of local files should not have to reach an object store.
        tries_s3 = prune or self._chunk_result.relocated or any(map(storage.is_s3, self._sources))
        gone = {
            source
            for source in shared.keys() - self._sources - told
            if is_address(source) and _is_table(source) in kinds
            if (tries_s3 or not storage.is_s3(source)) and self.is_absent(source)
        }
        likely = {source for source in gone if 2 * shared[source] > known[source]}
        for source, evidence in self._gather(writer, likely | told).items():
            if source in told or _has_moved(source, evidence):
                self._accept(source, evidence)
        if prune or self._chunk_result.relocated:
            self.absent = [
                {"source": source, "samples": known[source], "shared": shared[source]}
                for source in sorted(gone - self.new_source.keys())
            ]

    def _gather(self, writer: Writer, sources: Collection[str]) -> dict[str, _Evidence]:
        gathered = {source: _Evidence() for source in sorted(sources)}
        for sample in writer.read(_ids_from(writer, sources)):
            for old in sample.locations:
                if (evidence := gathered.get(old.source)) is None:
                    continue
                evidence.ids.add(sample.id)
                evidence.size += 1
                new = self.counterpart(sample, old)
                if new and _shows_a_move(sample, old, new):
                    evidence.note(old, new)
                else:
                    evidence.missing += not sample.is_note
                if not new or sample.decision:
                    evidence.not_found.append((sample, old))
        return gathered

    def _accept(self, source: str, evidence: _Evidence) -> None:
        folders = _winners(_with_parents(evidence.folders))
        if source == self._moved_from and len(self._sources) == 1:
            [only] = self._sources
            evidence.found_in[only] += 1
            folders.setdefault(source, only)
        if evidence.found_in:
            [(self.new_source[source], _)] = evidence.found_in.most_common(1)
            self.sizes[source] = evidence.size
            self._learn(source, folders, evidence)
            self.ids |= evidence.ids
            self.not_found += evidence.not_found

    def _find_folders(self, writer: Writer) -> None:
        """Files that moved within a named source show which of its folders were renamed."""
        found_again = self._seen.found_again(self._sources, self._chunk_result.relocated)
        self.ids |= found_again
        gathered: dict[str, _Evidence] = defaultdict(_Evidence)
        for sample in writer.read(found_again):
            for old in sample.locations:
                if self._is_lost(sample, old) and (new := self.counterpart(sample, old)):
                    gathered[old.source].note(old, new)
        for source, evidence in gathered.items():
            self._find_folders_of(source, evidence, writer)

    def _find_folders_of(self, source: str, evidence: _Evidence, writer: Writer) -> None:
        votes = _with_parents(evidence.folders)
        gone = {
            old: new
            for old, new in _winners(votes).items()
            if old != new and is_address(old) and self.is_absent(old)
        }
        if not gone:
            return
        lost = [
            (sample, old)
            for sample in writer.read(set(self._seen.lost(source, notes=True)))
            for old in sample.locations
            if old.source == source and self._is_lost(sample, old)
        ]
        missing = Counter(
            folder
            for sample, old in lost
            if not (sample.is_note or self.counterpart(sample, old))
            for folder in _upwards(_folder(old))
        )
        # A few files that were taken out of a folder before it was deleted don't rename it.
        renamed = {old: new for old, new in gone.items() if votes[old, new] >= missing[old]}
        self._learn(source, renamed, evidence)
        for sample, old in lost:
            if self.follow(old):
                self.ids.add(sample.id)
                self.not_found.append((sample, old))

    def _learn(self, source: str, folders: dict[str, str], evidence: _Evidence) -> None:
        self._new_folder[source] = folders
        for (folder, old, new), _ in evidence.labels.most_common():
            self._new_label.setdefault((folder, old), new)

    def _is_lost(self, sample: Sample, location: Location) -> bool:
        state = self._seen.state(location, sample.id)
        return location.source in self._sources and state is not None and not state.listed

    def counterpart(self, sample: Sample, old: Location) -> Location | None:
        """Where a named source lists that sample now: the path that ends most like the old one."""
        # One placeholder image may be in thousands of files, so its paths are indexed once.
        if self._indexed is not sample:
            self._indexed, self._by_ending = sample, {}
            for new in sample.locations:
                if new.source in self._sources and not self._is_lost(sample, new):
                    for ending in _endings(new):
                        self._by_ending.setdefault(ending, new)
        return next(filter(None, map(self._by_ending.get, _endings(old))), None)

    def follow(self, old: Location) -> Location | None:
        """That location as it would be after its source's or folder's move. None if neither did."""
        if old.source not in self._new_folder:
            return None
        if old.is_vector:
            file = _folder(old)
            new_file = self._new_folder[old.source].get(file, file)
            new = old._replace(archive=new_file, stamp=new_file + old.stamp.removeprefix(file))
        else:
            folder = _folder(old)
            new = old._replace(uri=self._path(old.source, folder) + old.uri.removeprefix(folder))
        if old.source not in self.new_source:
            return new if new != old else None
        if old.is_vector or not is_under(old.uri, old.source):
            return new._replace(source=self.new_source[old.source])
        # Only a part of the old folder may have been named. The rest is not for this run to judge.
        holders = (each for each in _upwards(_folder(new)) if each in self._sources)
        holder = new.uri if new.uri in self._sources else next(holders, None)
        return new._replace(source=holder) if holder else None

    def taken_along(self, sample: Sample, other: Location) -> Location | None:
        """What another source said of a file goes along when the file's own source moves."""
        for own in sample.locations if self.new_source and other.is_file else ():
            is_moved = own.place == other.place and own.source in self.new_source
            if is_moved and (now := self.follow(own)) and now.uri != own.uri:
                found = self.counterpart(sample, own)
                is_inside = is_under(other.source, own.source)
                source = self._path(own.source, other.source) if is_inside else other.source
                return other._replace(source=source, uri=(found or now).uri)
        return None

    def _path(self, source: str, path: str) -> str:
        """Where a path is now, going by how the files of that source moved."""
        folders = self._new_folder[source]
        nearest = next((each for each in _upwards(path) if each in folders), None)
        return path if nearest is None else folders[nearest] + path.removeprefix(nearest)

    def labels_now(self, old: Location) -> set[str]:
        """A folder's new name may have given its files a new label."""
        return {old.label, self._new_label.get((_folder(old), old.label), old.label)}


def is_address(text: str) -> bool:
    return os.path.isabs(text) or storage.is_s3(text)


def can_become(old: Location, new: Location) -> bool:
    """An unpacked archive, or a copy without the meta, is not the same thing in a new place."""
    if old.is_dataset_row or new.is_dataset_row:
        return False
    keeps_meta = old.meta == "{}" or new.meta != "{}"
    return (
        keeps_meta and old.is_file == new.is_file and _is_table(old.source) == _is_table(new.source)
    )


def _shows_a_move(sample: Sample, old: Location, new: Location) -> bool:
    """A deleted manifest of corrections did not move into the manifest that it corrected."""
    if old.place == new.place:  # Of those, the one that came later is first.
        return can_become(old, new) and sample.locations.index(new) < sample.locations.index(old)
    return can_become(old, new) and (old.label == new.label or not _is_table(old.source))


def _has_moved(source: str, evidence: _Evidence) -> bool:
    """With nothing missing there is nothing to lose. Otherwise it must not be a mere copy."""
    if not evidence.missing:
        return True
    copied = evidence.found_in.total() - evidence.with_their_time
    return evidence.with_their_time > evidence.missing + copied and not _may_be_unmounted(source)


def _may_be_unmounted(source: str) -> bool:
    if storage.is_s3(source):
        return False
    nearest = next((folder for folder in _upwards(source) if os.path.isdir(folder)), "/")
    return bool(_HOLDS_MOUNTS.fullmatch(nearest)) or _is_absent(nearest)


def _is_absent(address: str) -> bool:
    """True if nothing is there, or only an empty folder. False also if that can't be told."""
    try:
        entry = storage.find(address)
        if entry and entry.is_folder and not storage.is_s3(address):
            with os.scandir(address) as inside:
                return all(storage.is_hidden(each.name) for each in inside)
    except (StorageError, OSError):
        return False
    return not entry


def _without_links(source: str) -> str:
    if not os.path.isabs(source):
        return source
    if _is_table(source):  # A link to it from another folder would name other images.
        folder, name = os.path.split(source)
        return os.path.join(os.path.realpath(folder), name)
    return os.path.realpath(source)


@functools.lru_cache(maxsize=1024)
def _is_table(source: str) -> bool:
    return storage.suffix(source) in (*manifest.SUFFIXES, ".parquet")


def _folder(location: Location) -> str:
    """What holds it: a file's folder, a member's archive, or the name that stamps a vector."""
    if location.is_vector:
        return location.archive
    return location.uri.rpartition("/" if location.is_file else "#")[0]


def _endings(location: Location) -> list[tuple[object, ...]]:
    """Its kind of source and the last names of its path, from all of that down to nothing."""
    parts = (_is_table(location.source), *reversed(location.uri.split("/")))
    return [parts[:length] for length in range(len(parts), -1, -1)]


def _upwards(path: str) -> list[str]:
    """A path and the folders above it, the nearest first."""
    parts = path.split("/")
    return ["/".join(parts[:length]) for length in range(len(parts), 0, -1)]


def _with_parents(folders: Counter[tuple[str, str]]) -> Counter[tuple[str, str]]:
    """If a/red became b/red, that is also a sign that a became b."""
    votes: Counter[tuple[str, str]] = Counter()
    for (old, new), count in folders.items():
        for pair in zip(_upwards(old), _upwards(new), strict=False):
            votes[pair] += count
            if posixpath.basename(pair[0]) != posixpath.basename(pair[1]):
                break
    return votes


def _winners(votes: Counter[tuple[str, str]]) -> dict[str, str]:
    return {old: new for (old, new), _ in reversed(votes.most_common())}


def _ids_from(writer: Writer, sources: Collection[str]) -> list[str]:
    if not sources or not writer.snapshot:
        return []
    wanted, found = pa.array(list(sources), pa.string()), []
    for table in writer.snapshot.scan(["id", "locations"], notes=True):
        lists = table["locations"].combine_chunks()
        chosen = pc.is_in(lists.flatten().field("source"), wanted)
        found += table["id"].take(lists.value_parent_indices().filter(chosen).unique()).to_pylist()
    return found
