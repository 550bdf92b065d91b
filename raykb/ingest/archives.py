"""Knowing when all of an archive has been stored, so that the next `add` can skip the file."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raykb import batches, limits
from raykb.bank.schema import Sample
from raykb.bank.writer import Change
from raykb.records import Location


@dataclass
class ArchiveProgress:
    """How much of one archive has come back from the workers."""

    usable: int = 0
    rejected: int = 0
    pieces_ended: int = 0
    rows_of_those: int = 0
    example: tuple[str, Location] | None = None  # The id and location of one usable row.


class WholeArchive(NamedTuple):
    sample_id: str
    location: Location  # Of that sample, with the archive's size.


def progress_in(rows: pa.Table, is_usable: np.ndarray) -> dict[str, ArchiveProgress]:
    """For each archive that has rows in a batch, by its stamp."""
    progress = {}
    piece_sizes = rows["piece_size"].to_numpy()
    in_archives = rows["stamp"].filter(pc.not_equal(rows["archive"], ""))
    for stamp in in_archives.unique().to_pylist():
        is_own = np.asarray(pc.equal(rows["stamp"], stamp), bool)
        usable = np.flatnonzero(is_own & is_usable)
        progress[stamp] = ArchiveProgress(
            usable=len(usable),
            rejected=int(is_own.sum()) - len(usable),
            pieces_ended=int(np.count_nonzero(piece_sizes[is_own])),
            rows_of_those=int(piece_sizes[is_own].sum()),
        )
        if len(usable):
            row = rows.slice(usable[-1], 1)
            progress[stamp].example = row["id"][0].as_py(), batches.locations_of(row)[0]
    return progress


class ArchiveTracker:
    """Adds up the progress of archives, whose batches may come in any order."""

    def __init__(self) -> None:
        self._pieces: dict[str, int] = {}
        self._progress: dict[str, ArchiveProgress] = {}

    def expect(self, pieces_by_stamp: Mapping[str, int]) -> None:
        self._pieces |= pieces_by_stamp

    def finished_by(self, batch: Mapping[str, ArchiveProgress]) -> list[WholeArchive]:
        """The archives of which that batch brought the last rows."""
        finished = []
        for stamp, more in batch.items():
            if stamp not in self._pieces:
                continue
            total = self._progress.setdefault(stamp, ArchiveProgress())
            total.usable += more.usable
            total.rejected += more.rejected
            total.pieces_ended += more.pieces_ended
            total.rows_of_those += more.rows_of_those
            total.example = more.example or total.example
            rows = total.usable + total.rejected
            if total.pieces_ended < self._pieces[stamp] or rows < total.rows_of_those:
                continue
            del self._pieces[stamp], self._progress[stamp]
            # One with enough rejections to fail a run must fail the next run too.
            if total.example and total.rejected <= limits.REJECTED_SHARE * rows:
                sample_id, location = total.example
                sized = location._replace(archive_size=total.usable)
                finished.append(WholeArchive(sample_id, sized))
        return finished


def note_sizes(archives: list[WholeArchive], stored: Mapping[str, Sample], change: Change) -> None:
    """Has the change also write each archive's size into one of its locations."""
    for sample_id, sized in archives:
        if sample := change.samples.get(sample_id) or stored.get(sample_id):
            locations = tuple(
                each._replace(archive_size=sized.archive_size)
                if (each.stamp, each.uri) == (sized.stamp, sized.uri)
                else each
                for each in sample.locations
            )
            change.samples[sample_id] = replace(sample, locations=locations)
