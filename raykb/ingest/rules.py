"""The rules by which a source's records become samples: docs/adding.md has them as a table."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from raykb.bank.schema import Sample
from raykb.bank.writer import Change
from raykb.errors import OutdatedError
from raykb.records import Location


class Arrival(NamedTuple):
    """A row of a source whose id the bank, or an earlier row, may have already."""

    id: str
    location: Location
    has_vector: bool  # A worker has encoded it, and holds its content.
    has_original: bool
    was_stored: bool  # When the run began.
    was_surveyed: bool  # False for a sample that is far from all that this run lists.


@dataclass
class ChunkResult:
    """What the rules did with some rows, and what that leaves for the end of the run."""

    outcomes: Counter[str] = field(default_factory=Counter)
    conflicts: list[dict[str, Any]] = field(default_factory=list)
    relocated: set[str] = field(default_factory=set)  # Samples with several locations, one new.
    duplicates: set[str] = field(default_factory=set)  # The places that were counted as such.
    # For each other source, how many samples that were not surveyed it shares with this run's.
    shared: Counter[str] = field(default_factory=Counter)

    def update(self, other: "ChunkResult") -> None:
        """Gathers what is left for the end."""
        self.relocated |= other.relocated
        self.duplicates |= other.duplicates
        self.shared.update(other.shared)


def conflict(id_: str | None, label: str, locations: Iterable[Location]) -> dict[str, Any]:
    places = [{"uri": location.uri, "label": location.label} for location in locations]
    return {"id": id_, "label": label, "locations": places}


def one_per_file(locations: Iterable[Location]) -> list[Location]:
    """One location a file. When several sources list it, the latest to change its mind is first."""
    first: dict[str, Location] = {}
    for location in locations:
        first.setdefault(location.place, location)
    return list(first.values())


def take_in(
    arrivals: Sequence[Arrival], stored: Mapping[str, Sample]
) -> tuple[Change, ChunkResult]:
    """The change's `rewritten` are the samples that need a new row, with an arrival's content."""
    change, result = Change(), ChunkResult()
    for arrival in arrivals:
        sample = change.samples.get(arrival.id) or stored.get(arrival.id)
        outcome: str | None
        if sample is None or sample.is_away:
            outcome = _add(arrival, sample, change)
        elif sample.is_note:
            outcome = _keep_removed(arrival, sample, change, result)
        else:
            outcome = _add_location(arrival, sample, change, result)
        if outcome:
            result.outcomes[outcome] += 1
        if outcome == "duplicates":
            result.duplicates.add(arrival.location.place)
    return change, result


def _add(arrival: Arrival, away: Sample | None, change: Change) -> str:
    if not arrival.has_vector:
        raise OutdatedError  # It was not encoded, being stored, and has since been deleted.
    # If its file is back, a person's decision still holds.
    label, decision = (away.label, away.decision) if away else (arrival.location.label, None)
    change.samples[arrival.id] = Sample(
        arrival.id, label, (arrival.location,), decision, arrival.has_original
    )
    change.rewritten.add(arrival.id)
    return "added"


def _keep_removed(arrival: Arrival, note: Sample, change: Change, result: ChunkResult) -> str:
    if note.label:  # Once a purge has erased that, no location is stored again.
        seen, _ = _seen_again(note, arrival.location, stored_before=True)
        change.samples[note.id] = seen
        if 0 < len(note.locations) < len(seen.locations):
            result.relocated.add(note.id)
    return "overridden"


def _add_location(
    arrival: Arrival, sample: Sample, change: Change, result: ChunkResult
) -> str | None:
    location = arrival.location
    if twin := _listed_twice(sample, arrival):
        if twin.label == location.label:
            return "duplicates"
        result.conflicts.append(conflict(sample.id, sample.label, [twin, location]))
        return None
    other_sources = [each.source for each in sample.locations]
    if location.source not in other_sources and not arrival.was_surveyed:
        result.shared.update(other_sources)
    sample, outcome = _seen_again(sample, location, arrival.was_stored)
    if len(sample.locations) > 1 and outcome != "unchanged":
        result.relocated.add(sample.id)
    if arrival.has_vector and arrival.has_original and not sample.has_original:
        sample = replace(sample, has_original=True)
        change.rewritten.add(sample.id)
    change.samples[sample.id] = sample
    return outcome


def _listed_twice(sample: Sample, arrival: Arrival) -> Location | None:
    """The earlier row of the same file of vectors, or data set, with the same path and content."""
    location = arrival.location
    may_repeat = location.is_vector or (location.is_dataset_row and not arrival.was_stored)
    for other in sample.locations if may_repeat else ():
        if (other.place, other.stamp) == (location.place, location.stamp) and not other.is_stale:
            return other
    return None


def _with(sample: Sample, old: Location, new: Location) -> Sample:
    return replace(sample, locations=tuple(new if e == old else e for e in sample.locations))


def _seen_again(sample: Sample, new: Location, stored_before: bool) -> tuple[Sample, str | None]:
    """The sample with that location, and how to count the row.

    There is no outcome if the labels disagree, which only the end of the run can settle.
    """
    locations = list(sample.locations)
    here = [location for location in locations if location.place == new.place]
    own = next((location for location in here if location.source == new.source), None)
    if own and (own.label, own.meta) == (new.label, new.meta):
        if own.stamp == new.stamp:
            new = new._replace(archive_size=own.archive_size)
        overridden = sample.decision and new.label != sample.label
        return _with(sample, own, new), "overridden" if overridden else "unchanged"

    outcome: str | None
    if here:
        position = locations.index(here[0])
        locations = [location for location in locations if location != own]
        locations.insert(position, new)
        same = (here[0].label, here[0].meta) == (new.label, new.meta)
        outcome = "unchanged" if same else "relabelled"
    else:
        locations.append(new)
        outcome = "duplicates" if new.label == sample.label else None

    label = sample.label
    if sample.decision:
        outcome = outcome if new.label == label else "overridden"
    elif not stored_before:
        locations.sort(key=lambda location: location.uri)
        label = locations[0].label
    elif all(location.label != label for location in one_per_file(locations)):
        label = new.label
    return replace(sample, label=label, locations=tuple(locations)), outcome
