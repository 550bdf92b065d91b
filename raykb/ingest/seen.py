"""What the bank knew, beside all that a run saw, once its sources have been read to the end."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from raykb import ids
from raykb.ingest import hashes
from raykb.ingest.comparing import SIGHTING, UNREAD, Sightings
from raykb.ingest.known import KnownLocations
from raykb.records import Location

_JOINED_AT_ONCE = 2**18


class State(NamedTuple):
    """What a run saw in the place of one stored location."""

    listed: bool = False  # Its source still lists it, with the same bytes.
    displaced: bool = False  # Other bytes are in its place,
    same_label: bool = False  # under the same label.
    successor: str = ""  # The id of those bytes.


class Conversion(NamedTuple):
    """A stored location that now stands for a file with another suffix."""

    sample_id: str
    location: Location
    new_uri: str


class SeenLocations:
    def __init__(
        self,
        known: KnownLocations,
        sightings: Sightings,
        conversions: Sequence[Conversion],
        under: Sequence[str] | None,
    ) -> None:
        """`under` are the addresses to which the survey of the bank was narrowed, if it was."""
        self.known = known
        self._under = under
        self._entries, self._places = _converted(known, conversions)
        # For each entry:
        self._same_bytes = np.zeros(len(self._entries), bool)  # As any source lists that place now.
        self._listed = np.zeros(len(self._entries), bool)  # By its own source.
        self._label_now = np.full(len(self._entries), UNREAD, np.uint64)  # Of whatever is there.
        # For each sample with a decision, the ids that are now in its places.
        self.successors: dict[str, set[str]] = defaultdict(set)

        self._take_skipped(sightings.skipped_archives)
        for numbers in _in_slices(np.concatenate([np.empty(0, np.uint8), *sightings.unchanged])):
            self._take(known.entries[numbers])
        changed = np.concatenate([np.empty(0, SIGHTING), *sightings.changed])
        self._changed = changed[changed["place"].argsort()]
        self._changed_places = self._changed["place"].copy()
        for some in _in_slices(self._changed):
            self._take(some)

    def _take(self, seen: np.ndarray) -> None:
        """Records what some sightings say of the entries in their places."""
        rows, numbers = hashes.matches(seen["place"], self._places)
        seen, entries = seen[rows], self._entries[numbers]
        self._label_now[numbers] = seen["label"]
        is_same = (seen["label"] == UNREAD) | (seen["id"] == entries["id"])
        self._same_bytes[numbers[is_same]] = True
        self._listed[numbers[is_same & (seen["source"] == entries["source"])]] = True
        is_followed = ~is_same & entries["is_decided"]
        for old, new in zip(entries["id"][is_followed], seen["id"][is_followed], strict=True):
            self.successors[ids.unpack(old)].add(ids.unpack(new))

    def _take_skipped(self, stamps: Sequence[str]) -> None:
        """An archive that was skipped still holds all that the bank has from it."""
        inside = in_archives(self._entries, stamps)
        if inside.any():
            self._same_bytes |= inside
            self._listed |= inside
            labels = self._label_now[inside] = self._entries["label"][inside]
            places = self._places[inside]
            shared = ~inside & hashes.among(self._places, places)
            self._label_now[shared] = labels[places.searchsorted(self._places[shared])]

    def knew(self, id_: str) -> bool:
        return ids.among(id_, self.known.stored_ids)

    def size(self, source: str) -> int:
        return int(self._from([source]).sum())

    def lost(self, source: str, notes: bool = False) -> list[str]:
        """A sample's id for each location that its source no longer lists."""
        replaced = ~self._same_bytes & (self._label_now == self._entries["label"])
        replaced &= self._entries["is_replaceable"] & ~self._entries["is_stale"]
        lost = self._from([source]) & ~self._listed & ~replaced
        return self._ids_where(lost if notes else lost & ~self._entries["is_note"])

    def shared_with(self, sources: Iterable[str], relocated: Collection[str]) -> Counter[str]:
        """For each other source, how many of its entries are of samples that this run saw."""
        others = ~self._from(sources) & ~self._entries["is_note"]
        if not others.any():
            return Counter()
        seen = np.concatenate([self._entries["id"][self._same_bytes], ids.pack(relocated)])
        counts = Counter(self._entries["source"][self._has_id(others, seen)].tolist())
        return +Counter({s: counts[int(hashes.of(s))] for s in self.known.samples_by_source})

    def found_again(self, sources: Iterable[str], relocated: Collection[str]) -> set[str]:
        """Samples that lost a location, and have a new one or one of the same size and time."""
        lost = self._from(sources) & ~self._listed
        twins = self._entries[self._has_id(self._listed, self._entries["id"][lost])]
        same_stamp = self._has_id(lost, twins["id"]) & ~self._entries["is_stale"]
        same_stamp &= np.isin(self._entries["stamp"], twins["stamp"])
        return set(self._ids_where(same_stamp | self._has_id(lost, ids.pack(relocated))))

    def doubtful(self, sources: Iterable[str]) -> list[str]:
        """Samples whose file now holds other bytes, or whose locations disagree on the label."""
        displaced = ~self._same_bytes & (self._label_now != UNREAD) & ~self._entries["is_stale"]
        concerned = self._from(sources) | self._same_bytes
        contested = self._has_id(concerned, self._entries["id"][self._entries["is_contested"]])
        return self._ids_where(displaced | contested)

    def state(self, location: Location, id_: str) -> State | None:
        """What this run saw of a stored location. None for one that was stored since it began."""
        for n in _equal_range(self._places, location):
            entry = self._entries[n]
            if ids.unpack(entry["id"]) == id_ and entry["source"] == hashes.of(location.source):
                displaced = not self._same_bytes[n] and self._label_now[n] != UNREAD
                if displaced:
                    return self.state_at(location, {location.label}, id_)
                return State(listed=bool(self._listed[n]))
        is_elsewhere = self.knew(id_) and not ids.among(id_, self.known.surveyed_ids)
        is_ours = location.source in (self._under or ())
        return State() if is_elsewhere and not is_ours else None

    def state_at(self, location: Location, labels: Collection[str], id_: str) -> State:
        """What this run saw at any place, for a sample that had one of those labels there."""
        here = [self._changed[n] for n in _equal_range(self._changed_places, location)]
        seen = [(each["label"], each["id"]) for each in here if each["label"] != UNREAD]
        for n in _equal_range(self._places, location):
            if self._same_bytes[n] and self._label_now[n] != UNREAD:
                seen.append((self._label_now[n], self._entries["id"][n]))
        if not seen:
            return State(listed=bool(here))  # An unreadable file keeps its sample.
        label, packed = seen[0]
        if ids.unpack(packed) == id_:
            return State(listed=True)
        renamed = (self.known.renames.get(each, each) for each in labels)
        same_label = any(hashes.of(each) == label for each in (*labels, *renamed))
        return State(displaced=True, same_label=same_label, successor=ids.unpack(packed))

    def _from(self, sources: Iterable[str]) -> np.ndarray:
        wanted = np.array(sorted(map(hashes.of, sources)), np.uint64)
        return hashes.among(self._entries["source"], wanted)

    def _ids_where(self, mask: np.ndarray) -> list[str]:
        return [ids.unpack(each) for each in self._entries["id"][mask]]

    def _has_id(self, chosen: np.ndarray, packed: np.ndarray) -> np.ndarray:
        """Those of the chosen entries that have one of these ids."""
        has = np.zeros(len(chosen), bool)
        if chosen.any() and len(packed):
            has[chosen] = hashes.among(self._entries["id"][chosen], np.sort(packed))
        return has


def in_archives(entries: np.ndarray, stamps: Sequence[str]) -> np.ndarray:
    """For each entry, whether it is inside the archive with one of those stamps."""
    wanted = np.array(sorted(map(hashes.of, stamps)), np.uint64)
    return np.asarray(hashes.among(entries["stamp"], wanted) & ~entries["is_stale"])


def _equal_range(places: np.ndarray, location: Location) -> range:
    place = hashes.of(location.place)
    return range(places.searchsorted(place), places.searchsorted(place, "right"))


def _in_slices(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _JOINED_AT_ONCE] for start in range(0, len(rows), _JOINED_AT_ONCE)]


def _converted(
    known: KnownLocations, conversions: Sequence[Conversion]
) -> tuple[np.ndarray, np.ndarray]:
    """The entries and their places, with each converted file's under its new name or names."""
    old_numbers, new_places = [], []
    for sample_id, location, new_uri in conversions:
        for n in _equal_range(known.places, location):
            entry = known.entries[n]
            is_its_listing = entry["listing"] == hashes.of_listing(location)
            if ids.unpack(entry["id"]) == sample_id and is_its_listing:
                old_numbers.append(n)
                new_places.append(hashes.of(new_uri))
    if not old_numbers:
        return known.entries, known.places
    moved = known.entries[old_numbers]
    moved["place"] = new_places
    entries = np.concatenate([np.delete(known.entries, old_numbers), moved])
    entries = entries[entries["place"].argsort()]
    return entries, entries["place"].copy()
