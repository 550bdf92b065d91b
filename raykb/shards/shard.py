"""One part of a bank in memory, following the bank from version to version."""

import functools
import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import lance
import numpy as np
import pyarrow as pa
import torch

from raykb import vectors
from raykb.bank.index import LEAST_ROWS, Index, search_params
from raykb.bank.snapshot import ROW, Snapshot, file_of, shown
from raykb.errors import RaykbError
from raykb.search.blocks import Block, Matrix, device_for
from raykb.search.bursts import Bursts
from raykb.search.params import SearchParams
from raykb.shards.client import Scope, ShardCall, T
from raykb.shards.data import ShardData
from raykb.shards.distinct import DistinctShardData
from raykb.shards.parts import Part, ShardStatus

if TYPE_CHECKING:  # FAISS is loaded only for a bank with an index.
    from raykb.search.approximate import IndexedBlocks
    from raykb.shards.segments import Segments

# Queries and calibrations may still be using earlier versions. Those share all unchanged data.
_VERSIONS_KEPT = 4
_DISTINCT_KEPT = 8  # Finding one version's bursts may take several.
_READ_BYTES = 2**22


@dataclass(frozen=True)
class _Slice:
    """A shard's rows of one fragment, with the names of the files that they came from."""

    files: dict[str, str]  # By column.
    deletions: str | None
    matrix_rows: np.ndarray  # The row address of each row of the block's matrix.
    block: Block
    has_codes: bool  # Whether the fragment is large enough for an index to cover it.


class _Version(NamedTuple):
    slices: dict[int, _Slice]  # By fragment.
    data: ShardData


class Shard:
    def __init__(self, address: str, part: Part, threads: int | None = None) -> None:
        if threads:
            torch.set_num_threads(threads)
        self._snapshot = Snapshot.open(address)
        self._part = part
        self._versions: dict[int, _Version] = {}
        self._used: dict[int, float] = {}
        self._narrowed: tuple[Scope, ShardData] | None = None
        self._distinct: dict[Scope, DistinctShardData] = {}
        self._loading = threading.Lock()
        self._segments: Segments | None = None
        self._bytes_read = 0

    def run(self, scope: Scope, call: ShardCall[T]) -> T:
        """Runs the call on the samples that this shard has in that scope."""
        return call(self._data_in(scope))

    def _data_in(self, scope: Scope) -> ShardData:
        if scope.bursts:
            return self._distinct_data(scope, scope.bursts)
        data = self._data(scope.version)
        if scope == Scope(scope.version):
            return data
        last = self._narrowed  # Only the latest narrowed scope is kept.
        if not last or last[0] != scope:
            last = self._narrowed = scope, data.narrowed(scope.labels, scope.share)
        return last[1]

    def _distinct_data(self, scope: Scope, bursts: Bursts) -> DistinctShardData:
        whole, held = self._data_in(scope._replace(bursts=None)), self._distinct
        if scope in held:
            return held[scope]
        alike = (each for its, each in reversed(held.items()) if its.bursts == bursts)
        distinct = DistinctShardData(whole, bursts, next(alike, None))
        recent = [pair for pair in held.items() if pair[0].version in self._versions]
        self._distinct = dict([*recent[1 - _DISTINCT_KEPT :], (scope, distinct)])
        return distinct

    def load(self, version: int, params: SearchParams | None = None) -> ShardStatus:
        """Makes a version ready for queries."""
        data = self._data(version)
        size = sum(block.nbytes for block in data.blocks)
        if params:
            size += sum(part.segment.nbytes for part in data.indexed(params.index_name))
        return ShardStatus(data.moments().counts, size, self._bytes_read)

    def warm_up(self, bank: Snapshot) -> None:
        """Compiles the kernels for one query and for a batch, so that no request waits for that."""
        for count in (1, 8):
            queries = np.ones((count, bank.fingerprint.dimension), np.float32)
            self._data(bank.version).search(queries, 1, search_params(bank))

    def _data(self, version: int) -> ShardData:
        held = self._versions.get(version)
        if held is None:
            with self._loading:
                held = self._versions.get(version) or self._read_version(version)
        self._used[version] = time.monotonic()
        return held.data

    def _read_version(self, number: int) -> _Version:
        """Reads only what differs from the nearest version that is already in memory."""
        snapshot = self._snapshot.at(number)
        nearest = min(self._versions, key=lambda other: abs(other - number), default=0)
        held, earlier = self._versions.get(nearest) or ({}, None)
        snapshot.dataset.io_stats_incremental()
        slices = {}
        for fragment in snapshot.fragments:
            if found := self._read_slice(snapshot, fragment, held.get(fragment.fragment_id)):
                slices[fragment.fragment_id] = found
        self._bytes_read += snapshot.dataset.io_stats_incremental().read_bytes
        blocks = [each.block for each in slices.values()]
        indexed = functools.partial(self._indexed, list(slices.values()), snapshot.vector.name)
        version = _Version(
            slices, ShardData(blocks, snapshot.fingerprint.dimension, earlier, indexed)
        )
        recent = sorted(self._versions, key=lambda n: self._used.get(n, 0))[1 - _VERSIONS_KEPT :]
        self._used = {n: self._used.get(n, 0) for n in recent}
        self._versions = {n: self._versions[n] for n in recent} | {number: version}
        return version

    def _indexed(self, slices: list[_Slice], vector: str, name: str) -> list["IndexedBlocks"]:
        from raykb.shards.segments import CodedBlock, Segments

        segments = self._segments
        if not segments or segments.index.name != name:
            segments = self._segments = Segments(Index(self._snapshot.address, name))
        # A GPU searches exactly in less time than a CPU takes with the index.
        coded = (e for e in slices if e.has_codes and not e.block.matrix.vectors.is_cuda)
        return segments.covering(
            [CodedBlock(e.block, e.files[vector], e.matrix_rows) for e in coded]
        )

    def _read_slice(
        self, snapshot: Snapshot, fragment: lance.LanceFragment, held: _Slice | None
    ) -> _Slice | None:
        """This shard's samples of a fragment, or None if it has none.

        `held` is the same slice in another version. Columns whose files are the same are reused.
        """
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
        if held and not np.isin(rows, held.matrix_rows).all():
            held = None
        stale = [name for name in columns if not held or held.files.get(name) != files[name]]
        has_restored_rows = held and not np.isin(rows, held.block.samples["row"].to_numpy()).all()
        if has_restored_rows:
            stale = [name for name in columns if name in stale or name != vector]
        text_columns = [name for name in stale if name != vector]
        table = snapshot.read(fragment, text_columns, offset=start, limit=stop - start)

        samples = {"row": pa.array(rows.copy())}
        if held and not has_restored_rows:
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
            stored = _read_vectors(snapshot, fragment, start, stop)
            matrix = Matrix.of(stored, device_for(stored.nbytes))
            matrix_rows = samples["row"].to_numpy()
        block = Block(matrix, matrix_rows.searchsorted(rows), pa.record_batch(samples))
        _check_finite(block)
        return _Slice(
            files, deletions, matrix_rows, block, fragment.metadata.physical_rows >= LEAST_ROWS
        )


def _check_finite(block: Block) -> None:
    """Release 0.1.0 stored whatever an encoder gave it, so a bank may hold a NaN."""
    is_finite = block.matrix.lengths.isfinite().cpu().numpy()[block.positions]
    if broken := block.samples["id"].filter(~is_finite).to_pylist():
        raise RaykbError(
            f"The vectors of {len(broken):,} samples have a NaN, so the bank can't be searched. "
            f"Take them out with: raykb remove BANK {' '.join(broken[:100])}"
        )


def _read_vectors(
    snapshot: Snapshot, fragment: lance.LanceFragment, start: int, stop: int
) -> np.ndarray:
    """Reads in small steps, because the allocators never give back a large read's buffers."""
    name, dimension = snapshot.vector.name, snapshot.fingerprint.dimension
    matrix, step = np.empty((stop - start, dimension), np.float16), _READ_BYTES // (2 * dimension)
    for first in range(start, stop, step):
        table = snapshot.read(fragment, [name], offset=first, limit=min(step, stop - first))
        matrix[first - start : first - start + step] = vectors.from_arrow(table[name])
    return matrix
