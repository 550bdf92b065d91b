"""Fitting a patch model, and classifying with one, in this process or on Ray Data."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from raykb import batches, encoders, ids
from raykb.encoders import Fingerprint
from raykb.encoders.embedding import Decoder
from raykb.errors import RaykbError
from raykb.execution.engines import Engines
from raykb.execution.executor import Executor
from raykb.execution.local import LocalExecutor
from raykb.execution.steps import ModelStep
from raykb.ingest.result import AddResult
from raykb.io import cache, storage
from raykb.patches.examples import Examples
from raykb.patches.model import FORMAT, Model
from raykb.patches.recipe import Recipe
from raykb.patches.training import Run, Training, run_here
from raykb.pipelines import outcomes
from raykb.pipelines.classifier import Outcome
from raykb.pipelines.queries import Queries
from raykb.pipelines.query_job import QueryJob, query_job
from raykb.pipelines.steps import Decode
from raykb.progress import Progress
from raykb.records import Record, parse_meta
from raykb.results import Result
from raykb.vote.answer import Answer, Failure

_DRAFT = 4  # A large JPEG is decoded at no less than this many times the working size.


@dataclass(frozen=True)
class FitResult(Result):
    samples: int
    labels: dict[str, int]
    entries: int
    held_out: int
    held_out_accuracy: float | None
    rejected: list[dict[str, str]]


def device() -> str:
    return "cuda" if encoders.has_gpu() else "cpu"


def decoder_for(recipe: Recipe) -> Decoder:
    side, fit = recipe.side, recipe.fit
    return Decoder(
        Fingerprint(
            "patches",
            0,
            side=side,
            fit=fit,
            interpolation="bicubic",
            draft=_DRAFT * side,
            scaling="values",
        )
    )


@contextlib.contextmanager
def reading(job: QueryJob, recipe: Recipe) -> Iterator[tuple[Examples, list[dict[str, str]]]]:
    """The usable images, in a file that lasts as long as the context, and the rejected ones."""
    found, decoder = AddResult(), decoder_for(recipe)

    def usable() -> Iterator[Record]:
        for batch in job.run(lambda _: [Decode(decoder)], decoder.fingerprint, "Reading"):
            for record in batches.to_records(batch.table.get(), decoder.fingerprint.input_shape):
                if record.error:
                    found.rejected.append({"uri": record.location.uri, "reason": record.error})
                else:
                    found.labels[record.location.label] += 1
                    yield record
        found.check_rejections(job.queries.paths or ["the source"], kept="")

    cache.folder().mkdir(parents=True, exist_ok=True)
    # Not in the usual folder for such files, which may be held in memory.
    with tempfile.TemporaryFile(dir=cache.folder()) as file:
        with storage.writing_to(str(cache.folder())):
            examples = Examples.stored(usable(), recipe.side, file)
        yield examples, found.rejected


def _features(work: Callable[[Any], Iterable[torch.Tensor]], item: Any) -> list[np.ndarray]:
    return [each.numpy() for each in work(item)]  # They pickle several times as fast as tensors.


def spreading(executor: Executor) -> Run:
    """Has the workers compute features, unless they are here anyway or a GPU here is faster."""

    def run(work: Any, items: Iterable[np.ndarray]) -> Iterator[torch.Tensor]:
        results = executor.map(functools.partial(_features, work), items)
        return (torch.tensor(array) for _, arrays in results for array in arrays)

    return run_here if device() != "cpu" or isinstance(executor, LocalExecutor) else run


@contextlib.contextmanager
def sharing_cores(executor: Executor) -> Iterator[None]:
    """Beside workers on all cores, more threads here would mostly wait for each other."""
    threads = torch.get_num_threads()
    is_alone = isinstance(executor, LocalExecutor)
    torch.set_num_threads(threads if is_alone else max(1, threads // 3))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def fit(
    address: str, queries: Queries, recipe: Recipe, engines: Engines, progress: Progress
) -> FitResult:
    """Until the model is stored, the same images and recipe go on from where they were."""
    with (
        storage.replacing(address) as file,
        query_job(queries, engines, progress) as job,
        reading(job, recipe) as (examples, rejected),
        sharing_cores(job.executor),
    ):
        if len(examples.classes) < 2:
            raise RaykbError(
                f"All the images have the label {next(iter(examples.classes))!r}. "
                "A patch model needs two classes or more, such as a folder for each."
            )
        name = ids.of(repr((FORMAT, recipe, examples.digest, device())).encode())
        checkpoint = cache.folder() / f"patches-{name}.checkpoint"
        run = spreading(job.executor)
        training = Training(examples, recipe, device(), run, checkpoint, progress)
        model, right = training.run()
        file.write_bytes(model.to_bytes())
    checkpoint.unlink(missing_ok=True)
    sizes = len(examples.labels), examples.classes, len(model.dictionary.patches)
    return FitResult(*sizes, len(right), float(right.mean()) if len(right) else None, rejected)


def _outcomes(model: Model, records: Iterable[Record]) -> Iterator[Outcome]:
    labels = list(model.classes)
    for batch in batches.batched(records, 32):
        pixels = [each.pixels for each in batch if each.pixels is not None]
        scored = iter(model.scores(np.stack(pixels)) if pixels else ())
        for record in batch:
            place, record.pixels = record.location, None
            if record.error:
                yield Outcome(Failure(place.uri, record.error), record)
                continue
            scores = next(scored)
            best = {labels[n]: scores[n].item() for n in scores.argsort(descending=True)[:5]}
            confidence = scores.softmax(dim=0).max().item() if model.calibrated else None
            answer = Answer(
                place.uri, parse_meta(place.meta), next(iter(best)), confidence, False, 0, [], best
            )
            yield Outcome(answer, record)


@dataclass(eq=False)
class ScorePatches(ModelStep):
    """Pixels to answers."""

    model: Model

    def start(self, threads: int | None) -> None:
        if threads:
            torch.set_num_threads(threads)
        if device() == "cuda":
            self.model.cuda()

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        side = self.model.recipe.side
        records = batches.to_records(batch, (side, side, 3))
        yield outcomes.to_table(list(_outcomes(self.model, records)), details=True)


def classify(
    model: Model, queries: Queries, engines: Engines, progress: Progress
) -> Iterator[Outcome]:
    decoder = decoder_for(model.recipe)
    steps = [Decode(decoder), ScorePatches(model)]
    with query_job(queries, engines, progress) as job:
        for batch in job.run(lambda _: steps, decoder.fingerprint, "Classifying"):
            yield from outcomes.outcomes_in(batch.table.get())
