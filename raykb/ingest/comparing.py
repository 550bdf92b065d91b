"""Comparing rows of the sources with what the bank knew. Workers do this, batch by batch."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raykb import batches, ids
from raykb.bank.snapshot import count_labels
from raykb.ingest import hashes
from raykb.ingest.archives import ArchiveProgress, progress_in
from raykb.ingest.known import KnownLocations
from raykb.ingest.result import AddResult
from raykb.sources.listing import MISSING

# What a source has in a place now. The id is empty and the label UNREAD if it could not be read.
SIGHTING = np.dtype([("place", "u8"), ("source", "u8"), ("label", "u8"), ("id", ids.PACKED)])
UNREAD = 0


@dataclass
class Sightings:
    """All that a run has seen in its sources. The driver keeps it until the run's end."""

    unchanged: list[np.ndarray] = field(default_factory=list)  # Numbers of known entries.
    changed: list[np.ndarray] = field(default_factory=list)  # SIGHTING
    skipped_archives: list[str] = field(default_factory=list)  # Their stamps.

    def update(self, other: "Sightings") -> None:
        self.unchanged += other.unchanged
        self.changed += other.changed
        self.skipped_archives += other.skipped_archives


@dataclass(frozen=True)
class Comparison:
    """What the driver learns of a batch. A row is news if the bank must change for it."""

    counts: AddResult
    sightings: Sightings
    archives: dict[str, ArchiveProgress]
    news: np.ndarray  # The numbers of those rows.
    # For each of those:
    id_starts: np.ndarray  # The first 64 bits of its id.
    is_unknown: np.ndarray  # True if the bank knew nothing of its id.
    picture_bytes: int  # Of their thumbnails and originals together.


def compare(rows: pa.Table, known: KnownLocations) -> Comparison:
    """Takes rows that have been looked at, so that each has an id or an error."""
    is_usable = np.asarray(pc.equal(rows["error"], ""), bool)
    usable = rows if is_usable.all() else rows.filter(is_usable)
    rejected = rows.select(["source", "uri", "kind", "archive", "error"]).filter(~is_usable)
    packed = ids.pack_column(usable["id"])
    entry_numbers, seen = _sighted(usable, packed, known)
    is_news = entry_numbers < 0
    overridden = int(known.entries["is_overridden"][entry_numbers[~is_news]].sum())

    sightings = Sightings()
    if known.samples_by_source:
        small = np.min_scalar_type(len(known.entries))
        sightings.unchanged.append(entry_numbers[~is_news].astype(small))
        # A file that is there but can't be read keeps its sample.
        present = rejected.filter(pc.invert(pc.starts_with(rejected["error"], MISSING)))
        sightings.changed += [seen[is_news], unread_sightings(present)]
    counts = AddResult(
        unchanged=int((~is_news).sum()) - overridden,
        overridden=overridden,
        encoded=len(rows) - rows["thumbnail"].null_count,
        labels=count_labels([usable]),
        rejected=rejected.select(["uri", "error"]).rename_columns(["uri", "reason"]).to_pylist(),
    )
    new_ids = packed[is_news]
    is_known = hashes.among(new_ids, known.stored_ids) | hashes.among(new_ids, known.away_ids)
    return Comparison(
        counts,
        sightings,
        archives=progress_in(rows, is_usable),
        news=np.flatnonzero(is_usable)[is_news].astype(np.uint32),
        id_starts=ids.starts(new_ids),
        is_unknown=~is_known & batches.has(usable, "vector")[is_news],
        picture_bytes=usable["thumbnail"].nbytes + usable["data"].nbytes,
    )


def _sighted(
    usable: pa.Table, packed: np.ndarray, known: KnownLocations
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the number of the entry that says just the same or −1, and its sighting."""
    entry_numbers, seen = np.full(len(usable), -1), np.zeros(len(usable), SIGHTING)
    if not known.samples_by_source:
        return entry_numbers, seen
    seen["place"], seen["id"] = hashes.of_places(usable), packed
    for name in ("source", "label"):
        seen[name] = hashes.of_column(usable[name])
    rows, numbers = hashes.matches(seen["place"], known.places)
    if len(rows):
        entries = known.entries[numbers]
        is_same = (entries["id"] == packed[rows]) & entries["is_complete"] & ~entries["is_stale"]
        is_same &= entries["listing"] == hashes.of_listings(usable)[rows]
        entry_numbers[rows[is_same]] = numbers[is_same]
    return entry_numbers, seen


def unread_sightings(locations: pa.Table) -> np.ndarray:
    """Sightings which say only that these sources still list these places."""
    seen = np.zeros(len(locations), SIGHTING)
    seen["place"] = hashes.of_places(locations)
    seen["source"] = hashes.of_column(locations["source"])
    return seen
