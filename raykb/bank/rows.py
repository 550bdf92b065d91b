"""Where each id is stored, without scanning the bank for every look-up."""

import threading
from collections.abc import Collection

import lance
import numpy as np

from raykb import ids, vectors
from raykb.bank import schema
from raykb.bank.schema import Content, Sample
from raykb.bank.snapshot import ROW, Snapshot, file_of

_LARGE = 4096  # Rows of a fragment.
_DELETED = np.iinfo(np.uint64).max


class RowIndex:
    """24 bytes a sample. It moves between versions by reading the fragments that differ."""

    def __init__(self) -> None:
        # Small fragments come and go with every edit, which should not copy the ids of the large.
        self._large, self._small = _Sorted(), _Sorted()
        self._lock = threading.Lock()

    def locate(self, snapshot: Snapshot, wanted: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the wanted ids that this version holds, and which of them those are."""
        packed = ids.pack(wanted)
        order, rows = ids.order_of(packed), np.empty(len(packed), np.uint64)
        with self._lock:
            self._follow(snapshot)
            rows[order] = np.minimum(*(e.find(packed[order]) for e in (self._large, self._small)))
        return rows[held := rows != _DELETED], held

    def all_ids(self, snapshot: Snapshot) -> np.ndarray:
        """Packed and sorted, with those of removed samples."""
        with self._lock:
            self._follow(snapshot)
            large, small = (e.ids[e.rows != _DELETED] for e in (self._large, self._small))
        return np.insert(large, large.searchsorted(small), small)

    def fetch(self, snapshot: Snapshot, wanted: Collection[str]) -> dict[str, tuple[int, Sample]]:
        """The row and facts of each wanted id that this version holds."""
        rows, _ = self.locate(snapshot, wanted)
        if not len(rows):
            return {}
        table = snapshot.take(rows.tolist(), schema.FACTS.names)
        found = zip(table[ROW].to_pylist(), schema.samples_of(table), strict=True)
        return {sample.id: (row, sample) for row, sample in found}

    def _follow(self, snapshot: Snapshot) -> None:
        fragments = snapshot.fragments + snapshot.notes
        self._large.follow(snapshot, [e for e in fragments if e.metadata.physical_rows >= _LARGE])
        self._small.follow(snapshot, [e for e in fragments if e.metadata.physical_rows < _LARGE])


def contents_at(bank: Snapshot, rows: list[int], originals: bool = True) -> dict[str, Content]:
    """The contents of those rows, by id."""
    if not rows:
        return {}
    pictures = ["thumbnail", "original"] if originals else ["thumbnail"]
    table = bank.take(rows, ["id", *pictures, bank.vector.name])
    columns = (table[name].to_pylist() for name in pictures)
    contents = map(Content, vectors.from_arrow(table[bank.vector.name]), *columns)
    return dict(zip(table["id"].to_pylist(), contents, strict=True))


class _Sorted:
    """The ids of some fragments, and their rows."""

    def __init__(self) -> None:
        self.ids = np.empty(0, ids.PACKED)
        self.rows = np.empty(0, np.uint64)
        self._states: dict[int, tuple[str, str | None]] = {}  # The files of ids and of deletions.

    def find(self, packed: np.ndarray) -> np.ndarray:
        if not len(self.ids):
            return np.full(len(packed), _DELETED)
        positions = self.ids.searchsorted(packed).clip(max=len(self.ids) - 1)
        return np.where(self.ids[positions] == packed, self.rows[positions], _DELETED)

    def follow(self, snapshot: Snapshot, fragments: list[lance.LanceFragment]) -> None:
        states, fresh = {}, []
        for fragment in fragments:
            number = fragment.fragment_id
            states[number] = state = (
                file_of(fragment, snapshot.dataset, "id"),
                fragment.deletion_file(),
            )
            if (before := self._states.get(number)) == state:
                continue
            if before and before[0] == state[0] and self._strike(snapshot, fragment):
                self._states[number] = state
            else:
                fresh.append(fragment)
        tables = (snapshot.read(fragment, ["id"]) for fragment in fresh)
        added = [(ids.pack_column(table["id"]), table[ROW].to_numpy()) for table in tables]
        if outdated := [n for n, state in self._states.items() if states.get(n) != state]:
            self.rows[np.isin(self.rows >> 32, outdated)] = _DELETED
        if added:
            if not (live := self.rows != _DELETED).all():
                self.ids, self.rows = self.ids[live], self.rows[live]
            new_ids, new_rows = (np.concatenate(column) for column in zip(*added, strict=True))
            order = ids.order_of(new_ids)
            positions = self.ids.searchsorted(new_ids[order])
            self.ids = np.insert(self.ids, positions, new_ids[order])
            self.rows = np.insert(self.rows, positions, new_rows[order])
        self._states = states

    def _strike(self, snapshot: Snapshot, fragment: lance.LanceFragment) -> bool:
        """Marks the rows that a fragment has lost. False if it has any back."""
        live = snapshot.read(fragment, [])[ROW].to_numpy()
        own = np.flatnonzero(self.rows >> 32 == fragment.fragment_id)
        lost = ~np.isin(self.rows[own], live, kind="table")
        if only_lost := len(own) - lost.sum() == len(live):
            self.rows[own[lost]] = _DELETED
        return bool(only_lost)
