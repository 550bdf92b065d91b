"""The samples that one shard holds for one version, and all that it can be asked about them."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raykb.search import exact
from raykb.search.blocks import Block
from raykb.search.bursts import ALONE
from raykb.search.moments import Moments
from raykb.search.neighbors import Neighbors, merge
from raykb.search.params import SearchParams
from raykb.search.threads import thread_map
from raykb.shards.sharded_bank import Probe

if TYPE_CHECKING:
    from raykb.search.approximate import IndexedBlocks


class ShardData:
    def __init__(
        self,
        blocks: Sequence[Block],
        dimension: int,
        earlier: "ShardData | None" = None,
        indexed: Callable[[str], Sequence["IndexedBlocks"]] = lambda _: (),
    ) -> None:
        """`earlier` is another version, whose moments are updated so that few vectors are summed.

        `indexed` takes an index's name, and gives the blocks that it covers.
        """
        self.indexed = functools.lru_cache(1)(indexed)
        self.blocks = blocks
        self.dimension = dimension
        self._moments: Moments | None = None
        if earlier and earlier._moments and earlier.dimension == dimension:
            removed, added = _differing(earlier.blocks, blocks), _differing(blocks, earlier.blocks)
            if removed and added:  # A merge of fragments moves many rows, and changes none.
                removed, added = _not_among(removed, added), _not_among(added, removed)
            self._moments = earlier._moments - self._sum(removed) + self._sum(added)

    def narrowed(self, labels: frozenset[str] | None, share: float) -> "ShardData":
        """Only the samples with those labels, and of those a random share."""
        blocks = []
        for block in self.blocks:
            chosen = np.ones(len(block), bool)
            if labels is not None:
                chosen &= pc.is_in(block.samples["label"], pa.array(labels, pa.string())).to_numpy(
                    False
                )
            if share < 1:
                # Chosen by the end of the id, because probes are chosen by its start.
                ends = pc.utf8_slice_codeunits(block.samples["id"], -8)
                chosen &= pc.less(ends, f"{int(share * 16**8):08x}").to_numpy(False)
            blocks.append(block.where(chosen))
        return ShardData([block for block in blocks if len(block)], self.dimension)

    def search(self, queries: np.ndarray, k: int, params: SearchParams | None) -> Neighbors:
        """Uses the index that `params` names for the samples it covers, and is exact elsewhere."""
        indexed = self.indexed(params.index_name) if params else ()
        found = [part.search(queries, k, params) for part in indexed if params]
        covered = {block.matrix for part in indexed for block in part.blocks}
        rest = [block for block in self.blocks if block.matrix not in covered]
        for device in {block.matrix.vectors.device for block in rest}:
            together = [block for block in rest if block.matrix.vectors.device == device]
            found.append(exact.search(together, queries, k))
        return merge(found or [Neighbors.none(len(queries))], k)

    def vectors(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of ascending rows, those that this shard holds, and their vectors [rows, dimension]."""
        found, vectors = [rows[:0]], [np.empty((0, self.dimension), np.float16)]
        for block in self.blocks:
            held = block.samples["row"].to_numpy()
            wanted = rows[rows.searchsorted(held[0]) : rows.searchsorted(held[-1], "right")]
            if len(wanted):  # A block is one range of rows, so all of those are its own.
                found.append(wanted)
                vectors.append(block.vectors(held.searchsorted(wanted)))
        return np.concatenate(found), np.concatenate(vectors)

    def burst_numbers(self, rows: np.ndarray) -> np.ndarray:
        """In a scope without bursts, every sample is alone."""
        return np.full(len(rows), ALONE)

    def moments(self) -> Moments:
        self._moments = self._moments or self._sum(self.blocks)
        return self._moments

    def probes(self, count: int, after: str, label: str | None) -> list[Probe]:
        """The samples with the smallest ids above `after`, of one label if given, in any order."""
        first: list[tuple[str, int, int]] = []  # An id, its block's number, and its place there.
        for owner, block in enumerate(self.blocks):
            ids = block.samples["id"]
            chosen = pc.greater(ids, after)
            if len(first) == count:
                chosen = pc.and_(chosen, pc.less(ids, first[-1][0]))
            if label is not None:
                chosen = pc.and_(chosen, pc.equal(block.samples["label"], label))
            numbers = pc.indices_nonzero(chosen)
            if len(numbers):
                numbers = numbers.take(pc.bottom_k_unstable(ids.take(numbers), count))
                found = zip(ids.take(numbers).to_pylist(), numbers.to_pylist(), strict=True)
                first = sorted(first + [(id_, owner, number) for id_, number in found])[:count]
        probes: list[Probe] = []
        for owner in {owner for _, owner, _ in first}:
            block, own = self.blocks[owner], np.array([n for _, its, n in first if its == owner])
            texts = (
                block.samples[name].take(own).to_pylist() for name in ("id", "label", "uri", "meta")
            )
            probes += map(Probe, *texts, block.vectors(own))
        return probes

    def _sum(self, blocks: Sequence[Block]) -> Moments:
        def of(tile: tuple[Block, slice]) -> Moments:
            block, rows = tile
            return Moments.of(block.vectors(rows), block.samples["label"][rows].to_pylist())

        tiles = ((each, slice(n, n + 4096)) for each in blocks for n in range(0, len(each), 4096))
        return sum(thread_map(of, tiles), Moments.empty(self.dimension))


def _differing(blocks: Sequence[Block], others: Sequence[Block]) -> list[Block]:
    """The samples of `blocks` that `others` lacks, or has under another label."""
    others_by_matrix = {id(block.matrix): block for block in others}
    differing = []
    for block in blocks:
        other = others_by_matrix.get(id(block.matrix))
        if other is None:
            differing.append(block)
        elif other is not block:
            numbers = other.positions.searchsorted(block.positions).clip(max=len(other) - 1)
            same_label = pc.equal(other.samples["label"].take(numbers), block.samples["label"])
            same = (other.positions[numbers] == block.positions) & same_label.to_numpy(False)
            differing.append(block.where(~same))
    return [block for block in differing if len(block)]


def _not_among(blocks: Sequence[Block], others: Sequence[Block]) -> list[Block]:
    """As `_differing`, but by content, so it also recognises samples in another matrix."""

    def keys(block: Block) -> pa.Array:
        # An image encoded twice may differ in its last bits, and then so does its length.
        lengths = pa.array(block.matrix.lengths.cpu().numpy()[block.positions].view(np.int64))
        parts = block.samples["id"], lengths.cast(pa.string()), block.samples["label"]
        return pc.binary_join_element_wise(*parts, " ")

    known = pc.is_in(*(pa.chunked_array(map(keys, each)) for each in (blocks, others))).to_numpy()
    parts = np.split(~known, np.cumsum([len(block) for block in blocks])[:-1])
    return [block.where(part) for block, part in zip(blocks, parts, strict=True)]
