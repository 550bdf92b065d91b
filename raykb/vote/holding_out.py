"""Voting on a bank's own samples as if they, and their near-duplicates, were not in it."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from raykb.search.corpus import Corpus
from raykb.search.moments import Moments
from raykb.search.neighbors import Neighbors
from raykb.vote.space import Space

_FOLDS = 20
_BATCH = 256  # Of one search, so that a server can put an edit between two.
_SPARE, _DEEPEST = 32, 8192  # Neighbors searched beyond k at first, and in all.
# As shares of the usual distance within a class: always a near-duplicate, and never one.
_SURELY, _POSSIBLY = 0.2, 0.6
_GAP = 0.7


def near_duplicates(distances: np.ndarray, spread: float) -> int:
    """How many of a query's first neighbors are near-duplicates of it.

    They are far closer than a class's members usually are, or fairly close and set off from all
    the rest. Both measures are the bank's own, so they hold for any encoder.
    """
    close = distances <= max(_SURELY * spread, 1e-6)
    close[:-1] |= (distances[:-1] < _POSSIBLY * spread) & (distances[:-1] < _GAP * distances[1:])
    return int(np.flatnonzero(close).max(initial=-1)) + 1


@dataclass(frozen=True)
class HeldOut:
    """Some samples, their remaining neighbors, and the space of the bank without them."""

    numbers: list[int]
    found: list[Neighbors]
    space: Space
    duplicates: list[Neighbors]  # Each one's near-duplicates.


@dataclass(frozen=True)
class HoldingOut:
    corpus: Corpus
    moments: Moments
    spread: float
    group_by: str | None = None
    # Where all of a class look alike, only they can say whether a sample is one of them.
    spares_classes: bool = False

    def folds(
        self, ids: Sequence[str], queries: np.ndarray, k: int, metas: Sequence[str] = ()
    ) -> list[HeldOut]:
        """Samples that would leave nothing to vote on them are in no fold."""
        searched = self._search(ids, queries, k, metas or ["{}"] * len(ids))
        # A sample shapes a small bank's space enough to flatter itself, so it leaves that too.
        count = min(len(ids), math.ceil(_FOLDS * len(ids) / self.moments.counts.total()))
        folds = []
        for fold in range(count):
            numbers = [n for n in range(fold, len(ids), count) if not searched[n][1].all()]
            if numbers:
                gone = [searched[n][0][searched[n][1]] for n in numbers]
                folds.append(
                    HeldOut(
                        numbers,
                        [searched[n][0][~searched[n][1]][:k] for n in numbers],
                        self._space_without(Neighbors.concatenate(gone, axis=0)),
                        [searched[n][2] for n in numbers],
                    )
                )
        return folds

    def _search(
        self, ids: Sequence[str], queries: np.ndarray, k: int, metas: Sequence[str]
    ) -> dict[int, tuple[Neighbors, np.ndarray, Neighbors]]:
        """For each sample its neighbors, which of them to leave out, and its near-duplicates."""
        searched, waiting, depth = {}, list(range(len(ids))), k + _SPARE
        while waiting:
            short = []
            for number, nearest in zip(waiting, self._each(queries[waiting], depth), strict=True):
                left_out = nearest.ids == ids[number]
                others = np.flatnonzero(~left_out)
                copies = near_duplicates(nearest.distances[others], self.spread)
                if not (self.spares_classes and self._are_a_class(nearest.labels[others[:copies]])):
                    left_out[others[:copies]] = True
                if group := self._group(metas[number]):
                    left_out |= [self._group(meta) == group for meta in nearest.metas]
                searched[number] = nearest, left_out, nearest[others[:copies]]
                if (~left_out).sum() < k and len(nearest) == depth < _DEEPEST:
                    short.append(number)
            waiting, depth = short, min(_DEEPEST, 3 * depth)
        return searched

    def _each(self, queries: np.ndarray, k: int) -> Iterator[Neighbors]:
        for start in range(0, len(queries), _BATCH):
            found = self.corpus.search(queries[start : start + _BATCH], k)
            yield from (found[row] for row in range(len(found)))

    def _are_a_class(self, labels: np.ndarray) -> bool:
        sizes = self.moments.counts
        return any(count >= max(2, sizes[label] / 2) for label, count in Counter(labels).items())

    def _group(self, meta: str) -> str | None:
        return json.loads(meta).get(self.group_by) if self.group_by else None

    def _space_without(self, gone: Neighbors) -> Space:
        rows, first = np.unique(gone.rows, return_index=True)
        if 0 < len(rows) < self.moments.counts.total():
            return Space.of(
                self.moments - Moments.of(self.corpus.vectors(rows), gone.labels[first].tolist())
            )
        return Space.of(self.moments)
