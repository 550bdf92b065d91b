"""The last step of classifying: records with vectors to answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raykb.records import Record
from raykb.search.neighbors import Neighbors
from raykb.vote.answer import Answer, Failure
from raykb.vote.holding_out import near_duplicates
from raykb.vote.verdicts import Verdict
from raykb.vote.voter import Voter

_GAP_DEPTH = 10  # Neighbors needed to see whether the first ones stand apart.


class Outcome(NamedTuple):
    """An answer, with what evaluations and reports need to know of its query."""

    answer: Answer | Failure
    query: Record
    rows: tuple[int, ...] = ()  # Of the answer's neighbors.
    has_duplicate: bool = False
    # A bank's own sample is not scored if another stands for its burst,
    is_repeat: bool = False
    lacks_kin: bool = False  # or if its class has no other picture.


class QueryVerdict(NamedTuple):
    verdict: Verdict
    has_duplicate: bool
    lacks_kin: bool = False


@dataclass(frozen=True)
class Classifier:
    voter: Voter
    are_samples: bool = False  # Of the bank itself, to be left out of their own votes,
    group_by: str | None = None  # along with all that share this column's value.

    def __call__(self, records: Sequence[Record], found: Neighbors | None = None) -> list[Outcome]:
        """`found` may bring the search's result: a row for each record that has a vector."""
        outcomes = list(map(self._undecided, records))
        numbers = [
            number
            for number, each in enumerate(outcomes)
            if each.query.vector is not None and not each.is_repeat
        ]
        decided = self.decide([records[n] for n in numbers], found) if numbers else {}
        queries = [records[numbers[n]].location for n in decided]
        answers = self.voter.answers(queries, [each.verdict for each in decided.values()])
        for (n, decision), answer in zip(decided.items(), answers, strict=True):
            verdict, has_duplicate, lacks_kin = decision
            rows = tuple(verdict.neighbors.rows[self.voter.weightiest(verdict)].tolist())
            outcomes[numbers[n]] = Outcome(
                answer, records[numbers[n]], rows, has_duplicate, lacks_kin=lacks_kin
            )
        return outcomes

    def _undecided(self, record: Record) -> Outcome:
        failure = Failure(record.location.uri, record.error or "no other sample is left to vote")
        if not self.are_samples or record.vector is None:
            return Outcome(failure, record)
        is_repeat = self.voter.bursts.is_repeat(record.id, record.vector, record.location.label)
        return Outcome(failure, record, is_repeat=is_repeat)

    def decide(
        self, records: Sequence[Record], found: Neighbors | None = None
    ) -> dict[int, QueryVerdict]:
        voter, queries = self.voter, np.array([record.vector for record in records])
        if self.are_samples:
            ids, metas = [each.id for each in records], [each.location.meta for each in records]
            decided = voter.verdicts_on_samples(ids, queries, metas, self.group_by)
            return {
                n: QueryVerdict(
                    verdict,
                    has_duplicate=len(copies.neighbors) > 0,
                    lacks_kin=not voter.has_kin(records[n].location.label, copies),
                )
                for n, (verdict, copies) in decided.items()
            }
        if found is None:
            found = voter.sharded.search(queries, max(voter.options.k, _GAP_DEPTH))
        copied = (near_duplicates(each, voter.space.spread) > 0 for each in found.distances)
        return dict(enumerate(map(QueryVerdict, voter.verdicts(queries, found), copied)))
