"""A shard's samples with one representative in place of each burst."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raykb.search.blocks import Block
from raykb.search.bursts import ALONE, Bursts
from raykb.shards.data import ShardData

if TYPE_CHECKING:
    from raykb.search.approximate import IndexedBlocks

_ROWS_AT_ONCE = 4096


class _Thinned(NamedTuple):
    whole: Block
    kept: Block  # Without the repeats.
    rows: np.ndarray  # The rows of the samples that are in a burst, ascending.
    numbers: np.ndarray  # The burst number of each of those.


class DistinctShardData(ShardData):
    def __init__(
        self, whole: ShardData, bursts: Bursts, earlier: "DistinctShardData | None"
    ) -> None:
        """`earlier` is another version with the same bursts, whose work is not done again."""
        done = {id(each.whole): each for each in earlier._thinned} if earlier else {}
        self._thinned: list[_Thinned] = [
            done.get(id(block)) or _thin(block, bursts) for block in whole.blocks
        ]
        blocks = [each.kept for each in self._thinned if len(each.kept)]

        def indexed(name: str) -> list["IndexedBlocks"]:
            parts = (part.narrowed(blocks) for part in whole.indexed(name))
            return [part for part in parts if part.blocks]

        # Moments are summed over whichever are fewer: the samples that stay, or those that go.
        most_stay = 2 * sum(map(len, blocks)) > sum(map(len, whole.blocks))
        super().__init__(
            blocks, whole.dimension, earlier or (whole if most_stay else None), indexed
        )

    def burst_numbers(self, rows: np.ndarray) -> np.ndarray:
        """For ascending rows, the number of each one's burst. ALONE for those not held here."""
        numbers = np.full(len(rows), ALONE)
        for each in self._thinned:
            if len(each.rows):
                within = slice(
                    rows.searchsorted(each.rows[0]), rows.searchsorted(each.rows[-1], "right")
                )
                places = each.rows.searchsorted(rows[within])
                is_member = each.rows[places] == rows[within]
                numbers[within] = np.where(is_member, each.numbers[places], ALONE)
        return numbers


def _thin(block: Block, bursts: Bursts) -> _Thinned:
    labels = list(bursts.numbers_by_label)
    label_numbers = pc.index_in(block.samples["label"], pa.array(labels)).fill_null(-1).to_numpy()
    numbers = np.full(len(block), ALONE, np.int32)
    for label_number in np.unique(label_numbers[label_numbers >= 0]):
        members = np.flatnonzero(label_numbers == label_number)
        for start in range(0, len(members), _ROWS_AT_ONCE):
            some = members[start : start + _ROWS_AT_ONCE]
            numbers[some] = bursts.numbers_of(block.vectors(some), labels[label_number])
    in_burst = numbers != ALONE
    representatives = pa.array([burst.representative for burst in bursts.each])
    stays = ~in_burst | pc.is_in(block.samples["id"], representatives).to_numpy(False)
    kept = block if stays.all() else block.where(stays)
    return _Thinned(block, kept, block.samples["row"].to_numpy()[in_burst], numbers[in_burst])
