"""Scores of answers against their true labels."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from raykb.errors import RaykbError
from raykb.pipelines.answering import Outcome
from raykb.records import OR, Record
from raykb.results import Result
from raykb.sources import with_whole_numbers
from raykb.vote.answer import Failure

_BINS = 15
_KEPT_QUERIES = 1000  # For the curves of a report.


@dataclass(frozen=True)
class EvalResult(Result):
    """Rates are fractions of `count`, the queries that could be scored."""

    accuracy: float
    balanced_accuracy: float
    top5: float
    largest_class_accuracy: float
    unknown_rate: float
    calibration_error: float | None
    count: int
    near_duplicates: int | None  # None where there is no bank to look in.
    per_class: dict[str, dict[str, Any]]
    confused: list[dict[str, Any]]
    version: int
    rejected: list[dict[str, str]]
    labels_not_in_bank: list[str]
    # Of a bank's own samples, those that were not scored:
    repeats: int  # how many are in a burst for which another stands,
    labels_of_one_picture: list[str]  # and the classes that have no second picture to go by.


class Scoring:
    def __init__(
        self,
        sizes: Mapping[str, int],
        choices: Iterable[str],
        version: int,
        renames: Mapping[str, str] | None = None,
    ) -> None:
        """`sizes` has the classifier's samples by label, and `choices` what it may answer."""
        self.pairs: Counter[tuple[str, str]] = Counter()  # The true label, and the answer.
        self.bins = np.zeros((_BINS, 3))  # By confidence: answers, their confidence, those right.
        self.queries: list[Record] = []  # A random few.
        self._choices, self._version = set(choices), version
        # A test set may still call a class by its old name.
        former = {old: new for old, new in (renames or {}).items() if old not in sizes}
        self._renames = with_whole_numbers(former, sizes)
        self._largest = max(sorted(sizes), key=sizes.__getitem__)
        self._counts: Counter[str] = Counter()
        self._rejected: list[dict[str, str]] = []
        self._lacking_kin: set[str] = set()
        self._random = random.Random(0)

    def take(self, outcome: Outcome) -> None:
        answer, location = outcome.answer, outcome.query.location
        truths = [self._renames.get(label, label) for label in location.labels]
        outcome.query.location = location._replace(label=OR.join(truths))
        if outcome.is_repeat:
            self._counts["repeats"] += 1
            return
        if outcome.lacks_kin:
            self._lacking_kin.add(location.label)
            return
        if isinstance(answer, Failure):
            self._rejected.append({"uri": answer.uri, "reason": answer.error})
            return
        # With several right labels, a query counts towards the one answered, or else the first.
        right = answer.label in truths
        self.pairs[answer.label if right else truths[0], answer.label] += 1
        self._counts["all"] += 1
        self._counts["top5"] += any(label in answer.scores for label in truths)
        self._counts["largest"] += self._largest in truths
        self._counts["unknown"] += answer.unknown
        self._counts["duplicates"] += outcome.has_duplicate
        if answer.confidence is not None:
            self.bins[min(_BINS - 1, int(answer.confidence * _BINS))] += 1, answer.confidence, right
        if len(self.queries) < _KEPT_QUERIES:
            self.queries.append(outcome.query)
        elif (slot := self._random.randrange(self._counts["all"])) < _KEPT_QUERIES:
            self.queries[slot] = outcome.query

    def result(self) -> EvalResult:
        pairs, rejected = self.pairs, self._rejected
        count = self._counts["all"]
        scored = {truth for truth, _ in pairs}
        unjudged = sorted(self._lacking_kin - scored)
        if (unjudged and len(scored) < 2) or (self._counts["repeats"] and not scored):
            raise RaykbError(
                "The bank has too few distinct images to judge: it takes two classes with more "
                "than one picture each, and near-copies count as one. Add other pictures, or name "
                "a source to test on."
            )
        if not count:
            example = ", such as {uri}: {reason}".format(**rejected[0]) if rejected else "."
            raise RaykbError(f"Found nothing to score. {len(rejected)} were rejected{example}")
        sizes, answered = Counter[str](), Counter[str]()
        for (truth, label), number in pairs.items():
            sizes[truth] += number
            answered[label] += number
        per_class: dict[str, dict[str, Any]] = {
            label: {
                "count": size,
                "precision": pairs[label, label] / answered[label] if answered[label] else None,
                "recall": pairs[label, label] / size,
            }
            for label, size in sorted(sizes.items())
        }
        mistakes = sorted((-n, *pair) for pair, n in pairs.items() if pair[0] != pair[1])
        gaps = abs(self.bins[:, 1] - self.bins[:, 2]).sum()
        return EvalResult(
            accuracy=sum(pairs[label, label] for label in sizes) / count,
            balanced_accuracy=fmean(scores["recall"] for scores in per_class.values()),
            top5=self._counts["top5"] / count,
            largest_class_accuracy=self._counts["largest"] / count,
            unknown_rate=self._counts["unknown"] / count,
            calibration_error=float(gaps / count) if self.bins.any() else None,
            count=count,
            near_duplicates=self._counts["duplicates"],
            per_class=per_class,
            confused=[{"label": t, "answer": a, "count": -n} for n, t, a in mistakes[:10]],
            version=self._version,
            rejected=rejected,
            labels_not_in_bank=sorted(sizes.keys() - self._choices),
            repeats=self._counts["repeats"],
            labels_of_one_picture=unjudged,
        )
