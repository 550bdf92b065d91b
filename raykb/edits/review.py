"""A person's decisions on an audit's findings, applied only to samples that still look the same."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from raykb.bank import schema
from raykb.bank.schema import Sample
from raykb.bank.writer import Change

ACCEPT, KEEP, REMOVE = ACTIONS = "accept", "keep", "remove"


@dataclass(frozen=True)
class Decision:
    id: str
    action: str
    label: str | None  # The label that the person saw, if known.
    suggested: str | None = None  # For `accept`. None if that class is gone.
    row: str = ""  # Its place in a file.
    was_kept: bool = False  # The sample had been kept before this audit.


@dataclass(frozen=True)
class Skipped:
    id: str
    row: str
    reason: str


def apply(
    decisions: Sequence[Decision], stored: Mapping[str, Sample]
) -> tuple[Change, list[Skipped]]:
    change, skipped, done = Change(), [], Counter[str]()
    for decision in decisions:
        sample = stored.get(decision.id)
        if sample and _is_done(decision, sample):
            continue
        if reason := _reason_to_skip(decision, sample):
            skipped.append(Skipped(decision.id, decision.row, reason))
        elif sample and sample.id not in change.samples:
            change.samples[sample.id] = _decided(decision, sample)
            done[decision.action] += 1
    change.description = "review: " + ", ".join(f"{name} {n:,}" for name, n in sorted(done.items()))
    return change, skipped


def _is_done(decision: Decision, sample: Sample) -> bool:
    if decision.action == ACCEPT:
        return bool(sample.decision) and not sample.is_note and sample.label == decision.suggested
    if decision.action == KEEP:
        return sample.decision == schema.KEPT and not sample.is_away
    return sample.decision == schema.REMOVED


def _reason_to_skip(decision: Decision, sample: Sample | None) -> str | None:
    if not sample:
        return "no sample has this id"
    if sample.is_note:
        return "removed since the audit"
    if decision.label not in (None, sample.label):
        return f"relabelled to {sample.label} since the audit"
    if sample.decision == schema.KEPT and decision.label and not decision.was_kept:
        return "kept since the audit"
    if decision.action == ACCEPT and not decision.suggested:
        return "the suggested class is gone since the audit"
    return None


def _decided(decision: Decision, sample: Sample) -> Sample:
    if decision.action == REMOVE:
        return sample.removed()
    if decision.action == ACCEPT and decision.suggested != sample.label:
        return replace(sample, label=str(decision.suggested), decision=schema.RELABELLED)
    return replace(sample, decision=schema.KEPT)
