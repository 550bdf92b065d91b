"""Scores of answers against their true labels."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from raykb.errors import RaykbError
from raykb.vote.answer import Answer, Failure


@dataclass(frozen=True)
class Evaluation:
    """Rates are fractions of `count`, the queries that could be read."""

    accuracy: float
    balanced_accuracy: float
    top5: float
    unknown_rate: float
    count: int
    per_class: dict[str, dict[str, float]]
    version: int
    rejected: list[dict[str, str]]
    labels_not_in_bank: list[str]

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def evaluate(answers: Iterable[tuple[Answer | Failure, str]], known: Iterable[str]) -> Evaluation:
    pairs: Counter[tuple[str, str]] = Counter()  # The true label, and the answer.
    rejected = []
    top5 = unknown = version = 0
    for answer, truth in answers:
        if isinstance(answer, Failure):
            rejected.append({"uri": answer.uri, "reason": answer.error})
            continue
        pairs[truth, answer.label] += 1
        top5 += truth in answer.ranking
        unknown += answer.unknown
        version = answer.version
    if not (count := pairs.total()):
        example = ", such as {uri}: {reason}".format(**rejected[0]) if rejected else "."
        raise RaykbError(f"Found no usable image to score. {len(rejected)} were rejected{example}")

    sizes: Counter[str] = Counter()
    for (truth, _), number in pairs.items():
        sizes[truth] += number
    per_class = {
        label: {"count": size, "recall": pairs[label, label] / size}
        for label, size in sorted(sizes.items())
    }
    return Evaluation(
        accuracy=sum(pairs[label, label] for label in sizes) / count,
        balanced_accuracy=fmean(scores["recall"] for scores in per_class.values()),
        top5=top5 / count,
        unknown_rate=unknown / count,
        count=count,
        per_class=per_class,
        version=version,
        rejected=rejected,
        labels_not_in_bank=sorted(sizes.keys() - set(known)),
    )
