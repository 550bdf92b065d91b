"""Keeping a burst from crowding all other samples out of a query's neighbors."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from raykb.search.bursts import ALONE, Bursts
from raykb.search.neighbors import Neighbors, merge
from raykb.shards.sharded_bank import ShardedBank

_MOST_VOTERS_OF_A_BURST = 2
_CROWDED = 0.25  # The share of the neighbors that may be dropped without a second search.


@dataclass(frozen=True)
class BurstNeighbors:
    """One query's neighbors, and the number of each one's burst."""

    neighbors: Neighbors
    bursts: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "BurstNeighbors":
        return BurstNeighbors(self.neighbors[chosen], self.bursts[chosen])

    def distinct_labels(self) -> Counter[str]:
        """How many neighbors have each label. A burst counts as one."""
        is_counted = self.bursts == ALONE
        is_counted[np.unique(self.bursts, return_index=True)[1]] = True
        return Counter(self.neighbors.labels[is_counted])


def with_bursts(sharded: ShardedBank, bursts: Bursts, found: Neighbors) -> list[BurstNeighbors]:
    """Splits a search's result by query, and looks up the burst of each neighbor."""
    numbers = sharded.distinct(bursts).burst_numbers(found.rows)
    return [BurstNeighbors(found[query], numbers[query]) for query in range(len(found))]


def thinned(
    sharded: ShardedBank, bursts: Bursts, queries: np.ndarray, found: Neighbors
) -> list[BurstNeighbors]:
    """`found` with only the nearest frames of each burst, and farther samples in their place."""
    nearby = with_bursts(sharded, bursts, found)
    if not bursts:
        return nearby
    k = found.rows.shape[1]
    nearby = list(map(_nearest_of_each_burst, nearby))
    crowded = [n for n, each in enumerate(nearby) if len(each.bursts) < (1 - _CROWDED) * k]
    if crowded:
        farther = sharded.distinct(bursts).search(queries[crowded], k)
        pooled = merge([found[crowded], farther], 2 * k)
        for number, each in zip(crowded, with_bursts(sharded, bursts, pooled), strict=True):
            firsts = np.sort(np.unique(each.neighbors.rows, return_index=True)[1])
            nearby[number] = _nearest_of_each_burst(each[firsts])
    return nearby


def _nearest_of_each_burst(nearby: BurstNeighbors) -> BurstNeighbors:
    bursts = nearby.bursts
    order = bursts.argsort(kind="stable")
    ranks = np.empty(len(bursts), int)  # Of each neighbor within its burst.
    ranks[order] = np.arange(len(bursts)) - bursts[order].searchsorted(bursts[order])
    return nearby[(bursts == ALONE) | (ranks < _MOST_VOTERS_OF_A_BURST)]
