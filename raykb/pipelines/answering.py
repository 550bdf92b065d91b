"""The last step of classifying: records with vectors to answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from raykb.records import Record
from raykb.search.neighbors import Neighbors
from raykb.vote.answer import Answer, Failure
from raykb.vote.holding_out import near_duplicates
from raykb.vote.verdicts import Verdict
from raykb.vote.voter import Voter

T = TypeVar("T")
# From records with vectors to one result each. It must pickle.
Judge = Callable[[Sequence[Record]], list[T]]
# Passes all queries of a job to a judge, once.
Judging = Callable[[Judge[Any]], Iterator[Any]]

_GAP_DEPTH = 10  # Neighbors needed to see whether the first ones stand apart.


class Outcome(NamedTuple):
    """An answer, with what evaluations and reports need to know of its query."""

    answer: Answer | Failure
    query: Record
    rows: tuple[int, ...] = ()  # Of the answer's neighbors.
    has_duplicate: bool = False


@dataclass(frozen=True)
class Classifier:
    voter: Voter
    are_samples: bool = False  # Of the bank itself, to be left out of their own votes,
    group_by: str | None = None  # along with all that share this column's value.

    def __call__(self, records: Sequence[Record], found: Neighbors | None = None) -> list[Outcome]:
        """`found` may bring the search's result: a row for each record that has a vector."""
        numbers = [n for n, record in enumerate(records) if record.vector is not None]
        decided = self.decide([records[n] for n in numbers], found) if numbers else {}
        outcomes = [
            Outcome(
                Failure(each.location.uri, each.error or "no other sample is left to vote"), each
            )
            for each in records
        ]
        queries = [records[numbers[n]].location for n in decided]
        answers = self.voter.answers(queries, [verdict for verdict, _ in decided.values()])
        for (n, (verdict, copies)), answer in zip(decided.items(), answers, strict=True):
            rows = tuple(verdict.neighbors.rows[self.voter.weightiest(verdict)].tolist())
            outcomes[numbers[n]] = Outcome(answer, records[numbers[n]], rows, copies > 0)
        return outcomes

    def decide(
        self, records: Sequence[Record], found: Neighbors | None = None
    ) -> dict[int, tuple[Verdict, int]]:
        voter, queries = self.voter, np.array([record.vector for record in records])
        if self.are_samples:
            ids, metas = [each.id for each in records], [each.location.meta for each in records]
            decided = voter.verdicts_on_samples(ids, queries, metas, self.group_by)
            return {n: (verdict, len(copies)) for n, (verdict, copies) in decided.items()}
        if found is None:
            found = voter.corpus.search(queries, max(voter.ballot.k, _GAP_DEPTH))
        copies = (near_duplicates(distances, voter.space.spread) for distances in found.distances)
        return dict(enumerate(zip(voter.verdicts(queries, found), copies, strict=True)))
