"""Approximate top-k: FAISS proposes candidates from a few lists, and float64 decides among them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import faiss
import numpy as np
import torch

from raykb.search import exact, scoring
from raykb.search.blocks import Block, Matrix, first_picks
from raykb.search.neighbors import Neighbors
from raykb.search.params import SearchParams
from raykb.search.quantiser import Quantiser
from raykb.search.scoring import ScaledQueries
from raykb.search.threads import thread_map

_CANDIDATES_AT_ONCE = 2**16  # On one thread.


@dataclass(frozen=True, eq=False)
class Segment:
    """The codes of some matrices in one FAISS index. It never changes, so versions share it."""

    quantiser: Quantiser
    keys: list[object]  # The `Matrix.key` of each, in order.
    firsts: np.ndarray  # [matrices + 1]: where each starts in the index, and last the total.
    index: Any
    nbytes: int

    @classmethod
    def of(cls, quantiser: Quantiser, parts: Iterable[tuple[Matrix, np.ndarray]]) -> "Segment":
        """Builds it from matrices and their codes, uint8 [rows, bytes]."""
        plain, keys, firsts = quantiser.empty_index(), [], [0]
        for matrix, codes in parts:
            plain.add_sa_codes(codes, np.arange(firsts[-1], firsts[-1] + len(codes)))
            keys.append(matrix.key)
            firsts.append(firsts[-1] + len(codes))
        index = faiss.IndexIVFPQFastScan(plain)
        index.orig_invlists = None
        index.referenced_objects = [plain.referenced_objects]  # It borrows the lists' centers.
        return cls(quantiser, keys, np.array(firsts), index, firsts[-1] * (plain.code_size + 8))


class IndexedBlocks:
    """A segment as one version sees it, without the rows that are no longer samples."""

    def __init__(self, segment: Segment, blocks: Sequence[Block]) -> None:
        held = {block.matrix.key: block for block in blocks}
        numbers = [number for number, key in enumerate(segment.keys) if key in held]
        self.segment = segment
        self.blocks = [held[segment.keys[number]] for number in numbers]
        self._firsts = segment.firsts[numbers]
        # Adding its block's shift to a row's number in the index gives its pick.
        self._shifts = first_picks(self.blocks)[:-1] - self._firsts
        self._total = sum(map(len, self.blocks))
        self._selector = None
        if self._total < segment.firsts[-1]:
            live = np.zeros(segment.firsts[-1], bool)
            for block, first in zip(self.blocks, self._firsts, strict=True):
                rows = slice(0, len(block)) if block.is_whole else block.positions
                live[first:][rows] = True
            self._bitmap = np.packbits(live, bitorder="little")
            self._selector = faiss.IDSelectorBitmap(self._bitmap)

    def narrowed(self, blocks: Sequence[Block]) -> "IndexedBlocks":
        return IndexedBlocks(self.segment, blocks)

    def search(self, queries: np.ndarray, k: int, params: SearchParams) -> Neighbors:
        lists, count = params.for_k(k)
        if 4 * count > self._total:
            return exact.search(self.blocks, queries, k)

        def search_part(part: np.ndarray) -> Neighbors:
            prepared = ScaledQueries.of(part, torch.device("cpu"))
            picks = self._propose(prepared, lists, count)
            found = scoring.nearest(
                self.blocks, picks, scoring.cosines(self.blocks, prepared, picks), k
            )
            short = np.isinf(found.distances[:, -1])  # Queries whose lists held fewer than k.
            if short.any():
                found[short] = exact.search(self.blocks, part[short], k)
            return found

        step = max(
            1, min(_CANDIDATES_AT_ONCE // count, math.ceil(len(queries) / torch.get_num_threads()))
        )
        if len(queries) <= step:
            return search_part(queries)
        parts = (queries[start : start + step] for start in range(0, len(queries), step))
        return Neighbors.concatenate(list(thread_map(search_part, parts)), axis=0)

    def _propose(self, queries: ScaledQueries, lists: int, count: int) -> torch.Tensor:
        """Picks [queries, count] from the nearest lists, with -1 where those have too few."""
        quantiser, index = self.segment.quantiser, self.segment.index
        # With torch and not NumPy, as `thread_map` controls only torch's threads and FAISS's.
        centered = queries.units() - torch.from_numpy(quantiser.mean)
        projected = (centered @ torch.from_numpy(quantiser.projection)).numpy()
        settings = faiss.SearchParametersIVF(nprobe=min(lists, index.nlist), sel=self._selector)
        threads = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(1)
        _, numbers = index.search(projected, count, params=settings)
        faiss.omp_set_num_threads(threads)
        if not self._shifts.any():
            return torch.from_numpy(numbers)
        picks = numbers + self._shifts[self._firsts.searchsorted(numbers, "right") - 1]
        return torch.from_numpy(np.where(numbers < 0, -1, picks))
