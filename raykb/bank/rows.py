"""Where each id is stored, without scanning the bank for every look-up."""

import itertools
import math
import threading
from collections.abc import Collection, Iterator

import lance
import numpy as np
import pyarrow as pa

from raykb import ids, vectors
from raykb.bank import schema
from raykb.bank.schema import Content, Sample
from raykb.bank.snapshot import ROW, Snapshot, file_of

_LARGE = 4096  # A fragment with this many rows counts as large.
_ABSENT = np.iinfo(np.uint64).max  # In place of a row.
_BUCKETS = 32  # An id's first bits say which it is in.


class RowIndex:
    """Takes 24 bytes a sample. It moves between versions by reading the fragments that differ."""

    def __init__(self) -> None:
        # Small fragments come and go with every edit, which should not copy the ids of the large.
        self._large, self._small = _SortedIds(), _SortedIds()
        self._lock = threading.RLock()

    def load(self, snapshot: Snapshot) -> None:
        """Reads that version's ids. A look-up does so itself, so this only makes the next quick."""
        large: list[lance.LanceFragment] = []
        small: list[lance.LanceFragment] = []
        for fragment in snapshot.fragments + snapshot.notes:
            (large if fragment.metadata.physical_rows >= _LARGE else small).append(fragment)
        with self._lock:
            self._large.follow(snapshot, large)
            self._small.follow(snapshot, small)

    def locate(self, snapshot: Snapshot, wanted: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the wanted ids that this version holds, and a mask of those ids."""
        rows = np.empty(len(wanted), np.uint64)
        if len(wanted):
            packed = ids.pack(wanted)
            order = ids.order_of(packed)
            in_order = packed[order]
            with self._lock:
                self.load(snapshot)
                rows[order] = np.minimum(self._large.find(in_order), self._small.find(in_order))
        is_held = rows != _ABSENT
        return rows[is_held], is_held

    def fetch(self, snapshot: Snapshot, wanted: Collection[str]) -> dict[str, tuple[int, Sample]]:
        """The row and facts of each wanted id that this version holds."""
        rows, _ = self.locate(snapshot, wanted)
        if not len(rows):
            return {}
        table = snapshot.take(rows.tolist(), schema.FACTS.names)
        found = zip(table[ROW].to_pylist(), schema.samples_of(table), strict=True)
        return {sample.id: (row, sample) for row, sample in found}


def contents_at(bank: Snapshot, rows: list[int], originals: bool = True) -> dict[str, Content]:
    """The contents of those rows, by id."""
    if not rows:
        return {}
    pictures = ["thumbnail", "original"] if originals else ["thumbnail"]
    table = bank.take(rows, ["id", *pictures, bank.vector.name])
    columns = (table[name].to_pylist() for name in pictures)
    contents = map(Content, vectors.from_arrow(table[bank.vector.name]), *columns)
    return dict(zip(table["id"].to_pylist(), contents, strict=True))


def _bucket_numbers(packed: np.ndarray) -> np.ndarray:
    return packed.view(np.uint8)[:: ids.PACKED.itemsize] // (256 // _BUCKETS)


def _bucket_slices(sorted_numbers: np.ndarray) -> Iterator[tuple[int, slice]]:
    """Each bucket that has some of those ids, and where they are."""
    edges = sorted_numbers.searchsorted(np.arange(_BUCKETS + 1, dtype=np.uint8)).tolist()
    for number, (start, stop) in enumerate(itertools.pairwise(edges)):
        if start < stop:
            yield number, slice(start, stop)


class _Bucket:
    """Sorted ids that start with the same bits, and their rows."""

    def __init__(self) -> None:
        self.ids = np.empty(0, ids.PACKED)
        self.rows = np.empty(0, np.uint64)

    def find(self, packed: np.ndarray) -> np.ndarray:
        if not len(self.ids):
            return np.full(len(packed), _ABSENT)
        positions = self.ids.searchsorted(packed).clip(max=len(self.ids) - 1)
        return np.where(self.ids[positions] == packed, self.rows[positions], _ABSENT)

    def insert(self, new_ids: np.ndarray, new_rows: np.ndarray) -> None:
        """Sorts the given arrays in place, and may keep them."""
        is_live = self.rows != _ABSENT
        if not is_live.all():
            self.ids, self.rows = self.ids[is_live], self.rows[is_live]
        order = ids.order_of(new_ids)
        new_ids[:] = new_ids[order]
        new_rows[:] = new_rows[order]
        if len(self.ids):
            positions = self.ids.searchsorted(new_ids)
            new_ids = np.insert(self.ids, positions, new_ids)
            new_rows = np.insert(self.rows, positions, new_rows)
        self.ids, self.rows = new_ids, new_rows


class _NewEntries:
    """Ids and rows on their way into a bucket. Growing arrays would leave holes in the heap."""

    def __init__(self, capacity: int) -> None:
        self.ids = np.empty(capacity, ids.PACKED)
        self.rows = np.empty(capacity, np.uint64)
        self.count = 0

    def append(self, packed: np.ndarray, rows: np.ndarray) -> None:
        start, self.count = self.count, self.count + len(rows)
        if self.count > len(self.rows):
            self.ids = np.resize(self.ids, 2 * self.count)
            self.rows = np.resize(self.rows, 2 * self.count)
        self.ids[start : self.count], self.rows[start : self.count] = packed, rows


class _SortedIds:
    """The ids of some fragments. Sorting copies its arrays, so it is done a bucket at a time."""

    def __init__(self) -> None:
        self.buckets = [_Bucket() for _ in range(_BUCKETS)]
        # For each fragment's number, its file of ids and its file of deletions.
        self._states: dict[int, tuple[str, str | None]] = {}

    def find(self, sorted_ids: np.ndarray) -> np.ndarray:
        rows = np.empty(len(sorted_ids), np.uint64)
        for number, part in _bucket_slices(_bucket_numbers(sorted_ids)):
            rows[part] = self.buckets[number].find(sorted_ids[part])
        return rows

    def follow(self, snapshot: Snapshot, fragments: list[lance.LanceFragment]) -> None:
        """Comes to hold just those fragments. After a failed read, the next call finishes that."""
        states, unread = {}, []
        for fragment in fragments:
            number = fragment.fragment_id
            state = file_of(fragment, snapshot.dataset, "id"), fragment.deletion_file()
            states[number], before = state, self._states.get(number)
            if before == state:
                continue
            if before and before[0] == state[0] and self._mark_deleted(snapshot, fragment):
                self._states[number] = state
            else:
                unread.append(fragment)
        if self._states == states:
            return
        new_entries = _read_by_bucket(snapshot, unread)
        outdated = [number for number, state in self._states.items() if states.get(number) != state]
        for bucket in self.buckets:
            if outdated and len(bucket.rows):
                bucket.rows[np.isin(bucket.rows >> 32, outdated)] = _ABSENT
            new = new_entries.pop(0)  # So that it is freed before the next bucket is copied.
            if new.count:
                bucket.insert(new.ids[: new.count], new.rows[: new.count])
        self._states = states

    def _mark_deleted(self, snapshot: Snapshot, fragment: lance.LanceFragment) -> bool:
        """Marks the rows that a fragment has lost. False, and marks none, if it has any back."""
        is_live = np.zeros(fragment.metadata.physical_rows, bool)
        is_live[snapshot.read(fragment, [])[ROW].to_numpy() & 0xFFFFFFFF] = True
        lost, still_held = [], 0
        for bucket in self.buckets:
            own = np.flatnonzero(bucket.rows >> 32 == fragment.fragment_id)
            stays = is_live[bucket.rows[own] & 0xFFFFFFFF]
            lost.append(own[~stays])
            still_held += int(stays.sum())
        if still_held < is_live.sum():
            return False
        for bucket, positions in zip(self.buckets, lost, strict=True):
            bucket.rows[positions] = _ABSENT
        return True


def _read_by_bucket(snapshot: Snapshot, fragments: list[lance.LanceFragment]) -> list[_NewEntries]:
    # Ids are hashes, so each bucket gets an even share, give or take its square root.
    share = sum(fragment.metadata.num_rows for fragment in fragments) // _BUCKETS
    buckets = [_NewEntries(share + 5 * math.isqrt(share)) for _ in range(_BUCKETS)]
    for fragment in fragments:
        for batch in snapshot.read(fragment, ["id"]).to_batches(8192):
            packed, rows = ids.pack_column(pa.chunked_array([batch["id"]])), batch[ROW].to_numpy()
            numbers = _bucket_numbers(packed)
            order = numbers.argsort(kind="stable")
            for number, part in _bucket_slices(numbers[order]):
                buckets[number].append(packed[order[part]], rows[order[part]])
    return buckets
