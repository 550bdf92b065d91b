"""`add`: list the sources, encode what is new, store it in chunks, and reconcile the rest."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from raykb import sources
from raykb.bank import commits
from raykb.bank.commits import Command
from raykb.bank.purge_mark import retry_after_purge
from raykb.bank.snapshot import Snapshot
from raykb.errors import LostWorkError, OutdatedError, RaykbError
from raykb.execution.engines import Engines
from raykb.execution.executor import Executor
from raykb.execution.steps import Step
from raykb.ingest.finishing import reconcile
from raykb.ingest.result import AddResult
from raykb.io import storage
from raykb.pipelines import compatibility
from raykb.pipelines.add_listing import ListingNotes, list_news, survey_bank
from raykb.pipelines.add_only_steps import DecodeUnknown, PretendToEncode, RenameClasses, read_again
from raykb.pipelines.add_plan import AddOptions, AddPlan
from raykb.pipelines.add_storing import Storer
from raykb.pipelines.class_names import name_classes
from raykb.pipelines.dataset_source import DatasetSource
from raykb.pipelines.listing import Round, shared_with
from raykb.pipelines.steps import Encode, Read, weight_bytes
from raykb.progress import Progress
from raykb.records import DATASET_SOURCE, storable
from raykb.sources import SourceOptions


def add_steps(plan: AddPlan, has_images: bool) -> list[Step]:
    steps = [Read(plan.source_options, plan.dataset), RenameClasses(plan.known)]
    if has_images:
        compatibility.check_takes_images(plan.fingerprint)
        encode = PretendToEncode if plan.options.dry_run else Encode
        steps += [DecodeUnknown(plan), encode(plan.fingerprint)]
    return steps


class Add:
    def __init__(
        self,
        address: str,
        given: Sequence[Any],
        source_options: SourceOptions,
        options: AddOptions,
        engines: Engines,
        progress: Progress,
    ) -> None:
        """`given` has the paths of the sources, or one data set."""
        if not given:
            raise RaykbError("Name at least one source to add.")
        self._address, self._dataset = address, DatasetSource.among(given, engines)
        if self._dataset:
            options.check_for_dataset()
        self._entries = [] if self._dataset else list(dict.fromkeys(sources.locate(given)))
        self._source_options, self._options = source_options, options
        self._engines, self._progress = engines, progress
        self._paths = [entry.address for entry in self._entries]
        for path in self._paths:
            if storable(path) != path:
                raise RaykbError(f"The name {path!a} is not valid UTF-8. Rename it.")
        self._sources = self._paths or [DATASET_SOURCE]
        self._command = Command("add " + " ".join(map(os.path.basename, self._sources))[:200])
        self._result = AddResult()

    def run(self) -> AddResult:
        """Starts over if the bank changed under it. What was stored by then is skipped."""
        while True:
            try:
                return retry_after_purge(self._address, lambda _: self._attempt())
            except LostWorkError:
                continue
            except OutdatedError:
                # A reindex may have switched the encoder, and has taken the stored part along.
                self._options = dataclasses.replace(
                    self._options, encoder=None, precision=None, fit=None
                )

    def _attempt(self) -> AddResult:
        result = self._result = self._result.resumed()
        bank = Snapshot.find(self._address)
        if not bank:
            commits.check_vacant(self._address)
        with self._engines.start([*self._bank_folder(), *self._paths]) as executor:
            # Workers find out what is new, and list on while the first round is encoded.
            plan, first, later_rounds = self._list(executor, bank)

            with self._engines.resized(executor, first.paths, first.images) as encoding:
                shared = dataclasses.replace(plan, known=shared_with(encoding, plan.known))
                storer = Storer(shared, bank, self._command, encoding, result, self._progress)
                for listed in itertools.chain([first], later_rounds):
                    steps = add_steps(shared, has_images=listed.images > 0)
                    size = weight_bytes(plan.fingerprint, has_images=listed.images > 0)
                    encoded = encoding.run(listed.work(encoding), steps, size)
                    # Workers write fragments, and this process settles duplicates and commits.
                    storer.store(listed, encoded)
            result.check_rejections(self._sources)

            # A worker follows moves, and replaces and prunes samples.
            self._progress("Reconciling")
            find_unstored = functools.partial(read_again, plan, storer.work_lists)
            finish = functools.partial(
                reconcile, plan.known.get, storer.finished_run(), find_unstored
            )
            result = executor.submit(finish, near=[plan.known]).get()
            if result.version and not self._options.dry_run:
                latest = Snapshot.open(self._address)
                named = name_classes(latest, result.labels, executor, self._progress)
                result.version = result.version if named is latest else named.version
            return result

    def _list(
        self, executor: Executor, bank: Snapshot | None
    ) -> tuple[AddPlan, Round[ListingNotes], Iterator[Round[ListingNotes]]]:
        """The plan, the first round of work, and the rounds that are still being listed."""
        options, progress = self._options, self._progress
        stored = bank.fingerprint if bank else None
        source_options = compatibility.source_options_for(
            self._source_options, stored.name if stored else options.encoder
        )
        progress("Listing")
        dataset = self._dataset.open(executor, source_options) if self._dataset else None
        known, surveyed_under = survey_bank(executor, bank, self._entries, source_options, options)
        rounds = list_news(
            executor, self._entries, source_options, known, self._result, progress, dataset
        )
        first = next(rounds)
        if not first.images + first.non_images:
            self._result.check_rejections(self._sources)  # Before a model is loaded for nothing.

        progress("Loading the encoder")
        fingerprint = compatibility.for_adding(
            stored, options.encoder, options.precision, options.fit, first.vector_files
        )
        plan = AddPlan(
            bank=self._address,
            sources=self._sources,
            source_options=source_options,
            options=options,
            fingerprint=fingerprint,
            known=known,
            surveyed_under=surveyed_under,
            dataset=dataset,
        )
        return plan, first, rounds

    def _bank_folder(self) -> list[str]:
        """A folder that every node must see, if the bank is on a disk."""
        folders = self._address, os.path.dirname(self._address)
        return [] if storage.is_s3(self._address) else list(filter(os.path.isdir, folders))[:1]
