"""`Bank`: one method for each command."""

import contextlib
import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from raykb import limits, storage
from raykb import sources as source_kinds
from raykb import vectors as vector_math
from raykb.analysis import outputs, plots
from raykb.analysis.evaluation import Evaluation, Scoring
from raykb.analysis.report import reporting
from raykb.bank.export import export
from raykb.bank.snapshot import Snapshot
from raykb.bank.tally import Tally
from raykb.errors import RaykbError
from raykb.images import Fit
from raykb.pipelines.add import Adding, add
from raykb.pipelines.chunks import COMMIT_SECONDS
from raykb.pipelines.classify import Queries, Query, Voting, classifying
from raykb.pipelines.engine import Engines
from raykb.pipelines.reindex import Reindexed, reindex
from raykb.progress import Progress, silent
from raykb.search.neighbors import Neighbors
from raykb.sources import Reading
from raykb.vote.answer import Answer, Failure
from raykb.vote.ballot import Ballot
from raykb.vote.zero_shot import Wording

PathLike = str | os.PathLike[str]
AnyQueries = Query | Iterable[Query] | np.ndarray


class Bank:
    """A bank at a local path or on S3. Each call sees the latest version.

    `engine` is auto, local or ray, and `ray_address` names a cluster to join.
    `progress` is called with a stage's name, the items done and their total.
    """

    def __init__(
        self,
        address: PathLike,
        *,
        engine: str = "auto",
        ray_address: str | None = None,
        progress: Progress = silent,
    ) -> None:
        self.address = storage.resolve(address)
        self._name = shlex.quote(os.fspath(address))
        self._engines = Engines(engine, ray_address)
        self._progress = progress

    def __repr__(self) -> str:
        return f"Bank({self.address!r})"

    def add(
        self,
        *sources: PathLike | Iterable[PathLike],
        encoder: str | None = None,
        precision: str | None = None,
        fit: Fit | None = None,
        label: str | None = None,
        label_depth: int | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        keep_originals: bool = False,
        prune: bool = False,
        yes: bool = False,
        dry_run: bool = False,
        commit_every: float = COMMIT_SECONDS,
    ) -> Tally:
        """Stores the sources' labelled images, creating the bank if it is new. Safe to repeat."""
        command = f"raykb add {self._name}"
        reading = Reading(True, label, label_depth, path_column, label_column, command)
        options = Adding(encoder, precision, fit, keep_originals, prune, yes, dry_run, commit_every)
        entries = source_kinds.locate(path for each in sources for path in _listed(each))
        if not entries:
            raise RaykbError("Name at least one source to add.")
        return add(self.address, entries, reading, options, self._engines, self._progress)

    def classify(self, queries: AnyQueries, **options: Any) -> list[Answer | Failure]:
        """Answers in the order of the queries. Takes the options of `classify_each`."""
        return list(self.classify_each(queries, **options))

    def classify_each(
        self,
        queries: AnyQueries,
        *,
        k: int | None = None,
        vote: str | None = None,
        evidence: int | None = None,
        class_names: PathLike | None = None,
        prompts: PathLike | None = None,
        shards: int | None = None,
        out: PathLike | None = None,
        report: PathLike | None = None,
        path_column: str | None = None,
    ) -> Iterator[Answer | Failure]:
        """Answers one at a time, for jobs too large to hold. Files are written at the end.

        Queries are paths to images or sources, image bytes, PIL images, or an array of vectors.
        """
        voting = Voting(Ballot.of(vote, k, evidence), Wording.read(class_names, prompts), shards)
        bank = self._latest()
        given = queries if isinstance(queries, np.ndarray) else _listed(queries)
        listed = Queries.of(given, Reading(labelled=False, path_column=path_column), bank)
        if out and storage.resolve(out) in listed.paths:
            raise RaykbError(f"--out would overwrite the source {out}. Name another file.")
        with contextlib.ExitStack() as stack:
            write = stack.enter_context(outputs.writing(storage.resolve(out))) if out else None
            page = stack.enter_context(reporting(storage.resolve(report), bank)) if report else None
            job = classifying(bank, listed, voting, bool(page), self._engines, self._progress)
            for outcome in stack.enter_context(job)[1]:
                if write:
                    write(outcome.answer.to_dict())
                if page:
                    page.take(outcome)
                yield outcome.answer

    def eval(
        self,
        source: PathLike | Iterable[PathLike] | None = None,
        *,
        k: int | None = None,
        vote: str | None = None,
        class_names: PathLike | None = None,
        prompts: PathLike | None = None,
        group_by: str | None = None,
        shards: int | None = None,
        report: PathLike | None = None,
        label: str | None = None,
        label_depth: int | None = None,
        label_separator: str | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
    ) -> Evaluation:
        """Scores the bank on a labelled source, or each of its samples on the others."""
        voting = Voting(Ballot.of(vote, k), Wording.read(class_names, prompts), shards, group_by)
        bank = self._latest()
        if not source:
            queries = Queries.of_samples(bank, group_by, bool(report))
        elif group_by:
            raise RaykbError(
                "--group-by is for leaving out the bank's own samples. Drop the source."
            )
        else:
            naming = label, label_depth, path_column, label_column
            reading = Reading(True, *naming, f"raykb eval {self._name}", True, label_separator)
            queries = Queries.of(_listed(source), reading, bank)
        with contextlib.ExitStack() as stack:
            page = stack.enter_context(reporting(storage.resolve(report), bank)) if report else None
            job = classifying(bank, queries, voting, bool(page), self._engines, self._progress)
            classifier, outcomes = stack.enter_context(job)
            scoring = Scoring(classifier.voter)
            for outcome in outcomes:
                scoring.take(outcome)
                if page:
                    page.take(outcome)
            scores = scoring.result()
            if page:
                self._progress("Plotting")
                page.show(scores, plots.of_evaluation(scoring, classifier, bank))
        return scores

    def search(
        self, vectors: Any, k: int = 10, *, exact: bool = False, shards: int | None = None
    ) -> Neighbors:
        """The k nearest samples to each vector, found in this process. Every search is exact."""
        limits.check_k(k)
        limits.check_positive(shards=shards)
        bank = self._latest()
        queries = vector_math.as_queries(vectors, bank.fingerprint.dimension)
        return self._engines.local.corpus(bank, shards).search(queries, k)

    def info(self) -> dict[str, Any]:
        """The version, the number of samples in all and by label, and the encoder."""
        return self._latest().info()

    def export(self, file: PathLike) -> dict[str, Any]:
        """Writes ids, uris, labels, meta and vectors to a Parquet file."""
        bank, address = self._latest(), storage.resolve(file)
        return {"version": bank.version, "samples": export(bank, address), "file": address}

    def reindex(
        self,
        encoder: str,
        *,
        fit: Fit | None = None,
        drop_missing: bool = False,
        commit_every: float = COMMIT_SECONDS,
    ) -> Reindexed:
        """Encodes every original with another encoder, then switches in one commit. Resumes."""
        bank = self._latest()
        return reindex(
            bank, encoder, fit, drop_missing, commit_every, self._engines, self._progress
        )

    def serve(
        self,
        *,
        shards: int | None = None,
        replicas: int = 1,
        encoders: int | None = None,
        host: str = "127.0.0.1",
        port: int = 8000,
        on_ready: Callable[[dict[str, Any]], None] = print,
    ) -> None:
        """Serves HTTP until interrupted. `on_ready` gets the url, and the token if one was made."""
        from raykb.serving.server import serve
        from raykb.serving.settings import Settings

        settings = Settings(self._latest().address, shards, replicas, encoders)
        self._progress("Starting the server")
        serve(settings, host, port, self._engines.ray_address, on_ready)

    def _latest(self) -> Snapshot:
        return Snapshot.open(self.address)


def _listed(given: Any) -> list[Any]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return list(given) if is_many else [given]
