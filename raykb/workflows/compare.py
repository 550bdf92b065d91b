"""`compare`: how accurate and how fast some encoders are, on a part of the user's own images."""

import math
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raykb import encoders
from raykb.analysis.evaluation import EvalResult
from raykb.api import Bank
from raykb.encoders import names
from raykb.errors import RaykbError, UnusableError
from raykb.io import storage
from raykb.io.images import decode
from raykb.io.storage import PathLike
from raykb.pipelines.queries import as_list
from raykb.progress import Progress, silent
from raykb.records import Record
from raykb.results import Result
from raykb.sources import SourceOptions, check_options, locate, sampling

ENCODERS = (names.DEFAULT, "siglip2-b16", "dinov2-s", "clip-vit-b32")
LIMIT = 500
_LEAST_LIMIT, _TIMED_IMAGES, _CHECKED_SIDE = 10, 32, 64


@dataclass(frozen=True)
class EncoderResult(Result):
    encoder: str
    precision: str
    balanced_accuracy: float
    standard_error: float
    images_a_second: float
    scored: int  # Fewer than the images, if it sees some of them as near-copies.


@dataclass(frozen=True)
class CompareResult(Result):
    images: int
    classes: int
    encoders: list[EncoderResult]  # The most accurate first.
    rejected: list[dict[str, str]]  # The drawn files that are no usable image, with the reason.


def compare(
    *sources: PathLike | Sequence[PathLike],
    encoders: Sequence[str] | None = None,
    limit: int = LIMIT,
    label_depth: int | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    images: PathLike | None = None,
    progress: Progress = silent,
) -> CompareResult:
    """Makes a scratch bank with each encoder, and scores each of its samples on the others.

    Args:
        *sources: Labelled images: class folders, manifests, tar shards or Parquet files.
        encoders: The encoders to try; by default siglip2-b16, dinov2-s, both and clip-vit-b32.
        limit: The most images to use, drawn at random and evenly from the classes.
        label_depth: Keeps only the first N levels of each label, as in a/b/c.
        path_column: A table's column of images or their paths.
        label_column: A table's column of labels, or "folder" for the names of folders.
        images: The folder of a manifest's files, if it gives bare names or ids.
        progress: Called with a stage's name, the items done and their total.
    """
    tried = list(dict.fromkeys(as_list(encoders or ENCODERS)))
    if limit < _LEAST_LIMIT:
        raise RaykbError(f"--limit must be at least {_LEAST_LIMIT}, not {limit}.")
    for name in tried:
        if not names.canonical(name):
            raise RaykbError(f"--encoder {name} encodes nothing. Name a model.")
    options = SourceOptions(
        label_depth=label_depth,
        path_column=path_column,
        label_column=label_column,
        images=storage.resolve_optional(images),
        suggested_command="raykb compare",
    )
    entries = locate(path for each in sources for path in as_list(each))
    check_options(entries, options)
    progress("Listing")
    drawn = sampling.some_images(entries, options, limit)
    rejected = [{"uri": e.location.uri, "reason": e.error} for e in map(_checked, drawn) if e.error]
    records = _with_kin([each for each in drawn if not each.error])
    with tempfile.TemporaryDirectory() as scratch:
        sample = _write(records, Path(scratch, "sample.parquet"))
        results = [
            _try(name, sample, Path(scratch, str(number)), progress)
            for number, name in enumerate(tried)
        ]
    results.sort(key=lambda each: -each.balanced_accuracy)
    classes = {each.location.label for each in records}
    return CompareResult(len(records), len(classes), results, rejected)


def _checked(record: Record) -> Record:
    """Gives the record an error if its bytes are no usable image."""
    try:
        decode(record.data or b"", draft=_CHECKED_SIDE)
    except UnusableError as error:
        record.error = record.error or str(error)
    return record


def _with_kin(records: Sequence[Record]) -> list[Record]:
    """A class's only image can't be scored."""
    sizes = Counter(record.location.label for record in records)
    if sum(size > 1 for size in sizes.values()) < 2:
        raise RaykbError("Encoders are compared on two or more classes of two or more images each.")
    return [record for record in records if sizes[record.location.label] > 1]


def _write(records: Sequence[Record], path: Path) -> Path:
    images = pa.array([record.data for record in records], pa.large_binary())
    labels = [record.location.label for record in records]
    pq.write_table(pa.table({"image": images, "label": labels}), path, row_group_size=32)
    return path


def _try(encoder: str, sample: Path, address: Path, progress: Progress) -> EncoderResult:
    def named_progress(stage: str, done: int = 0, total: int | None = None) -> None:
        progress(f"{encoder}: {stage}", done, total)

    named_progress("Loading the encoder")
    fingerprint = encoders.describe(encoder)
    speed = _images_a_second(fingerprint)
    bank = Bank(address, engine="local", progress=named_progress)
    bank.add(sample, encoder=encoder)
    scores = bank.eval()
    error = _standard_error(scores)
    return EncoderResult(
        encoder, fingerprint.precision, scores.balanced_accuracy, error, speed, scores.count
    )


def _images_a_second(fingerprint: encoders.Fingerprint) -> float:
    """Of the model alone, once it has loaded. Its work does not depend on what a picture shows."""
    encode = encoders.load(fingerprint)
    count = _TIMED_IMAGES * (8 if encoders.has_gpu() else 1)
    pixels = np.random.default_rng(0).integers(0, 256, (count, *fingerprint.input_shape), np.uint8)
    encode(pixels[: count // 4])
    start = time.perf_counter()
    encode(pixels)
    return count / (time.perf_counter() - start)


def _standard_error(scores: EvalResult) -> float:
    """Of the balanced accuracy."""
    classes = scores.per_class.values()
    # One right and one wrong answer more in all, so that no mistake does not mean certainty.
    added = 1 / len(classes)
    variance = 0.0
    for each in classes:
        recall = (each["recall"] * each["count"] + added) / (each["count"] + 2 * added)
        variance += recall * (1 - recall) / each["count"]
    return math.sqrt(variance) / len(classes)
