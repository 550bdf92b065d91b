"""`search`: the nearest samples to some vectors, found in this process."""

import dataclasses
from typing import Any

from raykb import limits, vectors
from raykb.bank.index import search_params
from raykb.bank.snapshot import Snapshot
from raykb.execution.local import LocalExecutor
from raykb.search.neighbors import Neighbors


def nearest(
    bank: Snapshot, given: Any, executor: LocalExecutor, *, k: int, exact: bool, shards: int | None
) -> Neighbors:
    limits.check_k(k)
    limits.check_positive(shards=shards)
    queries = vectors.as_queries(given, bank.fingerprint.dimension)
    sharded = executor.sharded(bank, shards)
    return dataclasses.replace(sharded, params=search_params(bank, exact)).search(queries, k)
