"""The rules by which a source's records become samples: docs/adding.md has them as a table."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from raykb.bank.schema import Content, Sample
from raykb.bank.writer import Change, OutdatedError, Writer
from raykb.ingest.known import KnownLocations
from raykb.records import Location, Record


@dataclass
class ChunkResult:
    """What one or more chunks did, and what they leave for the end of the run."""

    outcomes: Counter[str] = field(default_factory=Counter)
    conflicts: list[dict[str, Any]] = field(default_factory=list)
    relocated: set[str] = field(default_factory=set)  # Samples with several locations, one new.
    duplicates: set[str] = field(default_factory=set)  # The places that were counted as such.
    # How many of the samples that the ledger left out each other source shares with this run's.
    shared: Counter[str] = field(default_factory=Counter)

    def update(self, other: "ChunkResult") -> None:
        self.outcomes.update(other.outcomes)
        self.conflicts += other.conflicts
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
    records: Sequence[Record], known: KnownLocations, writer: Writer, stored: Mapping[str, Sample]
) -> tuple[Change, ChunkResult]:
    if writer.settings.renames != known.renames:
        raise OutdatedError  # These records were labelled before a class was renamed.
    change, chunk_result = Change(), ChunkResult()
    for record in records:
        id_, location = record.id, record.location
        sample = change.samples.get(id_) or stored.get(id_)
        outcome: str | None = "added"
        if sample is None or sample.is_away:
            if record.vector is None:
                raise OutdatedError  # It was not encoded, being stored, and has since been deleted.
            if sample:  # Its file is back, and a person's decision still holds.
                sample = Sample(id_, sample.label, (location,), sample.decision)
            else:
                sample = Sample(id_, location.label, (location,))
        elif sample.is_note:
            chunk_result.outcomes["overridden"] += 1
            if sample.label:  # Once a purge has erased that, no location is stored again.
                change.samples[id_] = seen = _seen_again(sample, location, True)[0]
                if 0 < len(sample.locations) < len(seen.locations):
                    chunk_result.relocated.add(id_)
            continue
        elif twin := _listed_twice(sample, location):
            outcome = "duplicates" if twin.label == location.label else None
            if not outcome:
                chunk_result.conflicts.append(conflict(id_, sample.label, [twin, location]))
            sample = _with(sample, twin, twin._replace(archive_size=location.archive_size))
        else:
            others = [each.source for each in sample.locations]
            if location.source not in others and not known.entered(id_):
                chunk_result.shared.update(others)
            sample, outcome = _seen_again(sample, location, known.knew(id_))
            if len(sample.locations) > 1 and outcome != "unchanged":
                chunk_result.relocated.add(id_)

        if record.vector is not None and (outcome == "added" or _brings_original(record, sample)):
            change.contents[id_] = Content(record.vector, record.thumbnail, record.data)
            if record.data:
                sample = replace(sample, has_original=True)
        change.samples[id_] = sample
        if outcome:
            chunk_result.outcomes[outcome] += 1
        if outcome == "duplicates":
            chunk_result.duplicates.add(location.place)
    return change, chunk_result


def _brings_original(record: Record, sample: Sample) -> bool:
    return record.data is not None and not sample.has_original


def _listed_twice(sample: Sample, location: Location) -> Location | None:
    """The earlier row of the same file of vectors that has the same path and vector."""
    if location.is_vector:
        for other in sample.locations:
            is_unmarked = not other.archive_size and not other.is_stale
            if (other.place, other.stamp) == (location.place, location.stamp) and is_unmarked:
                return other
    return None


def _with(sample: Sample, old: Location, new: Location) -> Sample:
    return replace(sample, locations=tuple(new if e == old else e for e in sample.locations))


def _seen_again(sample: Sample, new: Location, stored_before: bool) -> tuple[Sample, str | None]:
    """No outcome means that the labels disagree, which only the end of the run can settle."""
    locations = list(sample.locations)
    here = [location for location in locations if location.place == new.place]
    own = next((location for location in here if location.source == new.source), None)
    if own and (own.label, own.meta) == (new.label, new.meta):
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
