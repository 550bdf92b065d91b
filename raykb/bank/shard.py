"""One part of a bank in memory, following the bank from version to version."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import lance
import numpy as np
import pyarrow as pa
import torch

from raykb import vectors
from raykb.bank.parts import Holding, Part
from raykb.bank.snapshot import ROW, Snapshot, count_labels, file_of, shown
from raykb.search import exact
from raykb.search.neighbors import Neighbors

_VERSIONS_KEPT = 3  # Queries on the last version overlap with loading the next.


@dataclass(frozen=True)
class _Slice:
    """A shard's rows of one fragment, with the names of the files that they came from."""

    files: dict[str, str]
    deletions: str | None
    matrix_rows: np.ndarray
    block: exact.Block


class Shard:
    def __init__(self, address: str, part: Part, threads: int | None = None) -> None:
        if threads:
            torch.set_num_threads(threads)
        self._snapshot = Snapshot.open(address)
        self._part = part
        self._versions: dict[int, dict[int, _Slice]] = {}
        self._loading = threading.Lock()
        self._bytes_read = 0

    def search(self, queries: np.ndarray, k: int, version: int) -> Neighbors:
        return exact.search(self._blocks(version), queries, k)

    def load(self, version: int) -> Holding:
        """Makes a version ready for queries."""
        blocks = self._blocks(version)
        labels = count_labels(block.samples for block in blocks)
        return Holding(labels, sum(block.nbytes for block in blocks), self._bytes_read)

    def _blocks(self, version: int) -> Sequence[exact.Block]:
        slices = self._versions.get(version)
        if slices is None:
            with self._loading:
                slices = self._versions.get(version) or self._read_version(version)
        return [each.block for each in slices.values()]

    def _read_version(self, version: int) -> dict[int, _Slice]:
        snapshot = self._snapshot.at(version)
        held = next(reversed(self._versions.values()), {})
        snapshot.dataset.io_stats_incremental()
        slices = {
            fragment.fragment_id: found
            for fragment in snapshot.dataset.get_fragments()
            if (found := self._read_slice(snapshot, fragment, held.get(fragment.fragment_id)))
        }
        self._bytes_read += snapshot.dataset.io_stats_incremental().read_bytes
        self._versions = dict([*self._versions.items(), (version, slices)][-_VERSIONS_KEPT:])
        return slices

    def _read_slice(
        self, snapshot: Snapshot, fragment: lance.LanceFragment, held: _Slice | None
    ) -> _Slice | None:
        share = self._part.share(fragment.fragment_id, fragment.metadata.physical_rows)
        if not share:
            return None
        vector = snapshot.vector.name
        columns = (vector, "id", "label", "locations")
        files = {name: file_of(fragment, snapshot.dataset, name) for name in columns}
        deletions = fragment.deletion_file()
        if held and (held.files, held.deletions) == (files, deletions):
            return held

        # Lance's offsets skip deleted rows, and a share counts them.
        live = snapshot.read(fragment, [])[ROW].to_numpy()
        start, stop = np.searchsorted(live & 0xFFFFFFFF, [share.start, share.stop]).tolist()
        rows = live[start:stop]
        if not len(rows):
            return None
        # Going back to an older version can bring rows that are not held.
        if held and not np.isin(rows, held.block.samples["row"].to_numpy()).all():
            held = None
        stale = [name for name in columns if not held or held.files.get(name) != files[name]]
        table = snapshot.read(fragment, stale, offset=start, limit=stop - start)

        samples = {"row": pa.array(rows.copy())}
        if held:
            kept = held.block.samples
            if len(kept) > len(rows):
                kept = kept.filter(np.isin(kept["row"].to_numpy(), rows))
            samples = dict(zip(kept.schema.names, kept.columns, strict=True))
        samples |= {name: table[name].combine_chunks() for name in ("id", "label") if name in stale}
        if "locations" in stale:
            samples["uri"], samples["meta"] = (each.combine_chunks() for each in shown(table))
        if held and vector not in stale:
            matrix, matrix_rows = held.block.matrix, held.matrix_rows
        else:
            matrix = exact.Matrix.of(vectors.from_arrow(table[vector]))
            matrix_rows = samples["row"].to_numpy()
        block = exact.Block(matrix, matrix_rows.searchsorted(rows), pa.record_batch(samples))
        return _Slice(files, deletions, matrix_rows, block)
