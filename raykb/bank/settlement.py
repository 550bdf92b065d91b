"""The end of an `add`: what can be decided only when the sources have been listed in full.

It works from the bank and the listing alone, so the run after a killed one finishes the job.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from raykb import storage
from raykb.bank.intake import Intake, conflict, voices
from raykb.bank.ledger import Ledger
from raykb.bank.schema import FRAGMENT_ROWS, RELABELLED, UPLOADED, Sample
from raykb.bank.tally import Tally
from raykb.bank.writer import Change, Writer
from raykb.errors import RaykbError
from raykb.records import STALE, Location

_PRUNE_UNASKED = 0.1

_Outcome = tuple[Counter[str], list[dict[str, Any]]]


@dataclass(frozen=True)
class Settlement:
    ledger: Ledger
    intake: Intake
    sources: Sequence[str]
    prune: bool

    def run(self, writer: Writer, tally: Tally, confirmed: bool) -> None:
        doubtful = {*self.ledger.doubtful(self.sources), *self.intake.relocated}
        for source in self.sources if self.prune else ():
            lost = self.ledger.lost(source)
            doubtful.update(lost)
            gone = sum(id_ not in self.intake.relocated for id_ in lost)
            if gone > _PRUNE_UNASKED * (size := self.ledger.size(source)) and not confirmed:
                raise RaykbError(
                    f"--prune would drop {gone:,} of the {size:,} files known from {source}, "
                    "so it dropped none. If they are meant to go, repeat with --yes."
                )
        ordered = sorted(doubtful)
        for start in range(0, len(ordered), FRAGMENT_ROWS):
            ids = ordered[start : start + FRAGMENT_ROWS]
            heirs = [heir for id_ in ids for heir in self.ledger.successors.get(id_, ())]
            outcomes, conflicts = writer.change({*ids, *heirs}, partial(self._decide, ids))
            tally.count(outcomes)
            tally.conflicts += conflicts

    def _decide(self, ids: Sequence[str], stored: Mapping[str, Sample]) -> tuple[Change, _Outcome]:
        change, outcomes, conflicts = Change(), Counter[str](), []
        replaced: set[str] = set()  # Places, which several sources may list.
        bequests: list[tuple[Sample, set[str]]] = []
        for id_ in filter(stored.__contains__, ids):
            sample, left = stored[id_], set[str]()
            kept = [self._keep(id_, location, outcomes, left) for location in sample.locations]
            locations = [location for location in kept if location]
            replaced |= left
            if left and sample.decision:
                bequests.append((sample, left))
            if sample.is_note:  # It stays removed wherever it turns up next.
                change.samples[id_] = replace(sample, locations=tuple(locations))
                continue
            if not locations:
                change.samples[id_] = None
                continue
            live = [location for location in locations if self._is_live(id_, location)]
            label = sample.label
            if live and not sample.decision:
                if all(location.label != label for location in voices(live)):
                    label = min(voices(live), key=lambda location: location.uri).label
                    outcomes["relabelled"] += 1
                if any(location.label != label for location in voices(live)):
                    conflicts.append(conflict(id_, label, voices(live)))
                # A file that left another class's folder moved; it was not lost.
                locations = [each for each in locations if each in live or each.label == label]
            # Answers show the first location, so that should be one that a person can open.
            agreeing = {location.place for location in voices(live) if location.label == label}
            locations.sort(key=lambda each: (each not in live, each.place not in agreeing))
            change.samples[id_] = replace(sample, label=label, locations=tuple(locations))
        for sample, places in bequests:
            self._carry_over(sample, places, stored, change)
        for place in replaced:
            outcomes["replaced"] += 1
            if counted_as := self.intake.successors.get(place):
                outcomes[counted_as] -= 1
        return change, (outcomes, conflicts)

    def _carry_over(
        self, old: Sample, places: set[str], stored: Mapping[str, Sample], change: Change
    ) -> None:
        """Gives a person's decision to the bytes that replaced a sample's, and to no other."""
        for id_ in self.ledger.successors.get(old.id, ()):
            heir = change.samples.get(id_, stored.get(id_))
            if heir and not heir.decision and {each.place for each in heir.locations} <= places:
                decision = RELABELLED if old.decision == UPLOADED else old.decision
                heir = replace(heir, label=old.label, decision=decision)
                change.samples[id_] = heir.removed() if old.is_note else heir

    def _keep(
        self, id_: str, location: Location, outcomes: Counter[str], replaced: set[str]
    ) -> Location | None:
        state = self.ledger.state(location, id_)
        if state is None or state.listed:
            return location
        displaced = state.displaced and not location.stamp.endswith(STALE)
        if displaced and state.same_label and not location.is_row_number:
            replaced.add(location.place)
            return None
        if self.prune and location.source in self.sources:
            outcomes["pruned"] += 1
            return None
        if displaced:
            return location._replace(stamp=location.plain_stamp + STALE)
        return location

    def _is_live(self, id_: str, location: Location) -> bool:
        if location.stamp.endswith(STALE):
            return False
        state = self.ledger.state(location, id_)
        if state is None or state.listed or location.is_upload:
            return True
        if location.source in self.sources:
            return False
        return bool(storage.find(location.uri if location.is_file else location.source))
