"""The ids that came into a bank while an `add` ran, for the driver to notice duplicates by."""

import lance
import numpy as np

from raykb import ids
from raykb.bank.snapshot import Snapshot
from raykb.ingest import hashes


class IdSet:
    """Holds only the first 64 bits of each id, so it may very seldom claim one that it lacks."""

    def __init__(self) -> None:
        self._runs: list[np.ndarray] = []  # Each is sorted, and over twice as long as the next.

    def add(self, id_starts: np.ndarray) -> None:
        run = np.sort(id_starts)
        while self._runs and len(self._runs[-1]) <= 2 * len(run):
            run = np.concatenate([self._runs.pop(), run])
            run.sort()
        self._runs.append(run)

    def may_have(self, id_starts: np.ndarray) -> np.ndarray:
        order = id_starts.argsort()  # Sorted values are found several times as fast.
        ascending, found = id_starts[order], np.zeros(len(id_starts), bool)
        for run in self._runs:
            found[order] |= hashes.among(ascending, run)
        return found


class OthersIds:
    """The ids in fragments that were neither in the surveyed version nor written by this run."""

    def __init__(self, surveyed: Snapshot | None) -> None:
        self._ids = IdSet()
        fragments = surveyed.dataset.get_fragments() if surveyed else ()
        self._accounted_for = {_state(each.metadata) for each in fragments}

    def ignore(self, fragments: list[lance.FragmentMetadata]) -> None:
        self._accounted_for.update(map(_state, fragments))

    def may_have(self, latest: Snapshot, id_starts: np.ndarray) -> np.ndarray:
        for fragment in latest.fragments + latest.notes:
            if (state := _state(fragment.metadata)) not in self._accounted_for:
                self._ids.add(ids.starts(ids.pack_column(latest.read(fragment, ["id"])["id"])))
                self._accounted_for.add(state)
        return self._ids.may_have(id_starts)


def _state(fragment: lance.FragmentMetadata) -> tuple[str, int | None]:
    """A restore may bring back rows that were deleted, so the file of deletions counts too."""
    return fragment.files[0].path, fragment.deletion_file and fragment.deletion_file.id
