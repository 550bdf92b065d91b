"""Exact top-k: a fast float32 pass picks candidates, and float64 decides among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from raykb import vectors as vector_math
from raykb.search.neighbors import Neighbors, merge

_TILE = 4096  # Rows widened to float32 at a time.
_SPARE = 16  # Candidates beyond k, which nearly always cover float32's rounding.
_CANDIDATES = 2**17  # At a time, over all queries.


@dataclass(frozen=True)
class Matrix:
    vectors: torch.Tensor  # float16 [rows, dimension]
    scales: torch.Tensor  # float32 [rows]: 1 / length, as float16 misses unit length slightly.

    @classmethod
    def of(cls, vectors: np.ndarray) -> "Matrix":
        tensor, lengths = torch.from_numpy(vectors), torch.empty(len(vectors))
        # Small tiles and one output: large temporaries between small results would split the heap.
        for tile, out in zip(tensor.split(256), lengths.split(256), strict=True):
            torch.linalg.vector_norm(tile.float(), dim=1, out=out)
        return cls(tensor, lengths.reciprocal_())


@dataclass(frozen=True)
class Block:
    """Samples that are held together."""

    matrix: Matrix
    positions: np.ndarray  # The matrix rows that are samples, ascending. The rest were removed.
    samples: pa.RecordBatch  # For each of those: id, label, uri, meta, row.

    def __len__(self) -> int:
        return len(self.positions)

    def where(self, chosen: np.ndarray) -> "Block":
        return Block(self.matrix, self.positions[chosen], self.samples.filter(chosen))

    def vectors(self, numbers: np.ndarray | slice) -> np.ndarray:
        return self.matrix.vectors.numpy()[self.positions[numbers]]

    @property
    def nbytes(self) -> int:
        arrays = self.matrix.vectors, self.matrix.scales, self.positions, self.samples
        return int(sum(array.nbytes for array in arrays))


def search(blocks: Sequence[Block], queries: np.ndarray, k: int, count: int = 0) -> Neighbors:
    """Each query's k nearest samples, or all samples if there are fewer."""
    total = sum(map(len, blocks))
    count = min(count or k + _SPARE, total)
    step = max(1, min(1024, _CANDIDATES // max(1, count)))
    if len(queries) > step:
        starts = range(0, len(queries), step)
        parts = [search(blocks, queries[start : start + step], k, count) for start in starts]
        return Neighbors.concatenate(parts, axis=0)

    units = vector_math.unit(queries)
    scores, picks = _candidates(blocks, torch.from_numpy(units).float(), count)
    if count < total:
        # A sample left out scored below the last candidate. It can be among the true k nearest
        # only if that candidate is within the worst rounding error of the k-th.
        rounding = 2 * queries.shape[1] * np.finfo(np.float32).eps
        unsure = scores[:, k - 1] - scores[:, -1] <= rounding
        if unsure.any():
            sure = merge([_score_exactly(blocks, units[~unsure], picks[~unsure])], k)
            again = search(blocks, queries[unsure], k, 4 * count)
            order = np.argsort(np.argsort(unsure, kind="stable"))
            return Neighbors.concatenate([sure, again], axis=0)[order]
    return merge([_score_exactly(blocks, units, picks)], k)


def _tiles(blocks: Sequence[Block]) -> Iterator[torch.Tensor]:
    """The samples' unit vectors in float32, in order, a cache's worth at a time."""
    for block in blocks:
        vectors, scales = block.matrix.vectors, block.matrix.scales
        for start in range(0, len(block), _TILE):
            rows: slice | torch.Tensor = slice(start, start + _TILE)
            if len(block) < len(vectors):
                rows = torch.from_numpy(block.positions[start : start + _TILE])
            yield vectors[rows].float().mul_(scales[rows, None])


def _candidates(
    blocks: Sequence[Block], queries: torch.Tensor, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best float32 scores, descending, and their samples' numbers: both [queries, count]."""
    best = torch.empty(len(queries), 0)
    picks = torch.empty(len(queries), 0, dtype=torch.long)
    first = 0
    for tile in _tiles(blocks):
        scores, columns = (queries @ tile.T).topk(min(count, len(tile)), sorted=False)
        pooled = torch.cat([best, scores], dim=1)
        best, order = pooled.topk(min(count, pooled.shape[1]))
        picks = torch.cat([picks, columns + first], dim=1).gather(1, order)
        first += len(tile)
    return best.numpy(), picks.numpy()


def _score_exactly(blocks: Sequence[Block], queries: np.ndarray, picks: np.ndarray) -> Neighbors:
    found = Neighbors(*(np.empty(picks.shape, t) for t in ("U32", "f8", "O", "O", "O", "u8")))
    starts = np.cumsum([0, *map(len, blocks)])
    owners = np.searchsorted(starts, picks, side="right") - 1
    for owner in np.unique(owners):
        block, cells = blocks[owner], np.nonzero(owners == owner)
        numbers = picks[cells] - starts[owner]
        samples = block.samples.take(numbers)
        columns = found.ids, found.labels, found.uris, found.metas, found.rows
        for column, name in zip(columns, ("id", "label", "uri", "meta", "row"), strict=True):
            column[cells] = samples[name].to_numpy(zero_copy_only=False)
        found.distances[cells] = _distances(
            block.matrix, block.positions[numbers], queries, cells[0]
        )
    return found


def _distances(
    matrix: Matrix, positions: np.ndarray, queries: np.ndarray, askers: np.ndarray
) -> np.ndarray:
    """1 − cosine between each of those matrix rows and the query that asks for it."""
    cosines = np.empty(len(positions))
    for start in range(0, len(positions), 256):
        pairs = slice(start, start + 256)
        stored = matrix.vectors[torch.from_numpy(positions[pairs])].double().numpy()
        # A sum along one row gives the same bits in any batch, which a matrix product does not.
        lengths = np.sqrt((stored * stored).sum(axis=1))
        cosines[pairs] = (stored * queries[askers[pairs]]).sum(axis=1) / lengths
    return np.maximum(1 - cosines, 0)
