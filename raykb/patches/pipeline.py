"""Fitting a patch model, and classifying with one, in this process or on Ray Data."""

import contextlib
import functools
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from raykb import encoders, ids
from raykb.encoders import Fingerprint
from raykb.encoders.embedding import Decoder, batched
from raykb.errors import RaykbError
from raykb.execution.engines import Engine, Engines
from raykb.ingest.result import AddResult
from raykb.io import cache, storage
from raykb.patches.examples import Examples
from raykb.patches.model import FORMAT, Model
from raykb.patches.recipe import Recipe
from raykb.patches.training import Run, Training, run_here
from raykb.pipelines.answering import Outcome
from raykb.pipelines.classify import Queries
from raykb.progress import Progress
from raykb.records import Piece, Record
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


def _decoded(decoder: Decoder, piece: Piece) -> Iterator[Record]:
    return map(decoder, piece())


@contextlib.contextmanager
def reading(
    queries: Queries, recipe: Recipe, engine: Engine, progress: Progress
) -> Iterator[tuple[Examples, list[dict[str, str]]]]:
    """The usable images, in a file that lasts as long as the context, and the rejected ones."""
    tally, total = AddResult(), queries.work.count

    def usable() -> Iterator[Record]:
        decode = functools.partial(_decoded, decoder_for(recipe))
        for done, record in enumerate(engine.run(decode, queries.work.pieces()), 1):
            progress("Reading", done, max(done, total))
            if record.error:
                tally.rejected.append({"uri": record.location.uri, "reason": record.error})
            else:
                tally.labels[record.location.label] += 1
                yield record
        tally.check_rejections(list(queries.paths) or ["the source"], kept="")

    cache.folder().mkdir(parents=True, exist_ok=True)
    # Not in the usual folder for such files, which may be held in memory.
    with tempfile.TemporaryFile(dir=cache.folder()) as file:
        with storage.writing_to(str(cache.folder())):
            examples = Examples.stored(usable(), recipe.side, file)
        yield examples, tally.rejected


def _arrays(work: Callable[[Any], Iterable[torch.Tensor]], item: Any) -> Iterator[np.ndarray]:
    return (each.numpy() for each in work(item))  # They pickle several times as fast as tensors.


def spreading(engine: Engine) -> Run:
    """A GPU here works out features faster than workers could send them."""

    def run(work: Any, batches: Iterable[np.ndarray]) -> Iterator[torch.Tensor]:
        return map(torch.from_numpy, engine.run(functools.partial(_arrays, work), batches))

    return run if device() == "cpu" else run_here


@contextlib.contextmanager
def sharing_cores(engine: Engine, engines: Engines) -> Iterator[None]:
    """Beside workers on all cores, more threads here would mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if engine is engines.local else max(1, threads // 3))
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
        engines.start(queries.paths.values(), queries.work.count) as engine,
        reading(queries, recipe, engine, progress) as (examples, rejected),
        sharing_cores(engine, engines),
    ):
        if len(examples.classes) < 2:
            raise RaykbError(
                f"All the images have the label {next(iter(examples.classes))!r}. "
                "A patch model needs two classes or more, such as a folder for each."
            )
        name = ids.of(repr((FORMAT, recipe, examples.digest, device())).encode())
        checkpoint = cache.folder() / f"patches-{name}.checkpoint"
        training = Training(examples, recipe, device(), spreading(engine), checkpoint, progress)
        model, right = training.run()
        file.write_bytes(model.to_bytes())
    checkpoint.unlink(missing_ok=True)
    sizes = len(examples.labels), examples.classes, len(model.dictionary.patches)
    return FitResult(*sizes, len(right), float(right.mean()) if len(right) else None, rejected)


def _outcomes(model: Model, records: Iterable[Record]) -> Iterator[Outcome]:
    labels = list(model.classes)
    for batch in batched(records, 32):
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
                place.uri, json.loads(place.meta), next(iter(best)), confidence, False, 0, [], best
            )
            yield Outcome(answer, record)


def _classified(model: Model, piece: Piece) -> Iterator[Outcome]:
    return _outcomes(model, _decoded(decoder_for(model.recipe), piece))


def classify(
    model: Model, queries: Queries, engines: Engines, progress: Progress
) -> Iterator[Outcome]:
    pieces, total = queries.work.pieces(), queries.work.count
    with engines.start(queries.paths.values(), total) as engine:
        if device() == "cpu":
            outcomes = engine.run(functools.partial(_classified, model), pieces)
        else:
            records = engine.run(functools.partial(_decoded, decoder_for(model.recipe)), pieces)
            outcomes = _outcomes(model.cuda(), records)
        for done, outcome in enumerate(outcomes, 1):
            progress("Classifying", done, max(done, total))
            yield outcome
