"""Scores of answers against their true labels."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from raykb.errors import RaykbError
from raykb.pipelines.classifier import Outcome
from raykb.records import OR, Record
from raykb.results import Result
from raykb.sources import with_whole_numbers
from raykb.vote.answer import Failure

_BINS = 15  # Ranges of confidence, for the calibration error.
_KEPT_QUERIES = 1000  # A report's curves are measured on this many.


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
    # The last two say which of a bank's own samples were not scored.
    repeats: int  # Samples in a burst of near-copies, of which another was the query.
    labels_of_one_picture: list[str]  # Classes without a second distinct picture.


class Scoring:
    """Counts outcomes one at a time, and works out the scores of an evaluation from them."""

    def __init__(
        self,
        sizes: Mapping[str, int],
        choices: Iterable[str],
        version: int,
        renames: Mapping[str, str] | None = None,
    ) -> None:
        """Starts with no outcome counted.

        Args:
            sizes: The classifier's number of samples for each label.
            choices: The labels that it can answer.
            version: The bank's version, for the result.
            renames: The present name of each class that was renamed.
        """
        self.pairs: Counter[tuple[str, str]] = Counter()  # By true label and answered label.
        # For each range of confidence: its answers, their total confidence, and the right ones.
        self.bins = np.zeros((_BINS, 3))
        self.queries: list[Record] = []  # A uniform random sample of the scored queries.
        self._choices, self._version = set(choices), version
        # A test set may still call a class by its old name.
        old_names = {old: new for old, new in (renames or {}).items() if old not in sizes}
        self._renames = with_whole_numbers(old_names, sizes)
        self._largest = max(sorted(sizes), key=sizes.__getitem__)
        self._counts: Counter[str] = Counter()
        self._rejected: list[dict[str, str]] = []
        self._labels_of_one_picture: set[str] = set()
        self._random = random.Random(0)

    def take(self, outcome: Outcome) -> None:
        """Counts one outcome. Its query's labels are replaced by their present names."""
        answer, location = outcome.answer, outcome.query.location
        true_labels = [self._renames.get(label, label) for label in location.labels]
        outcome.query.location = location._replace(label=OR.join(true_labels))
        if outcome.is_repeat:
            self._counts["repeats"] += 1
            return
        if outcome.lacks_kin:
            self._labels_of_one_picture.add(location.label)
            return
        if isinstance(answer, Failure):
            self._rejected.append({"uri": answer.uri, "reason": answer.error})
            return
        # With several right labels, a query counts towards the one answered, or else the first.
        right = answer.label in true_labels
        self.pairs[answer.label if right else true_labels[0], answer.label] += 1
        self._counts["all"] += 1
        self._counts["top5"] += any(label in answer.scores for label in true_labels)
        self._counts["largest"] += self._largest in true_labels
        self._counts["unknown"] += answer.unknown
        self._counts["duplicates"] += outcome.has_duplicate
        if answer.confidence is not None:
            bin_number = min(_BINS - 1, int(answer.confidence * _BINS))
            self.bins[bin_number] += 1, answer.confidence, right
        # Reservoir sampling.
        if len(self.queries) < _KEPT_QUERIES:
            self.queries.append(outcome.query)
        elif (slot := self._random.randrange(self._counts["all"])) < _KEPT_QUERIES:
            self.queries[slot] = outcome.query

    def result(self) -> EvalResult:
        pairs, rejected = self.pairs, self._rejected
        count = self._counts["all"]
        scored = {true_label for true_label, _ in pairs}
        unjudged = sorted(self._labels_of_one_picture - scored)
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
        for (true_label, label), number in pairs.items():
            sizes[true_label] += number
            answered[label] += number
        per_class: dict[str, dict[str, Any]] = {
            label: {
                "count": size,
                "precision": pairs[label, label] / answered[label] if answered[label] else None,
                "recall": pairs[label, label] / size,
            }
            for label, size in sorted(sizes.items())
        }
        mistakes = sorted(
            (pair for pair in pairs if pair[0] != pair[1]), key=lambda pair: (-pairs[pair], pair)
        )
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
            confused=[
                {"label": label, "answer": answer, "count": pairs[label, answer]}
                for label, answer in mistakes[:10]
            ],
            version=self._version,
            rejected=rejected,
            labels_not_in_bank=sorted(sizes.keys() - self._choices),
            repeats=self._counts["repeats"],
            labels_of_one_picture=unjudged,
        )
