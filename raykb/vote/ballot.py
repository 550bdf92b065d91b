"""One query's merged neighbors to its answer."""

import json
from dataclasses import dataclass

from raykb import limits
from raykb.errors import RaykbError
from raykb.records import Location
from raykb.search.neighbors import Neighbors
from raykb.vote.answer import Answer, Neighbor
from raykb.vote.majority import majority

VOTES = ("majority",)


@dataclass(frozen=True)
class Ballot:
    """How to vote."""

    vote: str = "majority"
    k: int = 10

    def __post_init__(self) -> None:
        if self.vote not in VOTES:
            raise RaykbError(f"There is no vote {self.vote!r}. Choose from: {', '.join(VOTES)}.")
        limits.check_k(self.k)

    @classmethod
    def of(cls, vote: str | None, k: int | None) -> "Ballot":
        return cls(vote or cls.vote, cls.k if k is None else k)

    def answer(self, query: Location, found: Neighbors, version: int) -> Answer:
        """`found` is one query's row of a search for at least k."""
        found = found[: self.k]
        shares = majority(found.labels.tolist())
        neighbors = [
            Neighbor(id_, uri, json.loads(meta), label, distance, 1 / len(found))
            for id_, uri, meta, label, distance in zip(
                found.ids.tolist(),
                found.uris,
                found.metas,
                found.labels,
                found.distances.tolist(),
                strict=True,
            )
        ]
        label, share = shares[0]
        ranking = [label for label, _ in shares[:5]]
        meta = json.loads(query.meta)
        return Answer(query.uri, meta, label, share, False, version, neighbors, ranking)
