"""What a bank knew when `add` began, and which of it the sources still confirm."""

import functools
import struct
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raykb import ids
from raykb.bank import schema
from raykb.bank.rows import RowIndex
from raykb.bank.snapshot import Snapshot
from raykb.records import Location
from raykb.sources import may_be_misread

# One for each stored location. Text is held as its hash or as a number, to fit large banks.
_ENTRY = np.dtype(
    [
        ("place", "i8"),
        ("stamp", "i8"),
        ("whole", "i8"),
        ("id", ids.PACKED),
        ("source", "i4"),
        ("label", "i4"),
        ("contested", "?"),  # Its sample's label differs from the one given here.
        ("overridden", "?"),  # The same, or the sample is gone, by a person's decision.
        ("decided", "?"),
        ("note", "?"),  # Its sample is removed or away.
        ("stale", "?"),
        ("complete", "?"),  # Its sample has all that this run would store.
        ("replaceable", "?"),
    ]
)
# One for each file that this run saw and that is not as an entry says.
_NEWS = np.dtype([("place", "<i8"), ("id", ids.PACKED), ("label", "<i4")])
_pack_news = struct.Struct("<q16si").pack
_NO_LABEL = -1
_MOST_ADDRESSES = 32  # To compare every uri with.


class State(NamedTuple):
    listed: bool  # Its source still lists it, with the same bytes.
    displaced: bool  # Other bytes are in its place,
    same_label: bool  # under the same label.
    successor: str = ""  # The id of those bytes.


def _outcome(entry: np.void) -> str:
    return "overridden" if entry["overridden"] else "unchanged"


def _concerned(lists: pa.ListArray, its_sources: list[str], addresses: Sequence[str]) -> pa.Array:
    """The rows that were seen under an address, or in a source that is under or over one."""
    sources, uris = (lists.flatten().field(name) for name in ("source", "uri"))
    related = [
        source
        for source in its_sources
        if any(source.startswith(each) or each.startswith(source) for each in addresses)
    ]
    chosen = pc.is_in(sources, pa.array(related, pa.string()))
    for address in addresses:
        chosen = pc.or_(chosen, pc.starts_with(uris, address))
    return lists.value_parent_indices().filter(chosen).unique()


class KnownLocations:
    def __init__(
        self,
        snapshot: Snapshot | None,
        rows: RowIndex,
        under: Sequence[str] | None,
        keep_originals: bool,
    ) -> None:
        """If the run lists only what is `under` some addresses, other samples take no time."""
        self._numbers: dict[str, int] = defaultdict(count().__next__)
        self._archive_sizes: dict[str, int] = {}  # By stamp: as read, and as stored now.
        self._archive_counts: Counter[str] = Counter()
        self._skipped_archives: list[int] = []
        self._under = under
        self.renames = snapshot.settings.renames if snapshot else {}
        self.successors: dict[str, set[str]] = defaultdict(set)  # Of samples with a decision.
        # These three are of the whole bank, and are filled in as it is read.
        self.samples_by_source: Counter[str] = Counter()  # 0 for one that has only notes.
        self.labels: list[pa.Array] = []  # Of each fragment.
        self._away: list[str] = []
        self._news = bytearray()
        self._decided: dict[int, list[str]] = defaultdict(list)  # Ids, by the hash of a stem.
        is_narrow = under and len(under) <= _MOST_ADDRESSES and not keep_originals
        tables = self._surveyed(snapshot, under if is_narrow else None) if snapshot else ()
        batches = (batch for table in tables for batch in table.to_batches(8192))
        parts = [self._entries_of(schema.samples_of(batch), keep_originals) for batch in batches]
        entries = np.concatenate([np.empty(0, _ENTRY), *parts])
        del parts
        self._entries = entries = entries[entries["place"].argsort()]
        self._places = entries["place"].copy()
        self._ids = rows.all_ids(snapshot) if snapshot else np.empty(0, ids.PACKED)
        if self._away:
            self._ids = np.delete(self._ids, self._ids.searchsorted(ids.pack(self._away)))
        self._entered = np.unique(entries["id"])
        self.encoded = self._ids  # Sorted ids that need no encoding.
        if (incomplete := ~entries["complete"] & ~entries["note"]).any():
            lacking = np.setdiff1d(entries["id"][incomplete], entries["id"][entries["complete"]])
            self.encoded = np.delete(self._ids, self._ids.searchsorted(lacking))
        self._same_bytes = np.zeros(len(entries), bool)  # As any source lists that place now.
        self._listed = np.zeros(len(entries), bool)  # By its own source.
        self._label_now = np.full(len(entries), _NO_LABEL, np.int32)  # Of whatever is there.

    def _surveyed(self, snapshot: Snapshot, under: Sequence[str] | None) -> Iterator[pa.Table]:
        """The facts of each fragment, or of its samples that concern those addresses."""
        for number, fragment in enumerate(snapshot.fragments + snapshot.notes):
            holds_samples = number < len(snapshot.fragments)
            table = snapshot.read(fragment, ["label", "locations"])
            lists = table["locations"].combine_chunks()
            by_source = pc.value_counts(lists.flatten().field("source"))
            names, counts = (column.to_pylist() for column in by_source.flatten())
            for source, size in zip(names, counts, strict=True):
                self.samples_by_source[source] += size if holds_samples else 0
            rows = _concerned(lists, names, under) if under else None
            if holds_samples:
                self.labels.append(pc.unique(table["label"]))
                if rows is not None and not len(rows):
                    continue
            rest = snapshot.read(fragment, ["id", "decision", "has_original", "is_away"])
            if not holds_samples:
                away = rest.filter(rest["is_away"])
                self._away += away["id"].to_pylist()
            table = rest.append_column("label", table["label"]).append_column("locations", lists)
            yield table if rows is None else table.take(rows)

    def _entries_of(self, samples: list[schema.Sample], keep_originals: bool) -> np.ndarray:
        entries = []
        for sample in samples:
            removed, away = sample.decision == schema.REMOVED, sample.is_away
            for location in sample.locations:
                # A stale location says nothing of the file that has its stamp now.
                stamp = f"stale {location.stamp}" if location.is_stale else location.stamp
                complete = not keep_originals or sample.has_original or location.is_vector
                complete = (complete or removed) and not away
                if location.archive_size:
                    self._archive_sizes[stamp] = location.archive_size
                if complete and not location.is_file and not may_be_misread(location):
                    self._archive_counts[stamp] += 1
                if sample.decision and location.is_file:
                    self._decided[hash(location.stem)].append(sample.id)
                entries.append(
                    (
                        hash(location.place),
                        hash(stamp),
                        hash(location),
                        bytes.fromhex(sample.id),
                        self._numbers[location.source],
                        self._numbers[location.label],
                        location.label != sample.label and not sample.decision,
                        removed or (location.label != sample.label and bool(sample.decision)),
                        bool(sample.decision),
                        removed or away,
                        location.is_stale,
                        complete,
                        not location.is_row_number,
                    )
                )
        return np.array(entries, _ENTRY)

    def _at(self, location: Location) -> range:
        place = hash(location.place)
        start = stop = int(self._places.searchsorted(place)) if len(self._places) else 0
        while stop < len(self._places) and self._places[stop] == place:
            stop += 1
        return range(start, stop)

    def knew(self, id_: str) -> bool:
        return ids.among(id_, self._ids)

    def entered(self, id_: str) -> bool:
        """False for a sample that was left out, being far from all that this run lists."""
        return ids.among(id_, self._entered)

    def id_at(self, location: Location) -> str | None:
        """The sample in a file whose stamp has not changed."""
        for entry in (self._entries[n] for n in self._at(location)):
            if entry["stamp"] == hash(location.stamp) and entry["complete"]:
                return ids.unpack(entry["id"])
        return None

    def decided_namesakes(self, file: Location) -> list[str]:
        """For a new file, the samples with a decision whose file's name differs only in suffix."""
        namesakes = self._decided.get(hash(file.stem), [])
        return namesakes if namesakes and not self._at(file) else []

    def rename_files(self, renamed: Iterable[tuple[str, Location, str]]) -> None:
        """Takes a sample's id, one of its locations, and a new uri. A location may get several."""
        old_rows, new_places = [], []
        for id_, location, uri in renamed:
            for n in self._at(location):
                entry = self._entries[n]
                if (ids.unpack(entry["id"]), entry["whole"]) == (id_, hash(location)):
                    old_rows.append(n)
                    new_places.append(hash(uri))
        if not old_rows:
            return
        places = np.append(np.delete(self._places, old_rows), new_places)
        order = places.argsort()
        rows = np.append(np.delete(np.arange(len(self._places)), old_rows), old_rows)[order]
        self._entries, self._label_now = self._entries[rows], self._label_now[rows]
        self._same_bytes, self._listed = self._same_bytes[rows], self._listed[rows]
        self._entries["place"] = self._places = places[order]

    def confirm(self, location: Location, id_: str | None) -> str | None:
        """Notes what is at a place now, None if unreadable. How to count it, if that is no news."""
        outcome = None
        for n in self._at(location):
            entry = self._entries[n]
            self._label_now[n] = self._numbers[location.label] if id_ else _NO_LABEL
            if id_ is None or ids.unpack(entry["id"]) == id_:
                self._same_bytes[n] = True
                self._listed[n] |= entry["source"] == self._numbers[location.source]
                if entry["whole"] == hash(location) and entry["complete"]:
                    outcome = _outcome(entry)
            elif entry["decided"]:
                self.successors[ids.unpack(entry["id"])].add(id_)
        if not outcome and self.samples_by_source:
            label = self._numbers[location.label] if id_ else _NO_LABEL
            self._news += _pack_news(hash(location.place), bytes.fromhex(id_ or ""), label)
        return outcome

    def has_archive(self, stamp: str) -> bool:
        return self._archive_sizes.get(stamp) == self._archive_counts[stamp]

    def skip_archive(self, stamp: str) -> bool:
        """True if the bank has all of that archive already."""
        if whole := self.has_archive(stamp):
            self._skipped_archives.append(hash(stamp))
        return whole

    def confirm_skipped(self) -> tuple[Counter[str], int]:
        """Confirms the locations in skipped archives. Their counts by label, and as overridden."""
        inside = np.isin(self._entries["stamp"], self._skipped_archives)
        if inside.any():
            self._same_bytes |= inside
            self._listed |= inside
            self._label_now[inside] = self._entries["label"][inside]
            places, labels = self._places[inside], self._entries["label"][inside]
            shared = ~inside & np.isin(self._places, places)
            self._label_now[shared] = labels[places.searchsorted(self._places[shared])]
        names = list(self._numbers)
        labels, counts = np.unique(self._entries["label"][inside], return_counts=True)
        by_label = Counter({names[n]: int(size) for n, size in zip(labels, counts, strict=True)})
        return by_label, int(self._entries["overridden"][inside].sum())

    # The rest holds once the sources have been read to the end.

    def _from(self, sources: Iterable[str]) -> np.ndarray:
        return np.isin(self._entries["source"], [self._numbers[source] for source in sources])

    def _ids_where(self, mask: np.ndarray) -> list[str]:
        return [ids.unpack(each) for each in self._entries["id"][mask]]

    def size(self, source: str) -> int:
        return int(self._from([source]).sum())

    def lost(self, source: str, notes: bool = False) -> list[str]:
        """A sample's id for each location that its source no longer lists."""
        replaced = ~self._same_bytes & (self._label_now == self._entries["label"])
        replaced &= self._entries["replaceable"] & ~self._entries["stale"]
        lost = self._from([source]) & ~self._listed & ~replaced
        return self._ids_where(lost if notes else lost & ~self._entries["note"])

    def _has_id(self, chosen: np.ndarray, packed: np.ndarray) -> np.ndarray:
        """Those of the chosen entries that have one of these ids."""
        has = np.zeros(len(chosen), bool)
        if chosen.any() and len(packed):
            wanted, own = np.sort(packed), self._entries["id"][chosen]
            has[chosen] = wanted[wanted.searchsorted(own).clip(max=len(wanted) - 1)] == own
        return has

    def shared_with(self, sources: Iterable[str], relocated: Collection[str]) -> Counter[str]:
        """For each other source, how many of its entries are of samples that this run saw."""
        others = ~self._from(sources) & ~self._entries["note"]
        if not others.any():
            return Counter()
        seen = np.concatenate([self._entries["id"][self._same_bytes], ids.pack(relocated)])
        counts = np.bincount(self._entries["source"][self._has_id(others, seen)])
        names = list(self._numbers)
        return Counter({names[n]: int(counts[n]) for n in np.flatnonzero(counts)})

    def found_again(self, sources: Iterable[str], relocated: Collection[str]) -> set[str]:
        """Samples that lost a location, and have a new one or one of the same size and time."""
        lost = self._from(sources) & ~self._listed
        twins = self._entries[self._has_id(self._listed, self._entries["id"][lost])]
        same_stamp = self._has_id(lost, twins["id"]) & np.isin(
            self._entries["stamp"], twins["stamp"]
        )
        return set(self._ids_where(same_stamp | self._has_id(lost, ids.pack(relocated))))

    def doubtful(self, sources: Iterable[str]) -> list[str]:
        """Samples whose file now holds other bytes, or whose locations disagree on the label."""
        displaced = ~self._same_bytes & (self._label_now >= 0) & ~self._entries["stale"]
        concerned = self._from(sources) | self._same_bytes
        contested = np.isin(self._entries["id"], self._entries["id"][self._entries["contested"]])
        return self._ids_where(displaced | (contested & concerned))

    def state(self, location: Location, id_: str) -> State | None:
        """What this run saw of a stored location. None for one that was stored since it began."""
        for n in self._at(location):
            entry = self._entries[n]
            if (ids.unpack(entry["id"]), entry["source"]) == (id_, self._numbers[location.source]):
                displaced = not self._same_bytes[n] and self._label_now[n] >= 0
                if displaced:
                    return self.state_at(location, {location.label}, id_)
                return State(bool(self._listed[n]), False, False)
        is_elsewhere = self.knew(id_) and not self.entered(id_)
        is_ours = location.source in (self._under or ())
        return State(False, False, False) if is_elsewhere and not is_ours else None

    def state_at(self, location: Location, labels: Collection[str], id_: str) -> State:
        """What this run saw at any place, for a sample that had one of those labels there."""
        places, news = self._sorted_news
        place = hash(location.place)
        here = news[places.searchsorted(place) : places.searchsorted(place, "right")]
        seen = [(each["label"], each["id"]) for each in here if each["label"] != _NO_LABEL]
        for n in self._at(location):
            if self._same_bytes[n] and self._label_now[n] != _NO_LABEL:
                seen.append((self._label_now[n], self._entries["id"][n]))
        if not seen:
            return State(bool(len(here)), False, False)  # An unreadable file keeps its sample.
        label, packed = seen[0]
        if ids.unpack(packed) == id_:
            return State(True, False, False)
        renamed = (self.renames.get(each, each) for each in labels)
        same_label = any(self._numbers[each] == label for each in (*labels, *renamed))
        return State(False, True, same_label, ids.unpack(packed))

    @functools.cached_property
    def _sorted_news(self) -> tuple[np.ndarray, np.ndarray]:
        news = np.frombuffer(self._news, _NEWS)
        news = news[news["place"].argsort()]
        return news["place"].copy(), news
