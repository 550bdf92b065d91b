"""Accuracy as k or the bank's size changes: the paper's Figures 3 and 4."""

import dataclasses
from collections.abc import Sequence

from raykb.batches import batched
from raykb.pipelines.classifier import Classifier
from raykb.records import Record
from raykb.vote.options import MAJORITY, RIDGE, VoteOptions
from raykb.vote.voter import Voter

Curves = dict[str, dict[int, float]]  # Accuracy by vote, and by k or number of samples.

_KS = {RIDGE: (3, 10, 30, 100, 200), MAJORITY: (1, 3, 5, 10, 20, 50, 100, 200)}
_SHARES = (0.01, 0.03, 0.1, 0.3, 1.0)


def right_answers(classifier: Classifier, queries: Sequence[Record]) -> list[bool]:
    """For each query that could be decided, whether its label is a right one."""
    return [
        decision.verdict.label in batch[number].location.labels
        for batch in batched(queries, 1024)
        for number, decision in classifier.decide(batch).items()
    ]


def _accuracy(classifier: Classifier, voter: Voter, queries: Sequence[Record]) -> float:
    right = right_answers(dataclasses.replace(classifier, voter=voter), queries)
    return sum(right) / len(queries)


def against_k(classifier: Classifier, queries: Sequence[Record]) -> Curves:
    """Each vote's accuracy for several numbers of neighbors."""
    whole = classifier.voter
    return {
        vote: {
            k: _accuracy(
                classifier,
                dataclasses.replace(whole, options=VoteOptions.of(vote, k), classes=None),
                queries,
            )
            for k in ks
            if k < whole.moments.counts.total() or k == ks[0]
        }
        for vote, ks in _KS.items()
    }


def against_size(classifier: Classifier, queries: Sequence[Record]) -> Curves:
    """Each vote's accuracy with random parts of the bank, by their number of samples."""
    curves: Curves = {RIDGE: {}, MAJORITY: {}}
    for share in _SHARES:
        sharded = classifier.voter.sharded.narrowed(share=share)
        size = sharded.moments().counts.total()
        if size > 1:
            smaller = Voter.of(sharded, VoteOptions.of(), classifier.voter.texts)
            for vote, curve in curves.items():
                voter = dataclasses.replace(smaller, options=VoteOptions.of(vote))
                curve[size] = _accuracy(classifier, voter, queries)
    return curves
