"""From each query's neighbors to the scores of the classes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from raykb import vectors
from raykb.search.neighbors import Neighbors
from raykb.shards.sharded_bank import ShardedBank
from raykb.vote import ridge
from raykb.vote.names import Names
from raykb.vote.options import MAJORITY, RIDGE, VoteOptions
from raykb.vote.space import Space
from raykb.vote.zero_shot import Classes

_ROWS_AT_ONCE = 2**15  # How many neighbors' vectors are fetched at a time.
_BEST = 5
_NO_AGREEMENT = np.full(2, np.nan)


@dataclass(frozen=True)
class Verdict:
    neighbors: Neighbors  # This query's own: each field is [k].
    weights: np.ndarray  # [k]
    scores: dict[str, float]  # The five best, the best first.
    closeness: np.ndarray  # See `Space.closeness`.
    name_scores: dict[str, float] = field(default_factory=dict)  # The names' part of `scores`.
    # See `Names.agreement`. NaN unless the winner has a name.
    agreement: np.ndarray = field(default_factory=lambda: _NO_AGREEMENT)

    @property
    def label(self) -> str:
        return next(iter(self.scores))


def by_class(labels: Sequence[str], weights: np.ndarray) -> dict[str, float]:
    """The sum of each class's weights. `labels` come nearest first."""
    scores: dict[str, float] = defaultdict(float)
    for label, weight in zip(labels, weights.tolist(), strict=True):
        scores[label] += weight
    return scores


def best_five(scores: Mapping[str, float]) -> dict[str, float]:
    # The sort is stable, so a tie goes to the class with the nearest member.
    return dict(sorted(scores.items(), key=lambda item: -item[1])[:_BEST])


def decide(
    queries: np.ndarray,
    found: Sequence[Neighbors],
    options: VoteOptions,
    sharded: ShardedBank,
    space: Space,
    *,
    classes: Classes | None,
    names: Names | None,
) -> list[Verdict]:
    """Holds the vote for queries [n, dimension]. `found` has at least one neighbor for each."""
    units = vectors.unit(queries).astype(np.float32)
    found = [each[: options.k] for each in found]
    if options.vote == RIDGE:
        kernel = ridge.AUDIT_KERNEL if options.auditing else ridge.CLASSIFY_KERNEL
        step = max(1, _ROWS_AT_ONCE // options.k)
        parts = (slice(start, start + step) for start in range(0, len(found), step))
        return [
            verdict
            for part in parts
            for verdict in _ridge(units[part], found[part], sharded, space, kernel, names)
        ]
    weights = [np.full(len(each), (options.vote == MAJORITY) / len(each)) for each in found]
    if classes:
        sums = (by_class(classes.labels, cosines) for cosines in units @ classes.vectors.T)
    else:
        sums = (by_class(e.labels.tolist(), w) for e, w in zip(found, weights, strict=True))
    return list(map(Verdict, found, weights, map(best_five, sums), space.closeness(units)))


def _ridge(
    queries: np.ndarray,
    found: Sequence[Neighbors],
    sharded: ShardedBank,
    space: Space,
    kernel: ridge.Kernel,
    names: Names | None,
) -> Iterator[Verdict]:
    rows = np.unique(np.concatenate([each.rows for each in found]))
    stored = sharded.vectors(rows).astype(np.float32)
    mapped, places = space.map(stored), [rows.searchsorted(each.rows) for each in found]
    mixes = [
        ridge.weights(query, mapped[own], kernel)
        for query, own in zip(space.map(queries), places, strict=True)
    ]
    closeness = space.closeness(queries)
    if names:
        stored -= space.mean
        rebuilt = [
            mix.astype(np.float32) @ stored[own] for mix, own in zip(mixes, places, strict=True)
        ]
        by_name = names.scores(queries - space.mean - np.stack(rebuilt))
        agreement = names.agreement(queries)
    for number, (neighbors, mix) in enumerate(zip(found, mixes, strict=True)):
        weights = mix * [space.factors.get(label, 1.0) for label in neighbors.labels]
        sums = by_class(neighbors.labels.tolist(), weights)
        if not names:
            yield Verdict(neighbors, weights, best_five(sums), closeness[number])
            continue
        added = names.parts_for(sums, by_name[number], others=_BEST)
        scores = best_five(sums | {label: sums.get(label, 0) + s for label, s in added.items()})
        name_scores = {label: added[label] for label in scores if label in added}
        agrees = agreement[number] if next(iter(scores)) in added else _NO_AGREEMENT
        yield Verdict(neighbors, weights, scores, closeness[number], name_scores, agrees)
