"""The steps that all pipelines start with: from a work list to bytes, pixels and vectors."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from raykb import batches, encoders
from raykb.encoders import Fingerprint
from raykb.encoders.embedding import Decoder, Embedder
from raykb.execution.executor import Ref
from raykb.execution.steps import ModelStep, Step
from raykb.pipelines.listing import PIECE, VECTOR_WEIGHT
from raykb.records import Location, Record
from raykb.sources import SourceOptions
from raykb.sources.dataset import DatasetTable
from raykb.sources.reading import read_archive, read_files

_IMAGES_A_BATCH, _IMAGES_A_GPU_BATCH = 32, 256
_BATCH_WEIGHT = _FILES_READ_AHEAD = _IMAGES_A_BATCH
_ROW_BYTES = 200  # About what a row's texts take.


@dataclass(frozen=True)
class Read(Step):
    """Rows of a work list to records with their bytes or vectors."""

    options: SourceOptions
    dataset: Ref[DatasetTable] | None = None  # If the work list is a data set's.

    def __call__(self, work: pa.Table) -> Iterator[pa.Table]:
        return in_batches(self._records(work))

    def _records(self, work: pa.Table) -> Iterator[Record]:
        slices = (work[start : start + 2048] for start in range(0, len(work), 2048))
        rows = (
            row
            for some in slices
            for row in zip(batches.to_records(some), some[PIECE].to_pylist(), strict=True)
        )
        for archive, group in itertools.groupby(rows, key=_archive_of):
            if archive and self.dataset:
                yield from self.dataset.get().read([piece for _, piece in group])
            elif archive:
                yield from read_archive(archive, [piece for _, piece in group], self.options)
            else:
                for files in batches.batched((record for record, _ in group), _FILES_READ_AHEAD):
                    yield from read_files(files)


def _archive_of(row: tuple[Record, int | None]) -> Location | None:
    record, piece = row
    return None if piece is None else record.location


def in_batches(records: Iterable[Record]) -> Iterator[pa.Table]:
    """Tables of a few images, or of many more rows without one."""
    waiting, weight = [], 0.0
    for record in records:
        waiting.append(record)
        weight += VECTOR_WEIGHT if record.data is None else 1
        if weight >= _BATCH_WEIGHT:
            yield batches.to_table(waiting)
            waiting, weight = [], 0.0
    if waiting:
        yield batches.to_table(waiting)


@dataclass(frozen=True)
class Decode(Step):
    """Bytes to an id and pixels."""

    decoder: Decoder

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        if batches.has_any(batch, "data"):
            batch = batches.to_table(list(map(self.decoder, batches.to_records(batch))))
        yield batch


@dataclass
class Encode(ModelStep):
    """Pixels to a vector. The model loads when the first pixels come."""

    fingerprint: Fingerprint
    _embedder: Embedder = field(init=False, compare=False, repr=False)

    def start(self, threads: int | None) -> None:
        self._embedder = Embedder(self.fingerprint, threads)
        self.least_rows = _IMAGES_A_GPU_BATCH if encoders.has_gpu() else 1

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        if batches.has_any(batch, "pixels"):
            records = batches.to_records(batch, self.fingerprint.input_shape)
            images = [record for record in records if record.pixels is not None]
            for some in batches.batched(images, max(self.least_rows, _IMAGES_A_BATCH)):
                self._embedder(some)
            batch = batches.to_table(records)
        yield batch


def weight_bytes(fingerprint: Fingerprint, has_images: bool) -> int:
    """For `Executor.run`: the bytes of one decoded image, or of as many vectors as weigh one."""
    if has_images:
        return math.prod(fingerprint.input_shape) + _ROW_BYTES
    return round((4 * fingerprint.dimension + _ROW_BYTES) / VECTOR_WEIGHT)
