"""`PatchModel`: one method for each `patches` command."""

import contextlib
import dataclasses
import io
import itertools
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from PIL import Image

from raykb.analysis import heat_map, output_kinds, overwriting
from raykb.analysis.evaluation import EvalResult, Scoring
from raykb.api import PathLike
from raykb.errors import NotFoundError, RaykbError, UnusableError
from raykb.execution.engines import Engines
from raykb.io import answer_files, storage
from raykb.io.images import decode
from raykb.patches import pipeline
from raykb.patches.model import Explanation, Model
from raykb.patches.recipe import Recipe
from raykb.pipelines.classify import Queries, Query, as_list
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
        return heat_map.is_one(Image.open(io.BytesIO(overwriting.first_bytes(address, 2**12))))
    except (OSError, Image.DecompressionBombError):
        return False


_MODEL = overwriting.OutputKind("patch model", (), _is_model)
_HEAT_MAP = overwriting.OutputKind("drawing of explain", (".png",), _is_heat_map)


class PatchModel:
    """A patch model in one file, at a local path or on S3. The arguments are as for `Bank`."""

    def __init__(
        self,
        address: PathLike,
        *,
        engine: str = "auto",
        ray_address: str | None = None,
        progress: Progress = silent,
    ) -> None:
        self.address = storage.resolve(address)
        self._engines = Engines(engine, ray_address)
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
        """Writes the model, in place of an earlier one. `settings` are the command's options."""
        recipe = Recipe(**settings)
        given = as_list(source)
        overwriting.check(self.address, _MODEL, inputs=given)
        reading = SourceOptions(
            label_depth=label_depth,
            path_column=path_column,
            label_column=label_column,
            images=storage.resolve_optional(images),
            command="raykb patches fit",
        )
        queries = Queries.of(given, reading, None)
        return pipeline.fit(self.address, queries, recipe, self._engines, self._progress)

    def classify(self, queries: Query | Iterable[Query], **options: Any) -> list[Answer | Failure]:
        """Answers in the order of the queries. Takes the options of `classify_each`."""
        return list(self.classify_each(queries, **options))

    def classify_each(
        self,
        queries: Query | Iterable[Query],
        *,
        out: PathLike | None = None,
        path_column: str | None = None,
        images: PathLike | None = None,
    ) -> Iterator[Answer | Failure]:
        """Answers one at a time. Queries are paths to images or sources, bytes or PIL images."""
        model, given = self._load(), as_list(queries)
        if out is not None:
            out = overwriting.check(out, output_kinds.ANSWERS, inputs=given)
        reading = SourceOptions(
            labelled=False, path_column=path_column, images=storage.resolve_optional(images)
        )
        listed = Queries.of(given, reading, None)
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
        """Scores the model on labelled images."""
        model = self._load()
        reading = SourceOptions(
            label=label,
            label_depth=label_depth,
            label_separator=label_separator,
            path_column=path_column,
            label_column=label_column,
            images=storage.resolve_optional(images),
            command=f"raykb patches eval {shlex.quote(self.address)}",
            several=True,
        )
        queries = Queries.of(as_list(source), reading, None)
        scoring = Scoring(model.classes, model.classes, 0)
        for outcome in pipeline.classify(model, queries, self._engines, self._progress):
            scoring.take(outcome)
        return dataclasses.replace(scoring.result(), near_duplicates=None)

    def explain(
        self, image: Query, *, label: str | None = None, out: PathLike | None = None
    ) -> Explanation:
        """The evidence in one image for a label, or else for the answer. `out` is a PNG of it."""
        model = self._load()
        if label is not None and (label := clean_label(label)) not in model.classes:
            some = ", ".join(list(model.classes)[:20])
            raise NotFoundError(f"The model has no class {label!r}. It has {some}.")
        listed = Queries.of([image], SourceOptions(labelled=False), None)
        records = (record for piece in listed.work.pieces() for record in piece())
        record, *others = itertools.islice(records, 2)
        if others:
            raise RaykbError(f"explain takes one image. Name one, such as {record.location.uri}.")
        if out is not None:
            out = overwriting.check(out, _HEAT_MAP, inputs=[image, record.location.uri])
        data, record = record.data, pipeline.decoder_for(model.recipe)(record)
        if data is None or record.pixels is None:
            raise UnusableError(f"Can't explain {record.location.uri}: {record.error}")
        explanation = model.explain(record.pixels, label)
        if out:
            with storage.replacing(out) as file:
                heat_map.draw(decode(data, heat_map.SIDE), model, explanation, file)
        return explanation

    def _load(self) -> Model:
        if not (entry := storage.find(self.address)):
            raise NotFoundError(f"There is no model {self.address}. raykb patches fit makes one.")
        if entry.is_folder:
            raise RaykbError(f"{self.address} is a folder, and a patch model is one file.")
        with contextlib.closing(storage.Reader(self.address)) as file:
            return Model.read(file, self.address)
