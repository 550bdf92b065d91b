"""Where each id is stored, without scanning the bank for every look-up."""

import threading
from collections.abc import Collection

import numpy as np

from raykb import ids
from raykb.bank import schema
from raykb.bank.schema import Sample
from raykb.bank.snapshot import ROW, Snapshot, file_of


class RowIndex:
    """24 bytes a sample. It moves between versions by reading the fragments that differ."""

    def __init__(self) -> None:
        self._ids = np.empty(0, ids.PACKED)  # Sorted.
        self._rows = np.empty(0, np.uint64)
        self._fragments: dict[int, object] = {}
        self._lock = threading.Lock()

    def locate(self, snapshot: Snapshot, wanted: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the wanted ids that this version holds, and which of them those are."""
        with self._lock:
            self._follow(snapshot)
            known, rows = self._ids, self._rows
        if not len(known):
            return rows, np.zeros(len(wanted), bool)
        packed = ids.pack(wanted)
        order, positions = ids.order_of(packed), np.empty(len(packed), int)
        positions[order] = known.searchsorted(packed[order]).clip(
            max=len(known) - 1
        )  # In cache order.
        held = known[positions] == packed
        return rows[positions[held]], held

    def all_ids(self, snapshot: Snapshot) -> np.ndarray:
        """Packed and sorted, with those of removed samples."""
        with self._lock:
            self._follow(snapshot)
            return self._ids

    def fetch(self, snapshot: Snapshot, wanted: Collection[str]) -> dict[str, tuple[int, Sample]]:
        """The row and facts of each wanted id that this version holds."""
        rows, _ = self.locate(snapshot, wanted)
        if not len(rows):
            return {}
        table = snapshot.take(rows.tolist(), schema.FACTS.names)
        found = zip(table[ROW].to_pylist(), schema.samples_of(table), strict=True)
        return {sample.id: (row, sample) for row, sample in found}

    def _follow(self, snapshot: Snapshot) -> None:
        fragments = {each.fragment_id: each for each in snapshot.dataset.get_fragments()}
        states: dict[int, object] = {
            number: (file_of(fragment, snapshot.dataset, "id"), fragment.deletion_file())
            for number, fragment in fragments.items()
        }
        fresh = [n for n, state in states.items() if self._fragments.get(n) != state]
        tables = (snapshot.read(fragments[number], ["id"]) for number in fresh)
        added = [(ids.pack_column(table["id"]), table[ROW].to_numpy()) for table in tables]
        if outdated := [n for n, state in self._fragments.items() if states.get(n) != state]:
            keep = ~np.isin(self._rows >> 32, outdated)
            self._ids, self._rows = self._ids[keep], self._rows[keep]
        if added:
            new_ids, new_rows = (np.concatenate(column) for column in zip(*added, strict=True))
            order = ids.order_of(new_ids)
            positions = self._ids.searchsorted(new_ids[order])
            self._ids = np.insert(self._ids, positions, new_ids[order])
            self._rows = np.insert(self._rows, positions, new_rows[order])
        self._fragments = states
