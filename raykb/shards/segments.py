"""Which of a shard's rows are in which FAISS index, as fragments come and go."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raykb.bank.index import Index
from raykb.search.approximate import IndexedBlocks, Segment
from raykb.search.blocks import Block

_MOST_SEGMENTS = 3


class CodedBlock(NamedTuple):
    """A block whose fragment is large enough to have codes."""

    block: Block
    data_file: str
    rows: np.ndarray  # The row address of each row of the block's matrix.


class Segments:
    """A shard's FAISS indexes. One can't grow, so new fragments get another, up to a few."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self._segments: list[Segment] = []  # The largest first.
        self._lock = threading.Lock()

    def covering(self, parts: Sequence[CodedBlock]) -> list[IndexedBlocks]:
        """Indexes those blocks. It keeps segments that are over half in use, and reads the rest."""
        with self._lock:
            sizes = {part.block.matrix.key: len(part.rows) for part in parts}
            kept = [
                segment
                for segment in self._segments
                if 2 * sum(sizes.get(key, 0) for key in segment.keys) > segment.firsts[-1]
            ]
            # Each segment costs a search, so small ones are merged with the new rows.
            new = _outside(parts, kept)
            while new and kept:
                is_small = kept[-1].firsts[-1] <= sum(len(part.rows) for part in new)
                if len(kept) < _MOST_SEGMENTS and not is_small:
                    break
                kept.pop()
                new = _outside(parts, kept)
            if new:
                codes = ((p.block.matrix, self.index.read(p.data_file, p.rows)) for p in new)
                kept.append(Segment.of(self.index.quantiser, codes))
            self._segments = kept
            return [IndexedBlocks(segment, [part.block for part in parts]) for segment in kept]


def _outside(parts: Sequence[CodedBlock], segments: Sequence[Segment]) -> list[CodedBlock]:
    keys = {key for segment in segments for key in segment.keys}
    return [part for part in parts if part.block.matrix.key not in keys]
