"""The steps of every pipeline. They do the same in this process as on a Ray worker."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from raykb import encoders, ids, images
from raykb.encoders import Fingerprint
from raykb.errors import UnusableError
from raykb.records import Record
from raykb.search.neighbors import Neighbors, without
from raykb.vote.answer import Answer, Failure
from raykb.vote.ballot import Ballot

T = TypeVar("T")

Search = Callable[[np.ndarray, int], Neighbors]


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


@dataclass(frozen=True)
class Decoder:
    """Bytes to an id and pixels."""

    fingerprint: Fingerprint
    thumbnails: bool = False
    keep_originals: bool = False
    # Sorted ids of images that need not be looked at again.
    known: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, ids.PACKED))

    def __call__(self, record: Record) -> Record:
        data, record.data = record.data, None
        if data is None:
            return record
        record.id = ids.of(data)
        if ids.among(record.id, self.known):
            return record
        try:
            picture = images.decode(data)
        except UnusableError as error:
            record.error = str(error)
            return record
        record.pixels = self.fingerprint.pixels(picture)
        record.thumbnail = images.thumbnail(picture) if self.thumbnails else None
        record.data = data if self.keep_originals else None
        return record


class Embedder:
    """Pixels to vectors. The model loads when the first pixels come."""

    def __init__(self, fingerprint: Fingerprint, threads: int | None = None) -> None:
        self.fingerprint = fingerprint
        self._threads = threads
        self._encoder: encoders.Encoder | None = None

    def encoder(self) -> encoders.Encoder:
        self._encoder = self._encoder or encoders.load(self.fingerprint, self._threads)
        return self._encoder

    def __call__(self, records: list[Record]) -> list[Record]:
        waiting = [(each, each.pixels) for each in records if each.pixels is not None]
        if waiting:
            vectors = self.encoder()(np.stack([pixels for _, pixels in waiting]))
            for (record, _), vector in zip(waiting, vectors, strict=True):
                record.pixels, record.vector = None, vector
        return records


class Outcome(NamedTuple):
    """An answer, with what evaluations and reports need to know of its query."""

    answer: Answer | Failure
    truth: str = ""
    thumbnail: bytes | None = None
    rows: tuple[int, ...] = ()  # Of the answer's neighbors.


@dataclass(frozen=True)
class Classifier:
    """Vectors to answers."""

    ballot: Ballot
    version: int
    leave_one_out: bool = False

    def __call__(self, records: Sequence[Record], search: Search) -> list[Outcome]:
        vectors = [record.vector for record in records if record.vector is not None]
        if not vectors:
            return self.vote(records, None)
        found = search(np.stack(vectors), self.ballot.k + self.leave_one_out)
        if self.leave_one_out:
            found = without(found, [record.id for record in records], self.ballot.k)
        return self.vote(records, found)

    def vote(self, records: Sequence[Record], found: Neighbors | None) -> list[Outcome]:
        """`found` has a row for each record that has a vector."""
        outcomes, numbers = [], itertools.count()
        for record in records:
            query = record.location
            if found is None or record.vector is None:
                outcomes.append(Outcome(Failure(query.uri, record.error), query.label))
                continue
            nearest = found[next(numbers)]
            answer = self.ballot.answer(query, nearest, self.version)
            rows = tuple(nearest.rows[: len(answer.neighbors)].tolist())
            outcomes.append(Outcome(answer, query.label, record.thumbnail, rows))
        return outcomes
