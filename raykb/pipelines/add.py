"""`add`: list the sources, encode what is new, store it in chunks, and reconcile the rest."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Sequence
from typing import Any

from raykb import sources
from raykb.bank import commits
from raykb.bank.commits import Command
from raykb.bank.purge_mark import retry_after_purge
from raykb.bank.snapshot import Snapshot
from raykb.errors import LostWorkError, OutdatedError, RaykbError
from raykb.execution.engines import Engines
from raykb.execution.steps import Step
from raykb.ingest.finishing import reconcile
from raykb.ingest.result import AddResult
from raykb.io import storage
from raykb.pipelines import compatibility
from raykb.pipelines.add_listing import list_news, survey
from raykb.pipelines.add_plan import AddOptions, AddPlan
from raykb.pipelines.add_steps import DecodeUnknown, PretendToEncode, RenameClasses, read_again
from raykb.pipelines.add_storing import Storer
from raykb.pipelines.dataset_source import DatasetSource
from raykb.pipelines.listing import on
from raykb.pipelines.steps import Encode, Read, weight_bytes
from raykb.progress import Progress
from raykb.records import DATASET_SOURCE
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
        bank, options, progress = Snapshot.find(self._address), self._options, self._progress
        if not bank:
            commits.check_vacant(self._address)
        stored_fingerprint = bank.fingerprint if bank else None
        source_options = compatibility.source_options_for(
            self._source_options, stored_fingerprint.name if stored_fingerprint else options.encoder
        )

        with self._engines.start([*self._bank_folder(), *self._paths]) as lister:
            progress("Listing")
            dataset = self._dataset.open(lister, source_options) if self._dataset else None
            known, under = survey(lister, bank, self._entries, source_options, options)
            rounds = list_news(
                lister, self._entries, source_options, known, result, progress, dataset
            )
            first = next(rounds)
            if not first.images + first.others:
                result.check_rejections(self._sources)  # Before a model is loaded for nothing.

            progress("Loading the encoder")
            fingerprint = compatibility.for_adding(
                stored_fingerprint,
                options.encoder,
                options.precision,
                options.fit,
                first.vector_files,
            )
            plan = AddPlan(
                self._address, self._sources, source_options, options, fingerprint, known, dataset
            )
            with self._engines.resized(lister, first.paths, first.images) as executor:
                shared_plan = dataclasses.replace(plan, known=on(executor, known))
                storer = Storer(shared_plan, bank, self._command, executor, result, progress)
                for listed in itertools.chain([first], rounds):
                    steps = add_steps(shared_plan, has_images=listed.images > 0)
                    size = weight_bytes(fingerprint, has_images=listed.images > 0)
                    storer.store(listed, executor.run(listed.work(executor), steps, size))

            result.check_rejections(self._sources)
            progress("Reconciling")
            unstored = functools.partial(read_again, plan, storer.work_lists)
            finish = functools.partial(reconcile, known.get, storer.finished_run(under), unstored)
            return lister.submit(finish, near=[known]).get()

    def _bank_folder(self) -> list[str]:
        """A folder that every node must see, if the bank is on a disk."""
        folders = self._address, os.path.dirname(self._address)
        return [] if storage.is_s3(self._address) else list(filter(os.path.isdir, folders))[:1]
