"""The driver's part of an `add`: it sees ids, settles duplicates, and commits what workers wrote.

Most rows are of ids that the bank has never seen. A worker writes those straight into a fragment.
The others come to the driver without their content, and go through the rules in `ingest/rules.py`.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa

from raykb.bank.commits import Command
from raykb.bank.fragments import NewFragments
from raykb.bank.schema import Sample
from raykb.bank.snapshot import Snapshot
from raykb.bank.writer import Change, Writer
from raykb.errors import OutdatedError
from raykb.execution.executor import Batch, Executor, Ref
from raykb.ingest import conversions
from raykb.ingest.archives import ArchiveTracker, note_sizes
from raykb.ingest.comparing import Comparison, Sightings, compare
from raykb.ingest.finishing import FinishedRun
from raykb.ingest.recent_ids import IdSet, OthersIds
from raykb.ingest.result import AddResult
from raykb.ingest.rules import ChunkResult, take_in
from raykb.ingest.seen import Conversion
from raykb.pipelines.add_listing import ListingNotes
from raykb.pipelines.add_plan import AddPlan
from raykb.pipelines.add_writing import News, WrittenChunk, write_new_samples, write_samples
from raykb.pipelines.chunks import Size, write_in_chunks
from raykb.pipelines.listing import Round
from raykb.progress import Progress

T = TypeVar("T")


class Storer:
    def __init__(
        self,
        plan: AddPlan,
        surveyed: Snapshot | None,
        command: Command,
        executor: Executor,
        result: AddResult,
        progress: Progress,
    ) -> None:
        """`surveyed` is the version that `plan.known` describes."""
        self._plan, self._command, self._executor = plan, command, executor
        self._result, self._progress = result, progress
        self._renames = surveyed.settings.renames if surveyed else {}
        self._writer = Writer(
            plan.bank,
            plan.fingerprint,
            command,
            dry_run=plan.options.dry_run,
            run=self._run_on_a_worker,
        )
        self._own_ids, self._others_ids = IdSet(), OthersIds(surveyed)
        self._archives = ArchiveTracker()
        self._sightings, self._chunk_result = Sightings(), ChunkResult()
        self._conversions: list[Conversion] = []
        self._done = self._total = 0
        self.work_lists: list[Ref[pa.Table]] = []

    def store(self, listed: Round[ListingNotes], encoded: Iterable[Batch]) -> None:
        """Commits the batches that come of one round's work lists."""
        self._prepare(listed)
        chunks = write_in_chunks(
            self._news(encoded),
            self._start_writing,
            seconds=self._plan.options.commit_every,
            at_once=self._executor.workers,
        )
        for chunk, written in chunks:
            with self._executor.timings.of("commit"):
                self._commit(chunk, written)

    def finished_run(self) -> FinishedRun:
        options = self._plan.options
        return FinishedRun(
            bank=self._plan.bank,
            fingerprint=self._plan.fingerprint,
            command=self._command,
            sources=self._plan.sources,
            surveyed_under=self._plan.surveyed_under,
            prune=options.prune,
            is_confirmed=options.yes,
            moved_from=options.moved_from,
            pretended=self._writer.pretended,
            sightings=self._sightings,
            conversions=self._conversions,
            chunk_result=self._chunk_result,
            result=self._result,
        )

    def _run_on_a_worker(self, function: Callable[[], T]) -> T:
        return self._executor.submit(function).get()

    def _prepare(self, listed: Round[ListingNotes]) -> None:
        self._total += listed.images + listed.non_images
        self._progress("Adding", self._done, self._total)
        if self._plan.options.dry_run:
            self.work_lists += listed.tables
        for notes in (summary.notes for summary in listed.summaries):
            self._sightings.update(notes.sightings)
            self._archives.expect(notes.archive_pieces)
        namesakes = [pair for summary in listed.summaries for pair in summary.notes.namesakes]
        self._conversions += conversions.follow(namesakes, self._renames, self._writer)

    def _news(self, encoded: Iterable[Batch]) -> Iterator[tuple[News, Size] | None]:
        """Counts each batch, and yields its news, or None if the bank need not change for it."""
        compare_batch = functools.partial(_compare, self._plan)
        compared = self._executor.map(compare_batch, encoded, near=lambda batch: [batch.table])
        for batch, comparison in compared:
            self._done += batch.rows
            self._progress("Adding", self._done, max(self._done, self._total))
            self._result.update(comparison.counts)
            self._sightings.update(comparison.sightings)
            whole_archives = self._archives.finished_by(comparison.archives)
            if len(comparison.news) or whole_archives:
                is_new = self._first_of_new_ids(comparison)
                news = News(
                    batch.table, comparison.news, comparison.id_starts, is_new, whole_archives
                )
                yield news, Size(batch.rows, comparison.picture_bytes)
            else:
                yield None

    def _first_of_new_ids(self, comparison: Comparison) -> np.ndarray:
        """For each row of news, whether it is the first of an id that the bank did not know."""
        is_first = np.zeros(len(comparison.news), bool)
        if not self._plan.options.dry_run:  # There all rows go through the rules.
            is_first[np.unique(comparison.id_starts, return_index=True)[1]] = True
            is_first &= comparison.is_unknown & ~self._own_ids.may_have(comparison.id_starts)
            self._own_ids.add(comparison.id_starts[is_first])
        return is_first

    def _start_writing(self, chunk: list[News]) -> Ref[WrittenChunk]:
        if _count_new(chunk):
            self._writer.prepare()
        write = functools.partial(write_new_samples, self._plan, chunk)
        return self._executor.submit(write, near=[news.table for news in chunk])

    def _commit(self, chunk: list[News], written: WrittenChunk) -> None:
        """Commits a chunk's new samples together with what the rules make of its other rows."""

        def ids_to_fetch(latest: Snapshot) -> set[str]:
            nonlocal chunk, written
            if latest.settings.renames != self._renames:
                raise OutdatedError  # These rows were labelled before a class was renamed.
            chunk, written = self._rewritten_if_needed(chunk, written, latest)
            return written.ids_for_the_rules()

        def decide(stored: Mapping[str, Sample]) -> tuple[Change, ChunkResult]:
            change, chunk_result = take_in(written.arrivals, stored)
            note_sizes(written.archives_left, stored, change)
            if written.new:
                change.fragments += written.new.fragments
            if change.rewritten and not self._plan.options.dry_run:
                samples = [each for id_ in change.rewritten if (each := change.samples[id_])]
                change.fragments += self._write_samples(chunk, samples).fragments
            return change, chunk_result

        is_dry_run = self._plan.options.dry_run
        ids = written.ids_for_the_rules() if is_dry_run else ids_to_fetch
        chunk_result = self._writer.change(ids, decide)
        if written.new:
            self._others_ids.ignore(written.new.fragments)
            self._result.added += sum(each.physical_rows for each in written.new.fragments)
        self._result.count(chunk_result.outcomes)
        self._result.conflicts += chunk_result.conflicts
        self._chunk_result.update(chunk_result)

    def _rewritten_if_needed(
        self, chunk: list[News], written: WrittenChunk, latest: Snapshot
    ) -> tuple[list[News], WrittenChunk]:
        """Another writer may have stored some of its ids, or a purge may have taken its files."""
        if not written.new:
            return chunk, written
        still_new = [
            replace(news, is_new=news.is_new & ~self._others_ids.may_have(latest, news.id_starts))
            for news in chunk
        ]
        if _count_new(still_new) == _count_new(chunk) and written.new.can_commit_on(latest):
            return chunk, written
        # No need to check again: a purge or a writer that comes now makes the commit fail.
        return still_new, self._start_writing(still_new).get()

    def _write_samples(self, chunk: list[News], samples: list[Sample]) -> NewFragments:
        self._writer.prepare()
        tables = [news.table for news in chunk]
        write = functools.partial(write_samples, self._plan, samples, tables)
        return self._executor.submit(write, near=tables).get()


def _compare(plan: AddPlan, batch: Batch) -> Comparison:
    return compare(batch.table.get(), plan.known.get())


def _count_new(chunk: list[News]) -> int:
    return sum(int(news.is_new.sum()) for news in chunk)
