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
from raykb.analysis import outputs
from raykb.analysis.evaluation import Evaluation, evaluate
from raykb.analysis.report import reporting
from raykb.bank.export import export
from raykb.bank.snapshot import Snapshot
from raykb.bank.tally import Tally
from raykb.errors import RaykbError
from raykb.images import Fit
from raykb.pipelines.add import Adding, add
from raykb.pipelines.chunks import COMMIT_SECONDS
from raykb.pipelines.classify import Queries, Query, classify
from raykb.pipelines.engine import Engines
from raykb.pipelines.reindex import Reindexed, reindex
from raykb.pipelines.stages import Outcome
from raykb.progress import Progress, silent
from raykb.search.neighbors import Neighbors
from raykb.sources import Reading
from raykb.vote.answer import Answer, Failure
from raykb.vote.ballot import Ballot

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
        shards: int | None = None,
        out: PathLike | None = None,
        report: PathLike | None = None,
        path_column: str | None = None,
    ) -> Iterator[Answer | Failure]:
        """Answers one at a time, for jobs too large to hold. Files are written at the end.

        Queries are paths to images or sources, image bytes, PIL images, or an array of vectors.
        """
        ballot, bank = Ballot.of(vote, k), self._latest()
        given = queries if isinstance(queries, np.ndarray) else _listed(queries)
        listed = Queries.of(given, Reading(labelled=False, path_column=path_column), bank)
        with contextlib.ExitStack() as files:
            write = None
            if out:
                target = storage.resolve(out)
                if target in listed.paths:
                    raise RaykbError(
                        f"--out would overwrite the source {target}. Name another file."
                    )
                write = files.enter_context(outputs.writing(target))
            for outcome in self._outcomes(bank, listed, ballot, shards, report):
                if write:
                    write(outcome.answer.to_dict())
                yield outcome.answer

    def eval(
        self,
        source: PathLike | Iterable[PathLike] | None = None,
        *,
        k: int | None = None,
        vote: str | None = None,
        shards: int | None = None,
        report: PathLike | None = None,
        label: str | None = None,
        label_depth: int | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
    ) -> Evaluation:
        """Scores the bank on a labelled source, or each of its samples on all the others."""
        ballot, bank = Ballot.of(vote, k), self._latest()
        command = f"raykb eval {self._name}"
        reading = Reading(True, label, label_depth, path_column, label_column, command)
        queries = Queries.of(_listed(source), reading, bank) if source else Queries.of_samples(bank)
        outcomes = self._outcomes(bank, queries, ballot, shards, report)
        return evaluate(((each.answer, each.truth) for each in outcomes), bank.info()["labels"])

    def search(
        self, vectors: Any, k: int = 10, *, exact: bool = False, shards: int | None = None
    ) -> Neighbors:
        """The k nearest samples to each vector, found in this process. Every search is exact."""
        limits.check_k(k)
        limits.check_positive(shards=shards)
        bank = self._latest()
        queries = vector_math.as_queries(vectors, bank.fingerprint.dimension)
        return self._engines.local.searcher(bank, shards)(queries, k)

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

    def _outcomes(
        self,
        bank: Snapshot,
        queries: Queries,
        ballot: Ballot,
        shards: int | None,
        report: PathLike | None,
    ) -> Iterator[Outcome]:
        with contextlib.ExitStack() as files:
            take = files.enter_context(reporting(storage.resolve(report), bank)) if report else None
            outcomes = classify(
                bank, queries, ballot, shards, bool(report), self._engines, self._progress
            )
            for outcome in files.enter_context(contextlib.closing(outcomes)):
                if take:
                    take(outcome)
                yield outcome


def _listed(given: Any) -> list[Any]:
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return list(given) if is_many else [given]
