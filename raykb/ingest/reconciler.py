"""The end of an `add`: what can be decided only when the sources have been listed in full.

It works from the bank and the listing alone, so the run after a killed one finishes the job.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from raykb.bank.schema import FRAGMENT_ROWS, Sample
from raykb.bank.writer import Change, Writer
from raykb.errors import RaykbError
from raykb.ingest.inheritance import Inheritance, Replacement
from raykb.ingest.moves import Moves, can_become
from raykb.ingest.result import AddResult
from raykb.ingest.rules import ChunkResult, conflict, one_per_file
from raykb.ingest.seen import SeenLocations, State
from raykb.io import storage
from raykb.records import Location

_PRUNE_UNASKED = 0.1


@dataclass
class _Outcome:
    """What settling some samples did."""

    counts: Counter[str] = field(default_factory=Counter)
    conflicts: list[dict[str, Any]] = field(default_factory=list)
    not_carried_over: list[dict[str, str]] = field(default_factory=list)
    replacements: list[Replacement] = field(default_factory=list)  # Of samples with a decision.
    # These are by place, because several sources may list one file.
    replaced: dict[str, str] = field(default_factory=dict)  # To the id that is there now.
    moved: set[str] = field(default_factory=set)  # The new places.
    new_meta: set[str] = field(default_factory=set)  # The places of a data set's changed rows.
    exists: Callable[[str], object] = field(default_factory=lambda: functools.cache(storage.find))


@dataclass(frozen=True)
class Reconciler:
    seen: SeenLocations
    chunk_result: ChunkResult
    moves: Moves
    inheritance: Inheritance
    sources: Sequence[str]
    prune: bool

    def run(self, writer: Writer, result: AddResult, confirmed: bool) -> None:
        self.moves.find(writer, self.prune)
        lost = {source: self.seen.lost(source) for source in self.sources if self.prune}
        doubtful = {
            *self.seen.doubtful(self.sources),
            *self.chunk_result.relocated,
            *self.moves.ids,
        }
        doubtful.update(*lost.values())
        successors = defaultdict(set, {id_: {*each} for id_, each in self.seen.successors.items()})
        accounted_for = self.chunk_result.relocated | self.moves.ids
        gone = Counter({s: sum(id_ not in accounted_for for id_ in ids) for s, ids in lost.items()})
        for sample, location in self.moves.not_found:
            now, state = self._look(sample, location)
            if state and _is_replaced(now, state):
                successors[sample.id].add(state.successor)
            elif state and not state.listed and self._is_pruned(sample, now):
                gone[location.source] += not self.moves.counterpart(sample, location)
        if not confirmed:
            self._check_losses(gone)

        # Samples that were found again are the evidence of a move, so a killed run leaves them.
        first = {sample.id for sample, _ in self.moves.not_found}
        ordered = sorted(doubtful & first) + sorted(doubtful - first)
        recounted: set[str] = set()
        for start in range(0, len(ordered), FRAGMENT_ROWS):
            ids = ordered[start : start + FRAGMENT_ROWS]
            wanted = {*ids, *(new for id_ in ids for new in successors.get(id_, ()))}
            outcome = writer.change(wanted, functools.partial(self._decide, ids))
            self._recount(outcome, recounted)
            result.count(outcome.counts)
            result.conflicts += outcome.conflicts
            result.not_carried_over += outcome.not_carried_over
        result.moved_sources += [{"from": a, "to": b} for a, b in self.moves.new_source.items()]
        result.absent_sources = self.moves.absent

    def _check_losses(self, gone: Counter[str]) -> None:
        for source, count in gone.items():
            size = self.moves.sizes.get(source) or self.seen.size(source)
            if count > _PRUNE_UNASKED * size:
                raise RaykbError(
                    f"--prune would drop {count:,} of the {size:,} files known from {source}, "
                    "so it dropped none. If they are meant to go, repeat with --yes."
                )

    def _recount(self, outcome: _Outcome, recounted: set[str]) -> None:
        """A file that was counted as added or as a duplicate may turn out to be something else."""
        for place in outcome.replaced.keys() - recounted:
            outcome.counts["replaced"] += 1
            if place in self.chunk_result.duplicates:
                outcome.counts["duplicates"] -= 1
            elif not self.seen.knew(outcome.replaced[place]):
                outcome.counts["added"] -= 1
        recounted.update(outcome.replaced)
        moved = (outcome.moved & self.chunk_result.duplicates) - recounted
        outcome.counts.update(moved=len(moved), duplicates=-len(moved))
        changed = (outcome.new_meta & self.chunk_result.duplicates) - recounted
        outcome.counts.update(relabelled=len(changed), duplicates=-len(changed))
        recounted |= moved | changed

    def _decide(self, ids: Sequence[str], stored: Mapping[str, Sample]) -> tuple[Change, _Outcome]:
        outcome = _Outcome()
        change = Change({id_: self._settled(stored[id_], outcome) for id_ in ids if id_ in stored})
        outcome.not_carried_over = self.inheritance.carry_over(outcome.replacements, stored, change)
        return change, outcome

    def _settled(self, sample: Sample, outcome: _Outcome) -> Sample | None:
        kept: dict[tuple[str, str], Location] = {}
        pruned: dict[tuple[str, str], Location] = {}
        live = []
        for old in sample.locations:
            location, is_live = self._settled_location(sample, old, outcome)
            if location and not is_live and self._is_pruned(sample, location):
                pruned[location.source, location.place] = location
            elif location and (key := (location.source, location.place)) not in kept:
                kept[key] = location
                live += [location] * is_live
        outcome.counts["pruned"] += len({location.place for location in pruned.values()})
        locations = list(kept.values())
        if sample.is_note:  # Its decision holds wherever it turns up next.
            return replace(sample, locations=tuple(locations))
        if not locations:
            return sample.away(tuple(pruned.values()))
        label = sample.label
        if live and not sample.decision:
            if all(location.label != label for location in one_per_file(live)):
                label = min(one_per_file(live), key=lambda location: location.uri).label
                outcome.counts["relabelled"] += 1
            if any(location.label != label for location in one_per_file(live)):
                outcome.conflicts.append(conflict(sample.id, label, one_per_file(live)))
            # A file that left another class's folder moved; it was not lost.
            locations = [each for each in locations if each in live or each.label == label]
        # Answers show the first location, so that should be one that a person can open.
        agreeing = {location.place for location in one_per_file(live) if location.label == label}
        locations.sort(key=lambda each: (each not in live, each.place not in agreeing))
        return replace(sample, label=label, locations=tuple(locations))

    def _settled_location(
        self, sample: Sample, old: Location, outcome: _Outcome
    ) -> tuple[Location | None, bool]:
        """What takes a location's place, if anything, and whether the sample's bytes are there."""
        if old.is_dataset_row:
            return self._settled_row(sample, old, outcome), True
        now, state = self._look(sample, old)
        if state and _is_replaced(now, state):
            outcome.replaced[now.place] = state.successor
            if sample.decision:
                outcome.replacements.append(Replacement(sample, state.successor, now))
            return None, False
        # A file that one data set does not list may be another data set's.
        is_stale, is_named = old.is_stale, now.source in self.sources and not now.is_from_dataset
        if now != old and is_named and (new := self.moves.counterpart(sample, old)):
            outcome.moved.add(new.place)
            return new, True
        if state is None or state.listed or old.is_upload:
            return now, not is_stale
        is_live = not (is_named or is_stale or state.displaced) and bool(
            outcome.exists(now.uri if now.is_file else now.source)
        )
        if not is_live and (new := self._file_moved_to(sample, old)):
            outcome.moved.add(new.place)
            return new, True
        if now != old and old.source in self.sources:
            return old, False  # Its folder was renamed without it.
        if state.displaced and not is_stale:
            return now._replace(is_stale=True, archive_size=0), False
        return now, is_live

    def _settled_row(self, sample: Sample, old: Location, outcome: _Outcome) -> Location:
        """A data set's row stays, unless this run has the same uri with another label or meta."""

        def is_listed(location: Location) -> bool:
            state = self.seen.state(location, sample.id)
            return state is None or state.listed

        if old.source not in self.sources or is_listed(old):
            return old
        namesakes = (e for e in sample.locations if e.is_dataset_row and e.uri == old.uri)
        new = next(filter(is_listed, namesakes), old)
        outcome.new_meta.add(new.place)
        return new

    def _look(self, sample: Sample, old: Location) -> tuple[Location, State | None]:
        """Where a location is after any move, and what this run saw there."""
        state = self.seen.state(old, sample.id)
        if old.source not in self.sources:
            now = self.moves.follow(old) or self.moves.taken_along(sample, old)
        else:
            is_lost = state and not (state.listed or state.displaced)
            now = self.moves.follow(old) if is_lost else None
        if now:
            return now, self.seen.state_at(now, self.moves.labels_now(old), sample.id)
        return old, state

    def _file_moved_to(self, sample: Sample, old: Location) -> Location | None:
        new = self.moves.counterpart(sample, old)
        if not new or new.place == old.place or not can_become(old, new):
            return None
        is_new = sample.id in self.chunk_result.relocated
        if old.source in self.sources:
            # The same size and time show a move that a killed run had begun to record.
            is_alike = old.stamp == new.stamp and not old.is_stale
            return new if is_new or (is_alike and not self.prune) else None
        # A source that is absent as a whole may only be unmounted.
        return new if is_new and old.is_file and not self.moves.is_absent(old.source) else None

    def _is_pruned(self, sample: Sample, lost: Location) -> bool:
        """A note keeps its locations, so that a copy that turns up at one gets its decision."""
        return self.prune and lost.source in self.sources and not sample.is_note


def _is_replaced(location: Location, state: State) -> bool:
    is_stale = location.is_stale
    return state.displaced and state.same_label and not is_stale and not location.is_row_number
