"""`add`: list the sources, encode what is new, and commit it in chunks."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from raykb import ids, limits, sources
from raykb.bank import commits, similar_labels
from raykb.bank.commits import Command
from raykb.bank.rows import RowIndex
from raykb.bank.schema import Content
from raykb.bank.snapshot import Snapshot
from raykb.bank.writer import OutdatedError, Writer
from raykb.encoders import Fingerprint
from raykb.encoders.embedding import Decoder
from raykb.errors import RaykbError, StorageError
from raykb.execution.engines import Engines
from raykb.ingest.conversions import Conversions
from raykb.ingest.inheritance import Inheritance
from raykb.ingest.known import KnownLocations
from raykb.ingest.moves import Moves
from raykb.ingest.reconciler import Reconciler
from raykb.ingest.result import AddResult
from raykb.ingest.rules import ChunkResult, conflict, take_in
from raykb.io import storage
from raykb.io.images import Fit
from raykb.pipelines import compatibility
from raykb.pipelines.chunks import COMMIT_SECONDS, in_chunks
from raykb.progress import Progress
from raykb.records import Record, is_under
from raykb.sources import Archive, SourceOptions
from raykb.sources.listing import MISSING
from raykb.sources.pieces import Arrivals, Work


@dataclass(frozen=True)
class AddOptions:
    encoder: str | None = None
    precision: str | None = None
    fit: Fit | None = None
    keep_originals: bool = False
    prune: bool = False
    yes: bool = False
    dry_run: bool = False
    commit_every: float = COMMIT_SECONDS
    moved_from: str | None = None  # The address that the sources had before.

    def __post_init__(self) -> None:
        limits.check_positive(commit_every=self.commit_every)
        compatibility.check_fit(self.fit)
        compatibility.check_precision(self.precision)


def add(
    address: str,
    entries: Sequence[storage.Entry],
    reading: SourceOptions,
    options: AddOptions,
    engines: Engines,
    progress: Progress,
) -> AddResult:
    entries = list(dict.fromkeys(entries))
    sources.check_options(entries, reading)
    command = Command("add " + " ".join(entry.name for entry in entries)[:200])
    tally = AddResult()
    while True:
        mark, intake = commits.purge_mark(address), ChunkResult()
        try:
            _Run(address, entries, reading, options, progress, tally, intake).finish(
                command, engines
            )
            return tally
        except StorageError:
            if commits.purge_mark(address) == mark:
                raise
        except OutdatedError:
            # The encoder may have been switched. What was committed went along.
            options = dataclasses.replace(options, encoder=None, precision=None, fit=None)
        tally.count(intake.outcomes)
        tally = tally.resumed()


class _Run:
    def __init__(
        self,
        address: str,
        entries: Sequence[storage.Entry],
        reading: SourceOptions,
        options: AddOptions,
        progress: Progress,
        tally: AddResult,
        intake: ChunkResult,
    ) -> None:
        self._address, self._options = address, options
        self._progress, self._tally = progress, tally
        self._sources = [entry.address for entry in entries]
        progress("Listing")
        self._snapshot = Snapshot.find(address)
        if not self._snapshot:
            commits.check_vacant(address)
        stored = self._snapshot.fingerprint if self._snapshot else None
        reading = compatibility.reading_for(reading, stored.name if stored else options.encoder)
        # A manifest may name files anywhere. All else lists only what is under its own address.
        anywhere = any(map(sources.is_manifest, entries))
        self._rows, under = RowIndex(), None if anywhere else self._sources
        self._ledger = KnownLocations(self._snapshot, self._rows, under, options.keep_originals)
        classes = (label for some in self._ledger.labels for label in some.to_pylist())
        self._renames = sources.with_whole_numbers(self._ledger.renames, classes)
        self._intake = intake
        self._conversions = Conversions(self._ledger)
        self._arrivals = Arrivals()
        self._images = Work()
        self._ready = Work()  # Vectors, and files judged by their listing: nothing to hand out.
        self._vector_files: list[Archive] = []
        self._image_paths: dict[str, str] = {}  # For each source, one path that workers will read.
        self._check_moved_from()
        listings = (sources.listing(entry, reading, tally.passed_over) for entry in entries)
        self._list(itertools.chain.from_iterable(listings))

    def _check_moved_from(self) -> None:
        old, others = (
            self._options.moved_from,
            self._ledger.samples_by_source.keys() - self._sources,
        )
        if old and not any(is_under(source, old) for source in others):
            raise RaykbError(
                f"The bank knows no other source at or under {old}. Give --moved-from the path "
                "that an earlier add was given, or leave it out if the move is already recorded."
            )

    def _list(self, listed: Iterable[Record | Archive]) -> None:
        said: dict[int, tuple[str, str]] = {}  # The first source to list each file, and its label.
        for item in listed:
            if isinstance(item, Archive):
                self._list_archive(item)
                continue
            location = self._renamed(item).location
            if not len(said) % 1024:
                self._progress("Listing", len(said))
            mention = location.source, location.label
            source, label = first = said.setdefault(hash(location.uri), mention)
            if first is mention or (label == location.label and source != location.source):
                self._list_file(item)
            elif label == location.label:
                self._tally.duplicates += 1
            else:
                if source != location.source:
                    self._ledger.confirm(location, None)  # It is not lost to that source either.
                both = [location._replace(label=label), location]
                self._tally.conflicts.append(conflict(None, label, both))
        skipped, overridden = self._ledger.confirm_skipped()
        self._tally.unchanged += skipped.total() - overridden
        self._tally.overridden += overridden
        self._tally.labels.update(skipped)

    def _renamed(self, record: Record) -> Record:
        if label := self._renames.get(record.location.label):
            record.location = record.location._replace(label=label)
        return record

    def _list_file(self, record: Record) -> None:
        record.id = self._ledger.id_at(record.location) or ""
        if record.id or record.error:
            self._ready.add_file(record)
        else:
            self._images.add_file(record)
            self._conversions.consider(record.location)
            self._image_paths.setdefault(record.location.source, record.location.uri)

    def _list_archive(self, archive: Archive) -> None:
        if self._ledger.skip_archive(archive.stamp):
            return
        earlier = archive.earlier_stamp  # Of a tar shard that release 0.1.0 may have added.
        if self._ledger.has_archive(earlier) and sources.reads_as_before(archive.address):
            self._ledger.skip_archive(earlier)
            return
        work = self._images if archive.dimension is None else self._ready
        work.add_pieces(self._arrivals.expect(archive), archive.count)
        if archive.dimension is None:
            self._image_paths[archive.address] = archive.address
        else:
            self._vector_files.append(archive)

    def _is_news(self, record: Record) -> bool:
        """Counts a record that has been looked at. True if the bank must change for it."""
        # Files were renamed as they were listed.
        location = (record if record.location.is_file else self._renamed(record)).location
        if record.error:
            self._tally.rejected.append({"uri": location.uri, "reason": record.error})
            if not record.error.startswith(MISSING):
                self._ledger.confirm(location, None)
            return False
        self._tally.labels[location.label] += 1
        outcome = self._ledger.confirm(location, record.id)
        self._tally.unchanged += outcome == "unchanged"
        self._tally.overridden += outcome == "overridden"
        return not outcome

    def finish(self, command: Command, engines: Engines) -> None:
        options, tally = self._options, self._tally
        if not self._images.count + self._ready.count:
            tally.check_rejections(self._sources)  # Before a model is loaded for nothing.
        self._progress("Loading the encoder")
        stored = self._snapshot.fingerprint if self._snapshot else None
        fingerprint = compatibility.for_adding(
            stored, options.encoder, options.precision, options.fit, self._vector_files
        )
        if self._images.count:
            compatibility.check_takes_images(fingerprint)
        writer = Writer(self._address, fingerprint, command, options.dry_run, self._rows)
        self._conversions.follow(writer)

        def commit(chunk: list[Record]) -> None:
            wanted = {record.id for record in chunk}
            decide = functools.partial(take_in, chunk, self._ledger, writer)
            self._intake.update(writer.change(wanted, decide))

        # Only the driver writes, but a bank that the nodes can't see could never be searched.
        folders = self._address, os.path.dirname(self._address)
        local = [] if storage.is_s3(self._address) else list(filter(os.path.isdir, folders))[:1]
        paths = [*local, *self._image_paths.values()]
        with engines.start(paths, self._images.count) as engine:
            decoder = self._decoder(fingerprint)
            pieces = self._images.pieces()
            process = engine.decode if options.dry_run else engine.encode
            images = process(pieces, decoder) if pieces else ()
            in_chunks(self._news(images), options.commit_every, commit)

        tally.check_rejections(self._sources)
        tally.count(self._intake.outcomes)
        self._intake.outcomes.clear()
        tally.conflicts += self._intake.conflicts
        settlement = Reconciler(
            self._ledger,
            self._intake,
            Moves(self._ledger, self._intake, self._sources, options.moved_from),
            Inheritance(writer, functools.partial(self._read_again, fingerprint)),
            self._sources,
            options.prune,
        )
        settlement.run(writer, tally, confirmed=options.yes or options.dry_run)
        new_labels = similar_labels.not_among(tally.labels, self._ledger.labels)
        tally.similar_labels = similar_labels.find(
            self._address, new_labels, self._ledger.labels, writer.snapshot, writer.unwritten
        )
        tally.version = writer.snapshot.version if writer.snapshot else 0
        tally.rejected.sort(key=lambda rejection: rejection["uri"])

    def _read_again(
        self, fingerprint: Fingerprint, wanted: Collection[str]
    ) -> Iterator[tuple[str, Content]]:
        """The thumbnails or vectors of samples that a dry run did not store."""
        left, decoder = set(wanted), Decoder(fingerprint, thumbnails=True)
        for piece in (*self._ready.pieces(), *self._images.pieces()):
            for record in piece():
                if (id_ := record.id or ids.of(record.data or b"")) in left:
                    left.remove(id_)
                    vector = np.empty(0) if record.vector is None else record.vector
                    yield id_, Content(vector, decoder(record).thumbnail)
                if not left:
                    return

    def _decoder(self, fingerprint: Fingerprint) -> Decoder:
        storing = not self._options.dry_run
        originals = storing and self._options.keep_originals
        return Decoder(fingerprint, storing, originals, self._ledger.encoded)

    def _news(self, images: Iterable[Record]) -> Iterator[Record]:
        total = self._ready.count + self._images.count
        self._progress("Adding", 0, total)
        ready = (record for piece in self._ready.pieces() for record in piece())
        for done, record in enumerate(self._arrivals.mark(itertools.chain(ready, images)), 1):
            self._progress("Adding", done, max(done, total))
            self._tally.encoded += record.thumbnail is not None
            if self._is_news(record):
                yield record
