"""One version of a bank as its shards show it together."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from raykb.search.bursts import ALONE, Bursts
from raykb.search.moments import Moments
from raykb.search.neighbors import Neighbors, merge
from raykb.search.params import SearchParams


class Scope(NamedTuple):
    """Which samples count. Experiments narrow it to stand for a smaller bank."""

    version: int
    labels: frozenset[str] | None = None
    share: float = 1.0  # A random part, chosen by id.
    bursts: Bursts | None = None  # Of each of these, only its representative counts.


class Probe(NamedTuple):
    id: str
    label: str
    uri: str
    meta: str
    vector: np.ndarray


# Calls a method of `ShardData` on every shard: (scope, name, *arguments) to one result a shard.
Ask = Callable[..., list[Any]]


@dataclass(frozen=True)
class ShardedBank:
    ask: Ask
    scope: Scope
    params: SearchParams | None = None  # Without one, search is exact.

    def narrowed(self, labels: frozenset[str] | None = None, share: float = 1.0) -> "ShardedBank":
        return ShardedBank(self.ask, Scope(self.scope.version, labels, share))

    def distinct(self, bursts: Bursts) -> "ShardedBank":
        """The same samples, with one representative in place of each burst."""
        return replace(self, scope=self.scope._replace(bursts=bursts or None))

    def burst_numbers(self, rows: np.ndarray) -> np.ndarray:
        """For rows in an array of any shape, the number of each one's burst in this scope."""
        if not self.scope.bursts:
            return np.full(rows.shape, ALONE)
        ascending, places = np.unique(rows, return_inverse=True)
        return np.asarray(np.max(self.ask(self.scope, "burst_numbers", ascending), axis=0)[places])

    def search(self, queries: np.ndarray, k: int) -> Neighbors:
        return merge(self.ask(self.scope, "search", queries, k, self.params), k)

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """The stored vectors of distinct, ascending rows."""
        found, vectors = zip(*self.ask(self.scope, "vectors", rows), strict=True)
        return np.concatenate(vectors)[np.concatenate(found).argsort()]

    def moments(self) -> Moments:
        total: Moments = functools.reduce(operator.add, self.ask(self.scope, "moments"))
        return total

    def probes(self, count: int, after: str = "", label: str | None = None) -> list[Probe]:
        """The samples with the smallest ids: a random choice that does not depend on history."""
        parts = self.ask(self.scope, "probes", count, after, label)
        pooled = (probe for part in parts for probe in part)
        return sorted(pooled, key=lambda probe: probe.id)[:count]
