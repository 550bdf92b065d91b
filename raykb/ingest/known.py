"""What a bank knew when `add` began, as sorted arrays that all workers on a node share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raykb import batches, ids, sources
from raykb.ingest import hashes
from raykb.ingest.survey import DECIDED_FILE, ENTRY, Survey, stem_hashes
from raykb.records import Location


@dataclass(frozen=True)
class KnownLocations:
    entries: np.ndarray  # ENTRY, in the order of
    places: np.ndarray  # their places.
    decided_files: np.ndarray  # DECIDED_FILE, in the order of their stems.
    listed_labels: pa.Array  # The texts behind the entries' labels.
    whole_archives: np.ndarray  # The stamps of those of which the bank has every sample,
    sized_archives: np.ndarray  # and of those whose size it has noted.
    stored_ids: np.ndarray  # With removed samples, and without those that are away.
    away_ids: np.ndarray
    encoded_ids: np.ndarray  # Those that this run need not encode.
    surveyed_ids: np.ndarray  # Those that have an entry.
    classes: pa.Array
    samples_by_source: Counter[str]
    renames: dict[str, str]  # From a source's label to the class that it stands for now.

    @classmethod
    def of(cls, surveys: Sequence[Survey], renames: dict[str, str]) -> "KnownLocations":
        """Empties the surveys' entries, so that they are not held twice."""
        entries = _joined(ENTRY, (each.entries for each in surveys))
        for survey in surveys:
            survey.entries.clear()
        entries = entries[entries["place"].argsort()]
        decided = _joined(DECIDED_FILE, (each.decided_files for each in surveys))
        stored_ids = _ascending(_joined(ids.PACKED, (each.ids for each in surveys)))
        classes = _distinct(labels for each in surveys for labels in each.labels)

        sizes = {pair for each in surveys for pair in each.archive_sizes}
        stamps, counts = np.unique(
            entries["stamp"][entries["counts_for_archive"]], return_counts=True
        )
        whole = sizes.intersection(zip(stamps.tolist(), counts.tolist(), strict=True))
        samples_by_source = Counter[str]()
        for survey in surveys:
            samples_by_source.update(survey.samples_by_source)
        return cls(
            entries=entries,
            places=entries["place"].copy(),
            decided_files=decided[decided["stem"].argsort()],
            listed_labels=_distinct(labels for each in surveys for labels in each.listed_labels),
            whole_archives=np.array(sorted(stamp for stamp, _ in whole), np.uint64),
            sized_archives=np.array(sorted(stamp for stamp, _ in sizes), np.uint64),
            stored_ids=stored_ids,
            away_ids=_ascending(_joined(ids.PACKED, (each.away_ids for each in surveys))),
            encoded_ids=_without_incomplete(stored_ids, entries),
            surveyed_ids=_ascending(entries["id"].copy()),
            classes=classes,
            samples_by_source=samples_by_source,
            renames=sources.with_whole_numbers(renames, classes.to_pylist()),
        )

    def renamed(self, rows: pa.Table) -> pa.Table:
        """Gives the rows that came out of archives the names that their classes have now."""
        if not self.renames:
            return rows
        numbers = pc.index_in(rows["label"], pa.array(list(self.renames)))
        new_names = pa.array(list(self.renames.values())).take(numbers)
        is_renamed = pc.and_(new_names.is_valid(), pc.not_equal(rows["archive"], ""))
        return batches.with_column(rows, "label", pc.if_else(is_renamed, new_names, rows["label"]))

    def with_ids(self, files: pa.Table) -> pa.Table:
        """Fills in the id of each file whose size and time are as the bank last saw them."""
        if not len(self.entries):
            return files
        rows, numbers = hashes.matches(hashes.of_places(files), self.places)
        entries = self.entries[numbers]
        is_same = entries["stamp"] == hashes.of_column(files["stamp"])[rows]
        is_same &= entries["is_complete"] & ~entries["is_stale"]
        found = [""] * len(files)
        for row, packed in zip(
            rows[is_same].tolist(), entries["id"][is_same].tolist(), strict=True
        ):
            found[row] = found[row] or ids.unpack(packed)
        return batches.with_column(files, "id", found)

    def decided_namesakes(self, files: pa.Table) -> list[tuple[str, Location]]:
        """New files, each with a decided sample whose file's name differs only in its suffix."""
        if not len(self.decided_files) or not len(files):
            return []
        new = files.filter(~hashes.among(hashes.of_places(files), self.places))
        rows, numbers = hashes.matches(stem_hashes(new["uri"]), self.decided_files["stem"])
        sample_ids = map(ids.unpack, self.decided_files["id"][numbers])
        return list(zip(sample_ids, batches.locations_of(new.take(rows)), strict=True))

    def has_archive(self, stamp: str) -> bool:
        return bool(hashes.among(np.array(hashes.of(stamp)), self.whole_archives))

    def knows_size_of(self, stamp: str) -> bool:
        return bool(hashes.among(np.array(hashes.of(stamp)), self.sized_archives))


def _joined(kind: np.dtype, lists: Iterable[list[np.ndarray]]) -> np.ndarray:
    return np.concatenate([np.empty(0, kind), *(array for each in lists for array in each)])


def _ascending(packed: np.ndarray) -> np.ndarray:
    return np.asarray(packed[ids.order_of(packed)])


def _distinct(texts: Iterable[pa.Array]) -> pa.Array:
    return pa.chunked_array(texts, pa.string()).unique().drop_null()


def _without_incomplete(stored_ids: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """Leaves out the samples that lack an original which this run would store."""
    is_lacking = ~entries["is_complete"] & ~entries["is_note"]
    if not is_lacking.any():
        return stored_ids
    lacking = np.setdiff1d(entries["id"][is_lacking], entries["id"][entries["is_complete"]])
    return np.delete(stored_ids, stored_ids.searchsorted(lacking))
