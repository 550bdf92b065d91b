"""Doubting a bank's labels: each sample is put to the vote of the others."""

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

# Chosen on simulated mistakes. docs/accuracy.md has the method.
_WORTH_A_LOOK, _ALLOWANCE = 0.2, 0.45
_TWINS_NAMED = 5


@dataclass(frozen=True, slots=True)
class Twin:
    """A near-duplicate with another label."""

    id: str
    uri: str
    label: str


@dataclass(frozen=True, slots=True)
class Finding:
    id: str
    uri: str
    label: str
    suggested: str
    score: float  # How far the best other class's score is above that of its own label.
    flagged: bool
    near_duplicates: tuple[Twin, ...] = ()
    kept: bool = False  # By a person, and so never flagged.


@dataclass(frozen=True)
class AuditResult(Result):
    version: int
    samples: int
    flagged: int
    findings: list[Finding] = field(repr=False)  # The worst first.


@dataclass(frozen=True)
class Auditor:
    voter: Voter

    def __call__(self, samples: Sequence[Record]) -> list[Finding]:
        voter = self.voter.for_audit()
        queries = np.array([sample.vector for sample in samples])
        decided = voter.verdicts_on_samples([sample.id for sample in samples], queries)
        return [_finding(voter, sample, decided.get(n)) for n, sample in enumerate(samples)]


def _finding(voter: Voter, sample: Record, decided: tuple[Verdict, Copies] | None) -> Finding:
    uri, label = sample.location.uri, sample.location.label
    if not decided:
        return Finding(sample.id, uri, label, label, 0.0, False)
    verdict, copies = decided
    scores: dict[str, float] = defaultdict(float)
    for name, weight in zip(verdict.neighbors.labels, verdict.weights.tolist(), strict=True):
        scores[name] += weight
    own = scores.pop(label, 0.0)
    rival = max(scores, key=scores.__getitem__, default=label)
    score = max(0.0, scores[rival]) - own
    others = copies.neighbors[copies.neighbors.labels != label]
    twins = tuple(map(Twin, others.ids.tolist(), others.uris, others.labels))[:_TWINS_NAMED]
    # Nothing could speak for the only picture of a class, so that is no reason to doubt it.
    has_kin = voter.has_kin(label, copies)
    # And a small class has few to speak for it, so the case against it must be stronger.
    sizes = voter.moments.counts
    enough = _WORTH_A_LOOK * max(1, sizes[rival] / sizes[label]) ** _ALLOWANCE
    flagged = score > 0 if twins else has_kin and score > enough
    suggested = rival if score > 0 and scores[rival] > 0 else label
    return Finding(sample.id, uri, label, suggested, round(score, 4), flagged, twins)


def worst_first(finding: Finding) -> tuple[bool, float, str]:
    return not finding.flagged, -finding.score, finding.id


def gather(findings: Iterable[Finding], bank: Snapshot, everything: bool) -> AuditResult:
    tables = bank.scan(["id", "decision"])
    kept = {
        id_
        for table in tables
        for id_ in table.filter(pc.field("decision") == schema.KEPT)["id"].to_pylist()
    }
    heeded = (
        replace(each, flagged=False, kept=True) if each.id in kept else each for each in findings
    )
    listed = sorted((each for each in heeded if everything or each.flagged), key=worst_first)
    return AuditResult(bank.version, bank.count(), sum(each.flagged for each in listed), listed)
