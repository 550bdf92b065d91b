"""Voting on a bank's own samples as if they, and all their copies, were not in it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raykb.records import parse_meta
from raykb.search.bursts import ALONE, Bursts
from raykb.search.moments import Moments
from raykb.search.neighbors import Neighbors
from raykb.shards.sharded_bank import ShardedBank
from raykb.vote.thinning import BurstNeighbors

_FOLDS = 20
_BATCH = 256  # Queries in one search. A server can then fit an edit in between two searches.
_EXTRA_NEIGHBORS, _MOST_NEIGHBORS = 32, 8192  # Beyond k at first, and in all at the most.
# Shares of the usual distance within a class. A neighbor nearer than the first is always a
# near-duplicate, and one beyond the second never is.
_ALWAYS_COPY, _NEVER_COPY = 0.2, 0.6
_GAP = 0.7  # In between, it is one if it is within this share of the next neighbor's distance.


def are_surely_copies(distances: np.ndarray, spread: float) -> np.ndarray:
    return distances <= max(_ALWAYS_COPY * spread, 1e-6)


def near_duplicates(distances: np.ndarray, spread: float) -> int:
    """How many of a query's first neighbors are near-duplicates of it.

    They are far closer than a class's members usually are, or fairly close and set off from all
    the rest. Both measures are the bank's own, so they hold for any encoder.
    """
    close = are_surely_copies(distances, spread)
    close[:-1] |= (distances[:-1] < _NEVER_COPY * spread) & (distances[:-1] < _GAP * distances[1:])
    return int(np.flatnonzero(close).max(initial=-1)) + 1


class Copies(NamedTuple):
    """What shows the same picture as a sample: its near-duplicates, and frames of its burst."""

    neighbors: Neighbors
    counts: Counter[str]  # Those and the sample itself, by label. A burst counts as one.


@dataclass(frozen=True)
class Fold:
    """Some samples, their remaining neighbors, and the moments of the bank without them."""

    numbers: list[int]  # The places of these samples among those that were asked about.
    found: list[Neighbors]
    moments: Moments
    copies: list[Copies]


class _Searched(NamedTuple):
    nearby: BurstNeighbors
    left_out: np.ndarray  # For each of those, whether it must not vote.
    copies: Copies


@dataclass(frozen=True)
class HoldOut:
    """Splits samples into folds, and finds who may vote on each."""

    sharded: ShardedBank
    bursts: Bursts
    moments: Moments  # With each burst as one sample.
    spread: float
    search: Callable[[np.ndarray, int], list[BurstNeighbors]]  # The search that the vote uses.
    group_by: str | None = None  # Samples with the same value of this meta key are left out too.
    # Lets copies vote if they are at least half of a class. When a whole class looks alike, only
    # its members can say whether a sample belongs to it.
    keeps_whole_classes: bool = False

    def folds(
        self, ids: Sequence[str], queries: np.ndarray, k: int, metas: Sequence[str] = ()
    ) -> list[Fold]:
        """Samples that would leave nothing to vote on them are in no fold."""
        searched = self._search(ids, queries, k, metas or ["{}"] * len(ids))
        # In a small bank a sample tilts the space in its own favour, so it is left out of that too.
        count = min(len(ids), math.ceil(_FOLDS * len(ids) / self.moments.counts.total()))
        folds = []
        for fold in range(count):
            numbers = [n for n in range(fold, len(ids), count) if not searched[n].left_out.all()]
            members = [searched[n] for n in numbers]
            if members:
                found = [each.nearby.neighbors[~each.left_out][:k] for each in members]
                copies = [each.copies for each in members]
                folds.append(Fold(numbers, found, self._moments_without(members), copies))
        return folds

    def _search(
        self, ids: Sequence[str], queries: np.ndarray, k: int, metas: Sequence[str]
    ) -> dict[int, _Searched]:
        """Searches deeper for each sample that is left with fewer than k neighbors."""
        searched: dict[int, _Searched] = {}
        waiting, depth = list(range(len(ids))), k + _EXTRA_NEIGHBORS
        distinct = self.moments.counts.total()
        while waiting:
            short = []
            for number, nearby in zip(
                waiting, self._search_in_batches(queries[waiting], depth), strict=True
            ):
                searched[number] = self._leave_out(ids[number], metas[number], nearby)
                found = len(nearby.neighbors)
                has_all = found >= distinct and found != depth
                if (
                    (~searched[number].left_out).sum() < k
                    and not has_all
                    and depth < _MOST_NEIGHBORS
                ):
                    short.append(number)
            waiting, depth = short, min(_MOST_NEIGHBORS, 3 * depth)
        return searched

    def _search_in_batches(self, queries: np.ndarray, k: int) -> Iterator[BurstNeighbors]:
        for start in range(0, len(queries), _BATCH):
            yield from self.search(queries[start : start + _BATCH], k)

    def _leave_out(self, id_: str, meta: str, nearby: BurstNeighbors) -> _Searched:
        nearest, bursts = nearby.neighbors, nearby.bursts
        is_itself = nearest.ids == id_
        others = np.flatnonzero(~is_itself)
        is_copy = np.zeros(len(nearest), bool)
        is_copy[others[: near_duplicates(nearest.distances[others], self.spread)]] = True
        # If it did not find itself, samples that equal it came first, and they share its burst.
        related = np.append(bursts[is_copy], bursts[is_itself.argmax()])
        is_copy |= np.isin(bursts, related[related != ALONE]) & ~is_itself
        left_out = is_itself
        if not (self.keeps_whole_classes and self._make_up_a_class(nearby[is_copy])):
            left_out = is_itself | is_copy
        group = self._group(meta)
        if group:
            left_out = left_out | [self._group(each) == group for each in nearest.metas]
        copies = Copies(nearest[is_copy], nearby[is_copy | is_itself].distinct_labels())
        return _Searched(nearby, left_out, copies)

    def _make_up_a_class(self, copies: BurstNeighbors) -> bool:
        sizes = self.moments.counts
        return any(n >= max(2, sizes[label] / 2) for label, n in copies.distinct_labels().items())

    def _group(self, meta: str) -> str | None:
        return parse_meta(meta).get(self.group_by) if self.group_by else None

    def _moments_without(self, members: Sequence[_Searched]) -> Moments:
        gone = Neighbors.concatenate([e.nearby.neighbors[e.left_out] for e in members], axis=0)
        bursts = np.concatenate([each.nearby.bursts[each.left_out] for each in members])
        alone = gone[bursts == ALONE]
        rows, first = np.unique(alone.rows, return_index=True)
        vectors, labels = self.bursts.representatives(np.unique(bursts[bursts != ALONE]).tolist())
        vectors += list(self.sharded.vectors(rows))
        labels += alone.labels[first].tolist()
        if 0 < len(labels) < self.moments.counts.total():
            return self.moments - Moments.of(np.array(vectors), labels)
        return self.moments
