"""How a bank is split among shards."""

import zlib
from collections import Counter
from typing import NamedTuple

from raykb.bank.snapshot import Snapshot, shown

_MOST_SLICES = 64  # A fragment is cut into no more, so reads stay large with many shards.


class Part(NamedTuple):
    """Which shard this is: `number` counts from 0, and there are `of` in all."""

    number: int = 0
    of: int = 1

    def share(self, fragment_id: int, rows: int) -> range:
        """This shard's rows of a fragment. They depend on nothing else, so no commit moves them."""
        slices = min(self.of, _MOST_SLICES)
        mine = (self.number + zlib.crc32(str(fragment_id).encode())) % self.of
        if mine >= slices:
            return range(0)
        return range(rows * mine // slices, rows * (mine + 1) // slices)


class ShardStatus(NamedTuple):
    """What a shard has in memory for one version."""

    labels: Counter[str]
    bytes_held: int
    bytes_read: int  # Since the shard started.


def bytes_in_memory(snapshot: Snapshot) -> int:
    """About what all shards together hold. The length of labels, uris and meta is sampled."""
    fragments = snapshot.fragments
    rows = [fragment.metadata.physical_rows for fragment in fragments]
    text = sampled = 0.0
    for fragment in fragments[:: 1 + len(fragments) // 8]:
        table = snapshot.read(fragment, ["label", "locations"], limit=64)
        size = sum(column.combine_chunks().nbytes for column in (table["label"], *shown(table)))
        text += size / len(table) * fragment.metadata.physical_rows
        sampled += fragment.metadata.physical_rows
    fixed = 2 * snapshot.fingerprint.dimension + 64  # The vector, its length, the id and the row.
    if snapshot.settings.index:
        fixed += min(128, snapshot.fingerprint.dimension * 3 // 16) + 8
    return round(sum(rows) * (fixed + text / max(1, sampled)))
