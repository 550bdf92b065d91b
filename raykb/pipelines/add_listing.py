"""The start of an `add`, on the workers: what the bank knows, and what of the sources is news."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raykb import batches, sources
from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError
from raykb.execution.executor import Executor, Ref
from raykb.ingest import hashes
from raykb.ingest.comparing import Sightings, compare, unread_sightings
from raykb.ingest.known import KnownLocations
from raykb.ingest.result import AddResult
from raykb.ingest.rules import conflict
from raykb.ingest.seen import in_archives
from raykb.ingest.survey import Survey, survey_fragments
from raykb.io import storage
from raykb.pipelines import listing
from raykb.pipelines.add_plan import AddOptions
from raykb.pipelines.dataset_source import DatasetPart
from raykb.pipelines.listing import PartSummary, Round, WorkListBuilder
from raykb.progress import Progress
from raykb.records import Location, Record, is_under
from raykb.sources import Archive, SourceOptions
from raykb.sources.dataset import DatasetTable
from raykb.sources.parts import SourcePart


@dataclass
class ListingNotes:
    """What the listing of one part settled, or left for the driver."""

    counts: AddResult = field(default_factory=AddResult)
    sightings: Sightings = field(default_factory=Sightings)
    # New files that may be conversions, each with the id of a sample that a person decided on.
    namesakes: list[tuple[str, Location]] = field(default_factory=list)
    # For the archives whose size the bank has yet to note, the number of pieces by stamp.
    archive_pieces: dict[str, int] = field(default_factory=dict)


def survey_bank(
    executor: Executor,
    bank: Snapshot | None,
    entries: Sequence[storage.Entry],
    source_options: SourceOptions,
    options: AddOptions,
) -> tuple[Ref[KnownLocations], list[str] | None]:
    """What the bank knows, and the addresses to which that was narrowed, if it was."""
    addresses = [entry.address for entry in entries]
    check = functools.partial(_check_sources, entries, source_options)
    # Without entries the source is a data set, which may name files anywhere, as a manifest may.
    under = None if not entries or executor.submit(check).get() else addresses
    surveys: list[Ref[Survey]] = []
    if bank:
        numbers = [fragment.fragment_id for fragment in bank.fragments + bank.notes]
        shares = list(batches.batched(numbers, math.ceil(len(numbers) / executor.workers) or 1))
        read = functools.partial(survey_fragments, bank, under, options.keep_originals)
        surveys = [each for each, _ in executor.spread(read, shares)]
    renames = dict(bank.settings.renames) if bank else {}
    merge = functools.partial(_merge_surveys, surveys, renames, addresses, options.moved_from)
    return executor.submit(merge, near=surveys), under


def _check_sources(entries: Sequence[storage.Entry], options: SourceOptions) -> bool:
    """Refuses unused options. True if a source is a manifest, which may name files anywhere."""
    sources.check_options(entries, options)
    return any(map(sources.is_manifest, entries))


def _merge_surveys(
    surveys: Sequence[Ref[Survey]],
    renames: dict[str, str],
    addresses: Sequence[str],
    moved_from: str | None,
) -> KnownLocations:
    known = KnownLocations.of([each.get() for each in surveys], renames)
    others = known.samples_by_source.keys() - addresses
    if moved_from and not any(is_under(source, moved_from) for source in others):
        raise RaykbError(
            f"The bank knows no other source at or under {moved_from}. Give --moved-from the path "
            "that an earlier add was given, or leave it out if the move is already recorded."
        )
    return known


def list_news(
    executor: Executor,
    entries: Sequence[storage.Entry],
    options: SourceOptions,
    known: Ref[KnownLocations],
    result: AddResult,
    progress: Progress,
    dataset: Ref[DatasetTable] | None = None,
) -> Iterator[Round[ListingNotes]]:
    """What must be read or stored, round by round. All else is counted into the result."""
    list_part = functools.partial(_list_and_skip_unchanged, options, known)
    if dataset:
        parts = listing.start_on_dataset(executor, dataset, list_part)
    else:
        parts = listing.start(executor, entries, options, list_part)
    for listed in listing.rounds(parts, progress):
        for summary in listed.summaries:
            result.update(summary.notes.counts)
        yield listed


def _list_and_skip_unchanged(
    options: SourceOptions, shared: Ref[KnownLocations], part: SourcePart | DatasetPart
) -> tuple[pa.Table, PartSummary[ListingNotes]]:
    known, notes = shared.get(), ListingNotes()
    work = WorkListBuilder(notes)
    listed = part.listing(options, notes.counts.passed_over)
    for item in listing.in_tables(_without_repeats(listed, known, notes)):
        if not isinstance(item, Archive):
            work.add_rows(_changed_files(item, known, notes))
        elif stamp := _stamp_if_stored(item, known):
            notes.sightings.skipped_archives.append(stamp)
        else:
            work.add_archive(item)
            if not known.knows_size_of(item.location.stamp):
                notes.archive_pieces[item.location.stamp] = len(item.pieces)
    _count_skipped(known, notes)
    return work.finish()


def _without_repeats(
    listed: Iterable[Record | Archive], known: KnownLocations, notes: ListingNotes
) -> Iterator[Record | Archive]:
    """Renames classes, and lets a file through once for each source, with its first label."""
    first_said: dict[int, tuple[str, str]] = {}  # A source and a label, by the hash of a uri.
    overruled = []
    for item in listed:
        if isinstance(item, Archive):
            yield item
            continue
        if new_name := known.renames.get(item.location.label):
            item.location = item.location._replace(label=new_name)
        location = item.location
        said = location.source, location.label
        source, label = first = first_said.setdefault(hash(location.uri), said)
        if first is said or (label == location.label and source != location.source):
            yield item
        elif label == location.label:
            notes.counts.duplicates += 1
        else:
            both = [location._replace(label=label), location]
            notes.counts.conflicts.append(conflict(None, label, both))
            if source != location.source:
                overruled.append(item)  # It is not lost to that source either.
    notes.sightings.changed.append(unread_sightings(batches.to_table(overruled)))


def _changed_files(files: pa.Table, known: KnownLocations, notes: ListingNotes) -> pa.Table:
    """Those that must be read, and those whose bytes are known but whose label or meta is new."""
    files = known.with_ids(files)
    is_unread = np.asarray(pc.and_(pc.equal(files["id"], ""), pc.equal(files["error"], "")), bool)
    unread, judged = files.filter(is_unread), files.filter(~is_unread)
    notes.namesakes += known.decided_namesakes(unread)
    comparison = compare(judged, known)
    news = judged.take(comparison.news)
    notes.counts.update(comparison.counts)
    notes.sightings.update(comparison.sightings)
    # The news will be compared, and so counted, again.
    notes.counts.labels -= Counter(news["label"].to_pylist())
    return pa.concat_tables([news, unread])


def _stamp_if_stored(archive: Archive, known: KnownLocations) -> str | None:
    if known.has_archive(archive.location.stamp):
        return archive.location.stamp
    # Release 0.1.0 gave tar shards another stamp, which holds if it read them rightly.
    if known.has_archive(archive.earlier_stamp) and sources.reads_as_before(archive.address):
        return archive.earlier_stamp
    return None


def _count_skipped(known: KnownLocations, notes: ListingNotes) -> None:
    if not notes.sightings.skipped_archives:
        return
    inside = in_archives(known.entries, notes.sightings.skipped_archives)
    overridden = int(known.entries["is_overridden"][inside].sum())
    notes.counts.unchanged += int(inside.sum()) - overridden
    notes.counts.overridden += overridden
    label_hashes = hashes.of_column(known.listed_labels).tolist()
    names = dict(zip(label_hashes, known.listed_labels.to_pylist(), strict=True))
    labels, counts = np.unique(known.entries["label"][inside], return_counts=True)
    for label, count in zip(labels.tolist(), counts.tolist(), strict=True):
        notes.counts.labels[names[label]] += count
