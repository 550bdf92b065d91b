"""From each query's neighbors to the scores of the classes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raykb import vectors
from raykb.search.neighbors import Neighbors
from raykb.shards.sharded_bank import ShardedBank
from raykb.vote import ridge
from raykb.vote.options import MAJORITY, RIDGE, VoteOptions
from raykb.vote.space import Space
from raykb.vote.zero_shot import Classes

_ROWS_AT_ONCE = 2**15  # How many neighbors' vectors are fetched at a time.


@dataclass(frozen=True)
class Verdict:
    neighbors: Neighbors  # This query's own: each field is [k].
    weights: np.ndarray  # [k]
    scores: dict[str, float]  # The five best, the best first.
    closeness: np.ndarray  # See `Space.closeness`.

    @property
    def label(self) -> str:
        return next(iter(self.scores))


def best_five(labels: Sequence[str], weights: np.ndarray) -> dict[str, float]:
    """A class's score is the sum of its members' weights. `labels` come nearest first."""
    scores: dict[str, float] = defaultdict(float)
    for label, weight in zip(labels, weights.tolist(), strict=True):
        scores[label] += weight
    # The sort is stable, so a tie goes to the class with the nearest member.
    return dict(sorted(scores.items(), key=lambda item: -item[1])[:5])


def decide(
    queries: np.ndarray,
    found: Sequence[Neighbors],
    options: VoteOptions,
    sharded: ShardedBank,
    space: Space,
    classes: Classes | None,
) -> list[Verdict]:
    """Holds the vote for queries [n, dimension]. `found` has at least one neighbor for each."""
    units = vectors.unit(queries).astype(np.float32)
    found = [each[: options.k] for each in found]
    if options.vote == RIDGE:
        kernel = ridge.AUDIT_KERNEL if options.auditing else ridge.CLASSIFY_KERNEL
        step = max(1, _ROWS_AT_ONCE // options.k)
        parts = (slice(start, start + step) for start in range(0, len(found), step))
        weights = [
            each
            for part in parts
            for each in _ridge(units[part], found[part], sharded, space, kernel)
        ]
    else:
        weights = [np.full(len(each), (options.vote == MAJORITY) / len(each)) for each in found]
    if classes:
        scores = [best_five(classes.labels, cosines) for cosines in units @ classes.vectors.T]
    else:
        scores = list(map(best_five, (each.labels.tolist() for each in found), weights))
    return list(map(Verdict, found, weights, scores, space.closeness(units)))


def _ridge(
    queries: np.ndarray,
    found: Sequence[Neighbors],
    sharded: ShardedBank,
    space: Space,
    kernel: ridge.Kernel,
) -> list[np.ndarray]:
    rows = np.unique(np.concatenate([each.rows for each in found]))
    mapped = space.map(sharded.vectors(rows))
    return [
        ridge.weights(query, mapped[rows.searchsorted(each.rows)], kernel)
        * [space.factors.get(label, 1.0) for label in each.labels]
        for query, each in zip(space.map(queries), found, strict=True)
    ]
