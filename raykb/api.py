"""`Bank`: one method for each command."""

import contextlib
import dataclasses
import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from raykb import limits
from raykb import sources as source_kinds
from raykb import vectors as vector_math
from raykb.analysis import output_kinds, overwriting, sheet
from raykb.analysis.answers import each_answer
from raykb.analysis.audit import AuditResult
from raykb.analysis.audit_job import audit
from raykb.analysis.eval_job import evaluate
from raykb.analysis.evaluation import EvalResult
from raykb.bank import versions
from raykb.bank.export import export
from raykb.bank.index import search_params
from raykb.bank.purge import PurgeResult, purge
from raykb.bank.snapshot import Snapshot
from raykb.bank.versions import HistoryEntry, Version
from raykb.edits.editor import Editor, EditResult
from raykb.edits.selection import Selection
from raykb.errors import RaykbError
from raykb.execution.engines import Engines
from raykb.execution.steps import Timings
from raykb.ingest.result import AddResult
from raykb.io import storage
from raykb.io.images import Fit
from raykb.io.storage import PathLike
from raykb.pipelines import index
from raykb.pipelines.add import Add
from raykb.pipelines.add_plan import AddOptions
from raykb.pipelines.answer_folder import ClassifyResult, classify_to_folder
from raykb.pipelines.chunks import COMMIT_SECONDS
from raykb.pipelines.classify import ClassifyOptions
from raykb.pipelines.queries import GivenQueries, OwnSamples, Queries, Query, as_list
from raykb.pipelines.reindex import ReindexResult, reindex
from raykb.progress import Progress, silent
from raykb.search.neighbors import Neighbors
from raykb.sources import SourceOptions
from raykb.vote.answer import Answer, Failure
from raykb.vote.options import VoteOptions
from raykb.vote.zero_shot import Wording

Names = PathLike | Iterable[PathLike]  # Ids and uris.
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
        self._engines = Engines(engine, ray_address, progress)
        self._progress = progress
        self._editor = Editor(self.address)

    def __repr__(self) -> str:
        return f"Bank({self.address!r})"

    @property
    def timings(self) -> dict[str, float]:
        """The seconds that the last job spent in each step, added up over its workers."""
        return self._engines.local.timings.seconds()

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
        images: PathLike | None = None,
        keep_originals: bool = False,
        prune: bool = False,
        moved_from: PathLike | None = None,
        yes: bool = False,
        dry_run: bool = False,
        commit_every: float = COMMIT_SECONDS,
    ) -> AddResult:
        """Stores the sources' labelled images, creating the bank if it is new. Safe to repeat."""
        _refuse_empty(encoder=encoder, precision=precision, fit=fit)
        source_options = SourceOptions(
            label=label,
            label_depth=label_depth,
            path_column=path_column,
            label_column=label_column,
            images=storage.resolve_optional(images),
            command=f"raykb add {self._name}",
        )
        options = AddOptions(
            encoder=encoder,
            precision=precision,
            fit=fit,
            keep_originals=keep_originals,
            prune=prune,
            moved_from=storage.resolve_optional(moved_from),
            yes=yes,
            dry_run=dry_run,
            commit_every=commit_every,
        )
        entries = source_kinds.locate(path for each in sources for path in as_list(each))
        if not entries:
            raise RaykbError("Name at least one source to add.")
        engines = self._for_a_job()
        return Add(self.address, entries, source_options, options, engines, self._progress).run()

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
        exact: bool = False,
        at: Version | None = None,
        out: PathLike | None = None,
        report: PathLike | None = None,
        path_column: str | None = None,
        images: PathLike | None = None,
    ) -> Iterator[Answer | Failure]:
        """Answers one at a time, for jobs too large to hold. Files are written at the end.

        Queries are paths to images or sources, image bytes, PIL images, or an array of vectors.
        """
        bank, listed, options = self._question(
            queries,
            k=k,
            vote=vote,
            evidence=evidence,
            class_names=class_names,
            prompts=prompts,
            shards=shards,
            exact=exact,
            at=at,
            path_column=path_column,
            images=images,
        )
        if out is not None:
            out = overwriting.check(out, output_kinds.ANSWERS, inputs=listed.paths, bank=bank)
        if report is not None:
            report = overwriting.check(report, output_kinds.REPORT, inputs=listed.paths, bank=bank)
        engines = self._for_a_job()
        return each_answer(bank, listed, options, engines, self._progress, out=out, report=report)

    def classify_to_folder(
        self, queries: AnyQueries, folder: PathLike, **options: Any
    ) -> ClassifyResult:
        """Has the workers write the answers as Parquet files, so that none passes through here.

        Args:
            queries: As for `classify_each`.
            folder: A new or empty folder, or one with earlier answers, which are then replaced.
            options: Those of `classify_each`, but for `out` and `report`.
        """
        bank, listed, chosen = self._question(queries, **options)
        address = overwriting.check_folder(folder, inputs=listed.paths)
        return classify_to_folder(bank, listed, chosen, self._for_a_job(), self._progress, address)

    def _question(
        self,
        queries: AnyQueries,
        *,
        k: int | None = None,
        vote: str | None = None,
        evidence: int | None = None,
        class_names: PathLike | None = None,
        prompts: PathLike | None = None,
        shards: int | None = None,
        exact: bool = False,
        at: Version | None = None,
        path_column: str | None = None,
        images: PathLike | None = None,
    ) -> tuple[Snapshot, Queries, ClassifyOptions]:
        _refuse_empty(vote=vote, class_names=class_names, prompts=prompts)
        options = ClassifyOptions(
            VoteOptions.of(vote, k, evidence),
            Wording.read(class_names, prompts),
            shards=shards,
            exact=exact,
        )
        bank = self._open(at)
        given = queries if isinstance(queries, np.ndarray) else as_list(queries)
        source_options = SourceOptions(
            labelled=False, path_column=path_column, images=storage.resolve_optional(images)
        )
        return bank, GivenQueries.of(given, source_options, bank.fingerprint), options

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
        exact: bool = False,
        at: Version | None = None,
        report: PathLike | None = None,
        label: str | None = None,
        label_depth: int | None = None,
        label_separator: str | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        images: PathLike | None = None,
    ) -> EvalResult:
        """Scores the bank on a labelled source, or each of its samples on the others."""
        _refuse_empty(vote=vote, class_names=class_names, prompts=prompts, group_by=group_by)
        _refuse_empty(label_separator=label_separator)
        options = ClassifyOptions(
            VoteOptions.of(vote, k),
            Wording.read(class_names, prompts),
            shards=shards,
            group_by=group_by,
            exact=exact,
        )
        bank = self._open(at)
        given = [] if source is None else as_list(source)
        if report is not None:
            report = overwriting.check(report, output_kinds.REPORT, inputs=given, bank=bank)
        if source is None:
            _refuse_given(
                "is for a source of test images. Name one, or drop the option.",
                label=label,
                label_depth=label_depth,
                label_separator=label_separator,
                path_column=path_column,
                label_column=label_column,
                images=images,
            )
            queries: Queries = OwnSamples.of(bank, group_by, thumbnails=bool(report))
        elif not given:
            raise RaykbError("The list of sources is empty. To score the bank's own, pass none.")
        elif group_by:
            raise RaykbError(
                "--group-by is for leaving out the bank's own samples. Drop the source."
            )
        else:
            source_options = SourceOptions(
                label=label,
                label_depth=label_depth,
                label_separator=label_separator,
                path_column=path_column,
                label_column=label_column,
                images=storage.resolve_optional(images),
                command=f"raykb eval {self._name}",
                several=True,
            )
            queries = GivenQueries.of(given, source_options, bank.fingerprint)
        return evaluate(bank, queries, options, self._for_a_job(), self._progress, report=report)

    def search(
        self,
        vectors: Any,
        k: int = 10,
        *,
        exact: bool = False,
        shards: int | None = None,
        at: Version | None = None,
    ) -> Neighbors:
        """The k nearest samples to each vector, found in this process."""
        limits.check_k(k)
        limits.check_positive(shards=shards)
        bank = self._open(at)
        queries = vector_math.as_queries(vectors, bank.fingerprint.dimension)
        sharded = self._engines.local.sharded(bank, shards)
        return dataclasses.replace(sharded, params=search_params(bank, exact)).search(queries, k)

    def info(self, *, at: Version | None = None) -> dict[str, Any]:
        """The version, the number of samples in all and by label, the encoder and the index."""
        bank = self._open(at)
        return bank.info() | {"index": (setting := bank.settings.index) and vars(setting)}

    def export(self, file: PathLike, *, at: Version | None = None) -> dict[str, Any]:
        """Writes ids, uris, labels, meta and vectors to a Parquet file."""
        bank = self._open(at)
        address = overwriting.check(file, output_kinds.EXPORT, bank=bank)
        return {"version": bank.version, "samples": export(bank, address), "file": address}

    def relabel(
        self,
        *samples: Names,
        to: str,
        label: str | None = None,
        where: Mapping[str, str] | None = None,
        dry_run: bool = False,
    ) -> EditResult:
        """Mends the labels of samples, given by id or uri. With only `label`, renames a class."""
        return self._editor.relabel(_selection(samples, label, where), to, dry_run)

    def remove(
        self,
        *samples: Names,
        label: str | None = None,
        where: Mapping[str, str] | None = None,
        dry_run: bool = False,
    ) -> EditResult:
        """Takes samples out of all answers, and keeps `add` from bringing them back."""
        return self._editor.remove(_selection(samples, label, where), dry_run)

    def audit(
        self,
        out: PathLike | None = None,
        *,
        all: bool = False,
        exact: bool = False,
        shards: int | None = None,
        at: Version | None = None,
    ) -> AuditResult:
        """Finds the labels that the other samples speak against. `out` is a CSV for `review`."""
        limits.check_positive(shards=shards)
        bank = self._open(at)
        if out is not None:
            out = overwriting.check(out, output_kinds.AUDIT, bank=bank)
            self._check_reviewed(out)
        engines = self._for_a_job()
        with storage.replacing(out) if out else contextlib.nullcontext() as file:
            result = audit(
                bank, engines, self._progress, everything=all, shards=shards, exact=exact
            )
            if file:
                sheet.write(file, result.findings)
        return result

    def _check_reviewed(self, file: str) -> None:
        """An earlier audit may hold a person's work."""
        if not (existing := storage.find(file)) or not existing.size:
            return
        try:
            decisions = sheet.read(file, self.info()["labels"])
            tried = self._editor.review(decisions, dry_run=True)
            # If all would be skipped, they are likely about another bank.
            is_waiting = bool(tried.changed) or 0 < len(decisions) == len(tried.skipped)
        except RaykbError:
            is_waiting = True
        if is_waiting:
            raise RaykbError(
                f"{file} has decisions that were not applied. "
                "Apply them with raykb review, or name another file."
            )

    def review(self, file: PathLike, *, dry_run: bool = False) -> EditResult:
        """Applies the decisions in an audit's CSV as one version. `skipped` names the outdated."""
        return self._editor.review(
            sheet.read(storage.resolve(file), self.info()["labels"]), dry_run
        )

    def history(self, limit: int | None = None) -> list[HistoryEntry]:
        """One entry for each command that changed the bank, the latest first."""
        limits.check_positive(limit=limit)
        return versions.history(self._open(), limit)

    def tag(
        self, name: str, version: Version | None = None, *, delete: bool = False
    ) -> dict[str, Any]:
        """Names a version, the latest by default. A name that is in use moves."""
        if delete and version is not None:
            raise RaykbError("--delete drops the tag wherever it is. Leave out the version.")
        bank = self._open(name if delete else version)
        (versions.untag if delete else versions.tag)(bank, name)
        return {"tag": name, "version": bank.version}

    def restore(self, version: Version, *samples: Names, dry_run: bool = False) -> EditResult:
        """Adds a version that equals an old one, or in which those samples are as they were."""
        past = self._open(version)
        if samples:
            return self._editor.restore(_selection(samples), past, dry_run)
        return self._editor.restore_all(past, dry_run)

    def purge(
        self, *, yes: bool = False, keep: str | None = None, dry_run: bool = False
    ) -> PurgeResult:
        """Erases removed samples and old versions for good. `keep` is a time such as "30d"."""
        return purge(self._open(), yes, keep, dry_run, self._progress)

    def index(
        self, *, recall: float | None = None, shards: int | None = None, drop: bool = False
    ) -> index.IndexResult:
        """Builds the approximate index, tuned to find that share of the true neighbors (0.97)."""
        limits.check_positive(shards=shards)
        if drop:
            _refuse_given("is for building an index, not for --drop.", recall=recall, shards=shards)
            return index.drop(self._open())
        recall = index.RECALL if recall is None else recall
        return index.index(self._open(), recall, shards, self._for_a_job(), self._progress)

    def reindex(
        self,
        encoder: str,
        *,
        precision: str | None = None,
        fit: Fit | None = None,
        drop_missing: bool = False,
        commit_every: float = COMMIT_SECONDS,
    ) -> ReindexResult:
        """Encodes every original with another encoder, then switches in one commit. Resumes."""
        _refuse_empty(encoder=encoder, precision=precision, fit=fit)
        bank = self._open()
        return reindex(
            bank,
            encoder,
            self._for_a_job(),
            self._progress,
            precision=precision,
            fit=fit,
            drop_missing=drop_missing,
            commit_every=commit_every,
        )

    def serve(
        self,
        *,
        shards: int | None = None,
        replicas: int = 1,
        encoders: int | None = None,
        at: Version | None = None,
        log_answers: PathLike | None = None,
        host: str = "127.0.0.1",
        port: int = 8000,
        on_ready: Callable[[dict[str, Any]], None] = print,
    ) -> None:
        """Serves HTTP until interrupted. `on_ready` gets the url, and the token if one was made."""
        from raykb.serving.deployments.server import serve
        from raykb.serving.settings import Settings

        bank, log = self._open(at), storage.resolve_optional(log_answers)
        if log and not storage.is_s3(log):  # On S3 each write makes a new file.
            file = os.path.join(log, "answers.jsonl") if os.path.isdir(log) else log
            overwriting.check(file, output_kinds.LOG, bank=bank)
        settings = Settings(bank.address, shards, replicas, encoders, at, log)
        self._progress("Starting the server")
        serve(settings, host, port, self._engines.ray_address, on_ready)

    def _for_a_job(self) -> Engines:
        self._engines.local.timings = Timings()
        return self._engines

    def _open(self, at: Version | None = None) -> Snapshot:
        return versions.find(Snapshot.open(self.address), at)


def _refuse_given(reason: str, **options: object) -> None:
    """For options that would have no effect."""
    for name, value in options.items():
        if value is not None:
            raise RaykbError(f"--{name.replace('_', '-')} {reason}")


def _refuse_empty(**options: object) -> None:
    """An empty value, as from a shell variable that is not set, would pass for none."""
    empty = {name: value for name, value in options.items() if value == ""}
    _refuse_given("is empty. Give it a value, or drop it.", **empty)


def _selection(
    samples: Iterable[Names], label: str | None = None, where: Mapping[str, str] | None = None
) -> Selection:
    return Selection.of((os.fspath(n) for each in samples for n in as_list(each)), label, where)
