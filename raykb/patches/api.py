"""`PatchModel`: one method for each `patches` command."""

import contextlib
import dataclasses
import io
import itertools
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from PIL import Image

from raykb.analysis import output_kinds, overwriting
from raykb.analysis.evaluation import EvalResult, Scoring
from raykb.errors import NotFoundError, RaykbError, UnusableError
from raykb.execution.engines import Engines
from raykb.io import answer_files, storage
from raykb.io.images import decode
from raykb.io.storage import PathLike
from raykb.patches import heat_map, pipeline
from raykb.patches.model import Explanation, Model
from raykb.patches.recipe import Recipe
from raykb.pipelines.queries import GivenQueries, Query, as_list
from raykb.pipelines.query_job import read_here
from raykb.progress import Progress, silent
from raykb.records import clean_label
from raykb.sources import SourceOptions
from raykb.vote.answer import Answer, Failure


def _is_model(address: str) -> bool:
    try:
        PatchModel(address)._load()
    except RaykbError:
        return False
    return True


def _is_heat_map(address: str) -> bool:
    try:
        return heat_map.is_heat_map(Image.open(io.BytesIO(overwriting.first_bytes(address, 2**12))))
    except (OSError, Image.DecompressionBombError):
        return False


_MODEL = overwriting.OutputKind("patch model", (), _is_model)
_HEAT_MAP = overwriting.OutputKind("drawing of explain", (".png",), _is_heat_map)


class PatchModel:
    """A patch model in one file.

    Args:
        address: The model's file, as a local path or s3://bucket/key. `fit` makes it.
        engine: "local" works in this process and "ray" on Ray. "auto" goes by the job's size.
        ray_address: A Ray cluster to join.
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
        self._engines = Engines(engine, ray_address, progress)
        self._progress = progress

    def __repr__(self) -> str:
        return f"PatchModel({self.address!r})"

    def fit(
        self,
        source: PathLike | Iterable[PathLike],
        *,
        label_depth: int | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        images: PathLike | None = None,
        **settings: Any,
    ) -> pipeline.FitResult:
        """Fits a model and writes it, in place of an earlier one. Repeating the call resumes it.

        Args:
            source: Labelled images: class folders, a manifest, tar shards or Parquet, or a list.
            label_depth: Keeps only the first N levels of each label, as in a/b/c.
            path_column: A table's column of images or their paths.
            label_column: A table's column of labels, or "folder" for the names of folders.
            images: The folder of a manifest's files, if it gives bare names or ids.
            **settings: Any of these.
                side: The working size of the images in pixels; 32 by default.
                fit: How an image becomes square: "crop" (the default), "pad" or "squash".
                patch: The side of a patch in pixels; 6 by default.
                entries: The number of patches in the dictionary; 2,048 by default.
                whiten: False compares patches by plain distance, not by Mahalanobis distance.
                head: "linear" (the default), or "hidden" for a slower head with a hidden layer.
                width: The width of the head's first layer; 128 by default, or 2,048 if hidden.
                epochs: Passes over the images; 10 by default, and up to 30 for few images.
                mirror: True also learns from mirror images.
                seed: Decides the dictionary, the held-out images and the order of training.
        """
        recipe = Recipe(**settings)
        given = as_list(source)
        overwriting.check(self.address, _MODEL, inputs=given)
        source_options = SourceOptions(
            label_depth=label_depth,
            path_column=path_column,
            label_column=label_column,
            images=storage.resolve_optional(images),
            suggested_command="raykb patches fit",
        )
        queries = GivenQueries.of(given, source_options, None)
        return pipeline.fit(self.address, queries, recipe, self._engines, self._progress)

    def classify(self, queries: Query | Iterable[Query], **options: Any) -> list[Answer | Failure]:
        """Returns an answer for each query in order, or a `Failure` if it can't be read.

        Args:
            queries: A path to an image or a source, image bytes, a PIL image, or a list of them.
            **options: The options of `classify_each`.
        """
        return list(self.classify_each(queries, **options))

    def classify_each(
        self,
        queries: Query | Iterable[Query],
        *,
        out: PathLike | None = None,
        path_column: str | None = None,
        images: PathLike | None = None,
    ) -> Iterator[Answer | Failure]:
        """Yields answers one at a time, for jobs too large to hold.

        Args:
            queries: A path to an image or a source, image bytes, a PIL image, or a list of them.
            out: A .parquet, .csv or .jsonl file for the answers, written when the last is taken.
            path_column: A table's column of images or their paths.
            images: The folder of a manifest's files, if it gives bare names or ids.
        """
        model, given = self._load(), as_list(queries)
        if out is not None:
            out = overwriting.check(out, output_kinds.ANSWERS, inputs=given)
        source_options = SourceOptions(
            labelled=False, path_column=path_column, images=storage.resolve_optional(images)
        )
        listed = GivenQueries.of(given, source_options, None)
        writing = answer_files.writing(out) if out else contextlib.nullcontext()
        with writing as write:
            for outcome in pipeline.classify(model, listed, self._engines, self._progress):
                if write:
                    write(outcome.answer.to_dict())
                yield outcome.answer

    def eval(
        self,
        source: PathLike | Iterable[PathLike],
        *,
        label: str | None = None,
        label_depth: int | None = None,
        label_separator: str | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        images: PathLike | None = None,
    ) -> EvalResult:
        """Scores the model on labelled images.

        Args:
            source: Labelled images: class folders, a manifest, tar shards or Parquet, or a list.
            label: Gives every image this label.
            label_depth: Keeps only the first N levels of each label, as in a/b/c.
            label_separator: The character between several right labels in one cell.
            path_column: A table's column of images or their paths.
            label_column: A table's column of labels, or "folder" for the names of folders.
            images: The folder of a manifest's files, if it gives bare names or ids.
        """
        model = self._load()
        source_options = SourceOptions(
            label=label,
            label_depth=label_depth,
            label_separator=label_separator,
            path_column=path_column,
            label_column=label_column,
            images=storage.resolve_optional(images),
            suggested_command=f"raykb patches eval {shlex.quote(self.address)}",
            allows_several_labels=True,
        )
        queries = GivenQueries.of(as_list(source), source_options, None)
        scoring = Scoring(sizes=model.classes, choices=model.classes, version=0)
        for outcome in pipeline.classify(model, queries, self._engines, self._progress):
            scoring.take(outcome)
        return dataclasses.replace(scoring.result(), near_duplicates=None)

    def explain(
        self, image: Query, *, label: str | None = None, out: PathLike | None = None
    ) -> Explanation:
        """Finds where in one image the evidence for a class lies.

        Args:
            image: A path to an image, its bytes, or a PIL image.
            label: The class to explain. By default it is the model's answer.
            out: A PNG file in which to draw the evidence over the image.
        """
        model = self._load()
        label = None if label is None else clean_label(label)
        if label is not None and label not in model.classes:
            some = ", ".join(list(model.classes)[:20])
            raise NotFoundError(f"The model has no class {label!r}. It has {some}.")
        listed = GivenQueries.of([image], SourceOptions(labelled=False), None)
        records = read_here(listed)
        record, *others = itertools.islice(records, 2)
        if others:
            raise RaykbError(f"explain takes one image. Name one, such as {record.location.uri}.")
        if out is not None:
            out = overwriting.check(out, _HEAT_MAP, inputs=[image, record.location.uri])
        data = record.data  # Decoding takes the bytes out of the record.
        record = pipeline.decoder_for(model.recipe)(record)
        if data is None or record.pixels is None:
            raise UnusableError(f"Can't explain {record.location.uri}: {record.error}")
        explanation = model.explain(record.pixels, label)
        if out:
            with storage.replacing(out) as file:
                heat_map.draw(decode(data, heat_map.SIDE), model, explanation, file)
        return explanation

    def _load(self) -> Model:
        entry = storage.find(self.address)
        if not entry:
            raise NotFoundError(f"There is no model {self.address}. raykb patches fit makes one.")
        if entry.is_folder:
            raise RaykbError(f"{self.address} is a folder, and a patch model is one file.")
        with contextlib.closing(storage.Reader(self.address)) as file:
            return Model.read(file, self.address)
