"""Finds labels that are probably wrong, by letting the other samples vote on each one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow.compute as pc

from raykb.bank import schema
from raykb.bank.snapshot import Snapshot
from raykb.records import Record
from raykb.results import Result
from raykb.vote.holding_out import Copies
from raykb.vote.verdicts import Verdict
from raykb.vote.voter import Voter

# A sample is flagged above this score. Where the other class is the larger, the threshold rises
# with this power of their sizes' ratio. Both were chosen on simulated mistakes: docs/accuracy.md.
_FLAG_THRESHOLD, _SIZE_EXPONENT = 0.2, 0.45
_LISTED_DUPLICATES = 5


@dataclass(frozen=True, slots=True)
class NearDuplicate:
    """A near-duplicate with another label."""

    id: str
    uri: str
    label: str


@dataclass(frozen=True, slots=True)
class Finding:
    """What the audit found about one sample."""

    id: str
    uri: str
    label: str
    suggested: str
    score: float  # How far the best other class's score is above that of its own label.
    flagged: bool
    near_duplicates: tuple[NearDuplicate, ...] = ()
    kept: bool = False  # A person reviewed it and kept its label, so it is never flagged.


@dataclass(frozen=True)
class AuditResult(Result):
    version: int
    samples: int
    flagged: int
    findings: list[Finding] = field(repr=False)  # The worst first.


@dataclass(frozen=True)
class Auditor:
    """Turns a batch of the bank's own samples into a finding for each."""

    voter: Voter

    def __call__(self, samples: Sequence[Record]) -> list[Finding]:
        voter = self.voter.for_audit()
        queries = np.array([sample.vector for sample in samples])
        decided = voter.verdicts_on_samples([sample.id for sample in samples], queries)
        return [_finding(voter, sample, decided.get(n)) for n, sample in enumerate(samples)]


def _finding(voter: Voter, sample: Record, decided: tuple[Verdict, Copies] | None) -> Finding:
    uri, label = sample.location.uri, sample.location.label
    if not decided:
        return Finding(sample.id, uri, label, suggested=label, score=0.0, flagged=False)
    verdict, copies = decided
    scores: dict[str, float] = defaultdict(float)
    for name, weight in zip(verdict.neighbors.labels, verdict.weights.tolist(), strict=True):
        scores[name] += weight
    own = scores.pop(label, 0.0)
    rival = max(scores, key=scores.__getitem__, default=label)
    score = max(0.0, scores[rival]) - own
    others = copies.neighbors[copies.neighbors.labels != label]
    duplicates = tuple(map(NearDuplicate, others.ids.tolist(), others.uris, others.labels))[
        :_LISTED_DUPLICATES
    ]
    # The only picture of a class can get no vote for its label, which is no reason to flag it.
    has_kin = voter.has_kin(label, copies)
    # A small class gets few votes, so its samples need a higher score to be flagged.
    sizes = voter.moments.counts
    threshold = _FLAG_THRESHOLD * max(1, sizes[rival] / sizes[label]) ** _SIZE_EXPONENT
    flagged = score > 0 if duplicates else has_kin and score > threshold
    suggested = rival if score > 0 and scores[rival] > 0 else label
    return Finding(
        sample.id,
        uri,
        label,
        suggested=suggested,
        score=round(score, 4),
        flagged=flagged,
        near_duplicates=duplicates,
    )


def worst_first(finding: Finding) -> tuple[bool, float, str]:
    return not finding.flagged, -finding.score, finding.id


def gather(findings: Iterable[Finding], bank: Snapshot, everything: bool) -> AuditResult:
    """Unflags the samples that a review kept, and lists the flagged ones or `everything`."""
    tables = bank.scan(["id", "decision"])
    kept = {
        id_
        for table in tables
        for id_ in table.filter(pc.field("decision") == schema.KEPT)["id"].to_pylist()
    }
    after_reviews = (
        replace(each, flagged=False, kept=True) if each.id in kept else each for each in findings
    )
    listed = sorted((each for each in after_reviews if everything or each.flagged), key=worst_first)
    return AuditResult(
        version=bank.version,
        samples=bank.count(),
        flagged=sum(each.flagged for each in listed),
        findings=listed,
    )
