"""What a bank knew when `add` began, and which of it the sources still confirm."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raykb import ids
from raykb.bank import schema
from raykb.bank.rows import RowIndex
from raykb.bank.snapshot import Snapshot
from raykb.records import LAST, STALE, Location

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
        ("stale", "?"),
        ("complete", "?"),  # Its sample has all that this run would store.
        ("replaceable", "?"),
    ]
)
_NO_LABEL = -1
_MOST_ADDRESSES = 32  # To compare every uri with.


class State(NamedTuple):
    listed: bool  # Its source still lists it, with the same bytes.
    displaced: bool  # Other bytes are in its place,
    same_label: bool  # under the same label.


def _outcome(entry: np.void) -> str:
    return "overridden" if entry["overridden"] else "unchanged"


def _concerned(table: pa.Table, addresses: Sequence[str]) -> pa.Table:
    """The samples that were seen under an address, or in a source that is under or over one."""
    lists = table["locations"].combine_chunks()
    sources, uris = (lists.flatten().field(name) for name in ("source", "uri"))
    related = [
        source
        for source in sources.unique().to_pylist()
        if any(source.startswith(each) or each.startswith(source) for each in addresses)
    ]
    chosen = pc.is_in(sources, pa.array(related, pa.string()))
    for address in addresses:
        chosen = pc.or_(chosen, pc.starts_with(uris, address))
    return table.take(lists.value_parent_indices().filter(chosen).unique())


class Ledger:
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
        self.renames = snapshot.renames() if snapshot else {}
        self.successors: dict[str, set[str]] = defaultdict(set)  # Of samples with a decision.
        tables = snapshot.scan(schema.FACTS.names, notes=True) if snapshot else ()
        if under and len(under) <= _MOST_ADDRESSES and not keep_originals:
            tables = (_concerned(table, under) for table in tables)
        batches = (batch for table in tables for batch in table.to_batches(8192))
        parts = [self._entries_of(schema.samples_of(batch), keep_originals) for batch in batches]
        entries = np.concatenate([np.empty(0, _ENTRY), *parts])
        del parts
        self._entries = entries = entries[entries["place"].argsort()]
        self._places = entries["place"].copy()
        self._ids = rows.all_ids(snapshot) if snapshot else np.empty(0, ids.PACKED)
        self._entered = np.unique(entries["id"])
        self.encoded = self._ids  # Sorted ids that need no encoding.
        if not entries["complete"].all():
            lacking = np.setdiff1d(self._entered, entries["id"][entries["complete"]])
            self.encoded = np.delete(self._ids, self._ids.searchsorted(lacking))
        self._same_bytes = np.zeros(len(entries), bool)  # As any source lists that place now.
        self._listed = np.zeros(len(entries), bool)  # By its own source.
        self._label_now = np.full(len(entries), _NO_LABEL, np.int32)  # Of whatever is there.

    def _entries_of(self, samples: list[schema.Sample], keep_originals: bool) -> np.ndarray:
        entries = []
        for sample in samples:
            removed = sample.decision == schema.REMOVED
            for location in sample.locations:
                stamp, _, size = location.stamp.partition(LAST)
                complete = not keep_originals or sample.has_original or location.is_vector
                complete |= removed
                if size:
                    self._archive_sizes[stamp] = int(size)
                if complete and not location.is_file:
                    self._archive_counts[stamp] += 1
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
                        location.stamp.endswith(STALE),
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

    def knew_place(self, location: Location) -> bool:
        return bool(self._at(location))

    def id_at(self, location: Location) -> str | None:
        """The sample in a file whose stamp has not changed."""
        for entry in (self._entries[n] for n in self._at(location)):
            if entry["stamp"] == hash(location.stamp) and entry["complete"]:
                return ids.unpack(entry["id"])
        return None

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
        return outcome

    def skip_archive(self, stamp: str) -> bool:
        """True if the bank has all of that archive already."""
        if whole := self._archive_sizes.get(stamp) == self._archive_counts[stamp]:
            self._skipped_archives.append(hash(stamp))
        return whole

    def confirm_skipped(self) -> tuple[Counter[str], int]:
        """Confirms the locations in skipped archives. Their counts by label, and as overridden."""
        inside = np.isin(self._entries["stamp"], self._skipped_archives)
        if inside.any():
            self._same_bytes |= inside
            self._listed |= inside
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

    def lost(self, source: str) -> list[str]:
        """A sample's id for each location that its source no longer lists."""
        replaced = ~self._same_bytes & (self._label_now == self._entries["label"])
        replaced &= self._entries["replaceable"] & ~self._entries["stale"]
        return self._ids_where(self._from([source]) & ~self._listed & ~replaced)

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
                same_label = self._label_now[n] == entry["label"]
                return State(bool(self._listed[n]), bool(displaced), bool(same_label))
        is_elsewhere = self.knew(id_) and not ids.among(id_, self._entered)
        is_ours = location.source in (self._under or ())
        return State(False, False, False) if is_elsewhere and not is_ours else None
