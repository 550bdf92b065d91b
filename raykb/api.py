"""`Bank`: one method for each command."""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from raykb.analysis import reviewing
from raykb.analysis.answers import answers_to_dataset, answers_to_folder, each_answer
from raykb.analysis.audit import AuditResult
from raykb.analysis.audit_job import audit
from raykb.analysis.eval_job import evaluate
from raykb.analysis.evaluation import EvalResult
from raykb.analysis.exporting import export_to
from raykb.bank import versions
from raykb.bank.purge import PurgeResult, purge
from raykb.bank.snapshot import Snapshot
from raykb.bank.versions import HistoryEntry, Version
from raykb.edits.editor import Editor, EditResult
from raykb.edits.selection import Selection
from raykb.execution.engines import Engines
from raykb.ingest.result import AddResult
from raykb.io import storage
from raykb.io.images import Fit
from raykb.io.storage import PathLike
from raykb.pipelines import index
from raykb.pipelines.add import Add
from raykb.pipelines.add_plan import AddOptions
from raykb.pipelines.answer_folder import ClassifyResult
from raykb.pipelines.chunks import COMMIT_SECONDS
from raykb.pipelines.classify import ClassifyOptions
from raykb.pipelines.nearest import nearest
from raykb.pipelines.queries import Query, as_list
from raykb.pipelines.question import Question
from raykb.pipelines.reindex import ReindexResult, reindex
from raykb.progress import Progress, silent
from raykb.search.neighbors import Neighbors
from raykb.serving import starting
from raykb.serving.settings import Settings
from raykb.sources import SourceOptions
from raykb.vote.answer import Answer, Failure

if TYPE_CHECKING:
    from raykb.execution.datasets import Dataset

Names = PathLike | Iterable[PathLike]  # Ids and uris.
Sources: TypeAlias = "PathLike | Iterable[PathLike] | Dataset"
AnyQueries: TypeAlias = "Query | Iterable[Query] | np.ndarray | Dataset"


class Bank:
    """A bank of labelled images. Each call sees the latest version.

    Args:
        address: The bank's folder, as a local path or s3://bucket/name. `add` makes it.
        engine: "local" works in this process and "ray" on Ray. "auto" goes by the job's size,
            and uses a Ray that the program has started.
        ray_address: A Ray cluster to join, as HOST:PORT.
        progress: Called with a stage's name, the items done and their total.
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
        *sources: Sources,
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
        """Stores the sources' labelled images, creating the bank if it is new. Safe to repeat.

        Args:
            *sources: Class folders, images, manifests, tar shards or Parquet files, or lists of
                them; or one `ray.data.Dataset`.
            encoder: The model of a new bank; "siglip2-b16+dinov2-s" by default, or "none" for only
                vectors.
            precision: Of a new bank's encoder: "float" or "fast". By default it is "fast" for the
                encoders whose accuracy in it is measured.
            fit: How a new bank's images get the encoder's shape: "crop", "pad" or "squash". By
                default it is as the weights were published.
            label: Gives every image this label.
            label_depth: Keeps only the first N levels of each label, as in a/b/c.
            path_column: A table's column of images or their paths.
            label_column: A table's column of labels, or "folder" for the names of folders.
            images: The folder of a manifest's files, if it gives bare names or ids.
            keep_originals: Copies the image files into the bank, so that `reindex` needs no source.
            prune: Drops what these sources have lost. Not for a data set.
            moved_from: Where the source was before, if `add` can't tell that it moved.
            yes: Lets `prune` drop over 10% of a source.
            dry_run: Counts what would change, and writes nothing.
            commit_every: The seconds between commits, which is the most work that a killed run
                loses.
        """
        source_options = SourceOptions(
            label=label,
            label_depth=label_depth,
            path_column=path_column,
            label_column=label_column,
            images=storage.resolve_optional(images),
            suggested_command=f"raykb add {self._name}",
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
        return Add(
            self.address,
            _flattened(sources),
            source_options,
            options,
            self._engines.for_a_new_job(),
            self._progress,
        ).run()

    def classify(self, queries: AnyQueries, **options: Any) -> list[Answer | Failure]:
        """Returns an answer for each query in order, or a `Failure` if it can't be read.

        Args:
            queries: A path to an image or a source, image bytes, a PIL image, or a list of them; or
                vectors [queries, dimension]; or one `ray.data.Dataset`.
            **options: The options of `classify_each`.
        """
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
        """Yields answers one at a time, for jobs too large to hold.

        Args:
            queries: A path to an image or a source, image bytes, a PIL image, or a list of them; or
                vectors [queries, dimension]; or one `ray.data.Dataset`.
            k: How many neighbors vote; 200 by default, or 10 for the majority vote.
            vote: How the label is decided: "ridge" (the default), "majority" or "zero-shot".
            evidence: How many neighbors an answer lists; 10 by default, or k for the majority vote.
            class_names: For zero-shot, a file with a name, or label,name, on each line.
            prompts: For zero-shot, a file with a sentence that has {} on each line.
            shards: How many ways to split the bank. By default it goes by the bank's size.
            exact: Ignores the bank's index, and compares with every sample.
            at: The version or tag to use, in place of the latest.
            out: A .parquet, .csv or .jsonl file for the answers, written when the last is taken.
            report: An HTML file that shows queries beside their neighbors, written likewise.
            path_column: A table's column of images or their paths.
            images: The folder of a manifest's files, if it gives bare names or ids.
        """
        question = Question.of(
            self.address,
            queries,
            self._engines,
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
        return each_answer(
            question, self._engines.for_a_new_job(), self._progress, out=out, report=report
        )

    def classify_to_folder(
        self, queries: AnyQueries, folder: PathLike, **options: Any
    ) -> ClassifyResult:
        """Has the workers write the answers as Parquet files, so that none passes through here.

        Args:
            queries: As for `classify_each`.
            folder: A new or empty folder, or one with earlier answers, which are then replaced.
            **options: The options of `classify_each`, but for `out` and `report`.
        """
        question = Question.of(self.address, queries, self._engines, **options)
        return answers_to_folder(question, self._engines.for_a_new_job(), self._progress, folder)

    def classify_to_dataset(self, queries: AnyQueries, **options: Any) -> "Dataset":
        """Returns the answers as a `ray.data.Dataset`, with the columns of a Parquet file of them.

        The job runs at once, and its answers stay in Ray's object store. So the program must have
        started Ray itself, with `ray.init`.

        Args:
            queries: As for `classify_each`.
            **options: The options of `classify_each`, but for `out` and `report`.
        """
        question = Question.of(self.address, queries, self._engines, **options)
        return answers_to_dataset(question, self._engines.for_a_new_job(), self._progress)

    def eval(
        self,
        source: "Sources | None" = None,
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
        """Scores the bank on a labelled source, or each of its samples on the others.

        Args:
            source: Labelled test images, in any form that `add` takes. Without it, each of the
                bank's samples is left out in turn.
            k: How many neighbors vote; 200 by default, or 10 for the majority vote.
            vote: How the label is decided: "ridge" (the default), "majority" or "zero-shot".
            class_names: For zero-shot, a file with a name, or label,name, on each line.
            prompts: For zero-shot, a file with a sentence that has {} on each line.
            group_by: Without a source, leaves a sample out with all that share this meta value.
            shards: How many ways to split the bank. By default it goes by the bank's size.
            exact: Ignores the bank's index, and compares with every sample.
            at: The version or tag to use, in place of the latest.
            report: An HTML file for the scores, plots, and queries beside their neighbors.
            label: Gives every image this label.
            label_depth: Keeps only the first N levels of each label, as in a/b/c.
            label_separator: The character between several right labels in one cell.
            path_column: A table's column of images or their paths.
            label_column: A table's column of labels, or "folder" for the names of folders.
            images: The folder of a manifest's files, if it gives bare names or ids.
        """
        options = ClassifyOptions.of(
            k=k,
            vote=vote,
            class_names=class_names,
            prompts=prompts,
            group_by=group_by,
            shards=shards,
            exact=exact,
        )
        source_options = SourceOptions(
            label=label,
            label_depth=label_depth,
            label_separator=label_separator,
            path_column=path_column,
            label_column=label_column,
            images=storage.resolve_optional(images),
            suggested_command=f"raykb eval {self._name}",
            allows_several_labels=True,
        )
        bank, engines = self._open(at), self._engines.for_a_new_job()
        return evaluate(
            bank, source, source_options, options, engines, self._progress, report=report
        )

    def search(
        self,
        vectors: Any,
        k: int = 10,
        *,
        exact: bool = False,
        shards: int | None = None,
        at: Version | None = None,
    ) -> Neighbors:
        """Finds the nearest samples to each vector, in this process.

        Args:
            vectors: One vector of the bank's encoder, or several as [queries, dimension].
            k: How many samples to find for each.
            exact: Ignores the bank's index, and compares with every sample.
            shards: How many ways to split the bank; 1 by default.
            at: The version or tag to use, in place of the latest.
        """
        return nearest(
            self._open(at), vectors, self._engines.local, k=k, exact=exact, shards=shards
        )

    def info(self, *, at: Version | None = None) -> dict[str, Any]:
        """Returns the version, the samples in all and by label, descriptions, encoder and index.

        Args:
            at: The version or tag to use, in place of the latest.
        """
        return self._open(at).info()

    def export(self, file: PathLike, *, at: Version | None = None) -> dict[str, Any]:
        """Writes ids, uris, labels, meta and vectors to a Parquet file, which `add` reads back.

        Args:
            file: A .parquet file that is new, or an earlier export.
            at: The version or tag to use, in place of the latest.
        """
        return export_to(self._open(at), file)

    def relabel(
        self,
        *samples: Names,
        to: str,
        label: str | None = None,
        where: Mapping[str, str] | None = None,
        dry_run: bool = False,
    ) -> EditResult:
        """Mends the labels of the samples that meet every condition given.

        Args:
            *samples: Ids or uris, or lists of them.
            to: The new label.
            label: Only the samples of this class. Given alone, it renames the class.
            where: Only the samples that have these values, by column of their meta.
            dry_run: Counts what would change, and writes nothing.
        """
        return self._editor.relabel(Selection.of(_flattened(samples), label, where), to, dry_run)

    def remove(
        self,
        *samples: Names,
        label: str | None = None,
        where: Mapping[str, str] | None = None,
        dry_run: bool = False,
    ) -> EditResult:
        """Takes samples out of all answers, and keeps `add` from bringing them back.

        Args:
            *samples: Ids or uris, or lists of them.
            label: Only the samples of this class.
            where: Only the samples that have these values, by column of their meta.
            dry_run: Counts what would change, and writes nothing.
        """
        return self._editor.remove(Selection.of(_flattened(samples), label, where), dry_run)

    def describe(self, label: str, text: str) -> EditResult:
        """Gives a class better words than its label, or makes a class that has no image yet.

        Args:
            label: A class of the bank, or a new one.
            text: What its images show, as in "red plastic bucket". "" drops the description.
        """
        return self._editor.describe(label, text)

    def audit(
        self,
        out: PathLike | None = None,
        *,
        all: bool = False,
        exact: bool = False,
        shards: int | None = None,
        at: Version | None = None,
    ) -> AuditResult:
        """Finds the labels that the other samples speak against, the worst first.

        Args:
            out: A CSV file for the findings, to fill in for `review`.
            all: Lists every sample, not only the flagged.
            exact: Ignores the bank's index, and compares with every sample.
            shards: How many ways to split the bank. By default it goes by the bank's size.
            at: The version or tag to use, in place of the latest.
        """
        return audit(
            self._open(at),
            self._engines.for_a_new_job(),
            self._progress,
            out=out,
            everything=all,
            shards=shards,
            exact=exact,
        )

    def review(self, file: PathLike, *, dry_run: bool = False) -> EditResult:
        """Applies an audit's decisions as one version. The result's `skipped` names the outdated.

        Args:
            file: The audit's CSV file, with accept, keep or remove in its decision column.
            dry_run: Counts what would change, and writes nothing.
        """
        return reviewing.review(self.address, self._editor, file, dry_run=dry_run)

    def history(self, limit: int | None = None) -> list[HistoryEntry]:
        """Returns one entry for each command that changed the bank, the latest first.

        Args:
            limit: The most entries to return.
        """
        return versions.history(self._open(), limit)

    def tag(
        self, name: str, version: Version | None = None, *, delete: bool = False
    ) -> dict[str, Any]:
        """Names a version. A name that is in use moves.

        Args:
            name: Up to 100 letters, digits, -, _ and inner dots, but not digits alone.
            version: The version or tag to name; the latest by default.
            delete: Drops the tag instead.
        """
        return versions.change_tag(self._open(), name, version, delete=delete)

    def restore(self, version: Version, *samples: Names, dry_run: bool = False) -> EditResult:
        """Adds a version that equals an old one, or in which some samples are as they were.

        Args:
            version: The old version, or its tag.
            *samples: The ids or uris of the only samples to restore, or lists of them.
            dry_run: Counts what would change, and writes nothing.
        """
        past = self._open(version)
        if samples:
            return self._editor.restore(Selection.of(_flattened(samples)), past, dry_run)
        return self._editor.restore_all(past, dry_run)

    def purge(
        self, *, yes: bool = False, keep: str | None = None, dry_run: bool = False
    ) -> PurgeResult:
        """Erases removed samples and old versions for good.

        Args:
            yes: Confirms the purge, which can't be undone.
            keep: A time such as "30d". Tagged versions, and those this recent, are spared.
            dry_run: Counts what would change, and writes nothing.
        """
        return purge(self._open(), yes, keep, dry_run, self._progress)

    def index(
        self, *, recall: float | None = None, shards: int | None = None, drop: bool = False
    ) -> index.IndexResult:
        """Builds the approximate index, which then follows every add and edit.

        Args:
            recall: The share of the true neighbors that a search must find; 0.97 by default.
            shards: How many ways to split the bank. By default it goes by the bank's size.
            drop: Drops the index instead, so that searches are exact again.
        """
        return index.build_or_drop(
            self._open(),
            self._engines.for_a_new_job(),
            self._progress,
            recall=recall,
            shards=shards,
            drops=drop,
        )

    def reindex(
        self,
        encoder: str,
        *,
        precision: str | None = None,
        fit: Fit | None = None,
        drop_missing: bool = False,
        commit_every: float = COMMIT_SECONDS,
    ) -> ReindexResult:
        """Encodes every original with another encoder, then switches in one commit. Resumes.

        Args:
            encoder: The model to switch to.
            precision: "float" or "fast". By default it stays as it is.
            fit: How images get the encoder's shape: "crop", "pad" or "squash".
            drop_missing: Drops the samples whose original is missing or changed, and goes on.
            commit_every: The seconds between commits, which is the most work that a killed run
                loses.
        """
        return reindex(
            self._open(),
            encoder,
            self._engines.for_a_new_job(),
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
        """Serves the bank over HTTP until interrupted.

        Args:
            shards: How many ways to split the bank. By default it goes by the bank's size.
            replicas: How many copies of each shard to run.
            encoders: How many copies of the encoder to run; as many as `replicas` by default.
            at: A version to stay at, or a tag to follow, in place of the latest.
            log_answers: A file or an S3 folder in which to keep each answer.
            host: The interface to listen on.
            port: The port to listen on.
            on_ready: Called once with a dictionary that has the url, and the token if one was made.
        """
        log = storage.resolve_optional(log_answers)
        settings = Settings(
            self.address,
            shards=shards,
            replicas=replicas,
            encoders=encoders,
            at=at,
            log_answers=log,
        )
        starting.start(
            self._open(at),
            settings,
            self._progress,
            host=host,
            port=port,
            ray_address=self._engines.ray_address,
            on_ready=on_ready,
        )

    def _open(self, at: Version | None = None) -> Snapshot:
        return versions.find(Snapshot.open(self.address), at)


def _flattened(arguments: Iterable[Any]) -> list[Any]:
    """Each argument may be one item, or a list of them."""
    return [item for each in arguments for item in as_list(each)]
