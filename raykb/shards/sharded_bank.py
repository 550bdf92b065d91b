"""One version of a bank as its shards show it together."""

import functools
import operator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from raykb.search.bursts import ALONE, Bursts
from raykb.search.moments import Moments
from raykb.search.neighbors import Neighbors, merge
from raykb.search.params import SearchParams
from raykb.shards.client import Scope, ShardClient


class Probe(NamedTuple):
    """A sample with its vector, drawn to stand for the bank."""

    id: str
    label: str
    uri: str
    meta: str
    vector: np.ndarray


@dataclass(frozen=True)
class ShardedBank:
    """Each method asks every shard, and combines their results."""

    client: ShardClient
    scope: Scope
    params: SearchParams | None = None  # Without one, search is exact.

    def narrowed(self, labels: frozenset[str] | None = None, share: float = 1.0) -> "ShardedBank":
        """Only the samples with those labels, and of those a random share. Its search is exact."""
        return ShardedBank(self.client, Scope(self.scope.version, labels, share))

    def distinct(self, bursts: Bursts) -> "ShardedBank":
        """The same samples, with one representative in place of each burst."""
        return replace(self, scope=self.scope._replace(bursts=bursts or None))

    def burst_numbers(self, rows: np.ndarray) -> np.ndarray:
        """For rows in an array of any shape, the number of each one's burst in this scope."""
        if not self.scope.bursts:
            return np.full(rows.shape, ALONE)
        ascending, places = np.unique(rows, return_inverse=True)
        parts = self.client.map(self.scope, lambda shard: shard.burst_numbers(ascending))
        return np.asarray(np.max(parts, axis=0)[places])

    def search(self, queries: np.ndarray, k: int) -> Neighbors:
        """The k nearest samples to each of the queries [n, dimension]."""
        params = self.params
        return merge(self.client.map(self.scope, lambda shard: shard.search(queries, k, params)), k)

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """The stored vectors of distinct, ascending rows."""
        parts = self.client.map(self.scope, lambda shard: shard.vectors(rows))
        found, vectors = zip(*parts, strict=True)
        return np.concatenate(vectors)[np.concatenate(found).argsort()]

    def moments(self) -> Moments:
        parts = self.client.map(self.scope, lambda shard: shard.moments())
        return functools.reduce(operator.add, parts)

    def probes(self, count: int, after: str = "", label: str | None = None) -> list[Probe]:
        """The samples with the smallest ids: a random choice that does not depend on history."""
        parts = self.client.map(self.scope, lambda shard: shard.probes(count, after, label))
        pooled = (probe for part in parts for probe in part)
        return sorted(pooled, key=lambda probe: probe.id)[:count]
