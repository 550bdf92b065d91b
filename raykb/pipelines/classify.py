"""`classify`: queries of any kind to answers, all from one version of the bank."""

import functools
import os
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from raykb import limits, sources, vectors
from raykb.bank.snapshot import Snapshot, shown
from raykb.errors import RaykbError
from raykb.pipelines import compatibility
from raykb.pipelines.engine import Engines
from raykb.pipelines.stages import Classifier, Decoder, Outcome
from raykb.progress import Progress
from raykb.records import Location, Record
from raykb.sources import Archive, Reading, memory
from raykb.sources.pieces import Work
from raykb.vote.ballot import Ballot

Query = str | os.PathLike[str] | bytes | Image.Image


@dataclass
class Queries:
    work: Work = field(default_factory=Work)
    vectors: int = 0  # How many of them need no encoding.
    paths: dict[str, str] = field(default_factory=dict)  # One a source, for workers to try.
    are_samples: bool = False

    @classmethod
    def of(cls, given: Sequence[Query] | np.ndarray, reading: Reading, bank: Snapshot) -> "Queries":
        queries = cls()
        if isinstance(given, np.ndarray):
            matrix = vectors.as_queries(given, bank.fingerprint.dimension)
            queries.work.add_pieces(memory.vector_pieces(matrix), len(matrix))
            queries.vectors = len(matrix)
            return queries
        for number, query in enumerate(given):
            if isinstance(query, bytes | Image.Image):
                queries.work.add_pieces([memory.image_piece(query, number)], 1)
            else:
                queries._list(query, reading, bank)
        return queries

    def _list(self, path: str | os.PathLike[str], reading: Reading, bank: Snapshot) -> None:
        [source] = sources.locate([path])
        before = self.work.count
        for item in sources.listing(source, reading):
            if isinstance(item, Archive):
                if item.dimension is not None:
                    compatibility.check_vectors(item, bank.fingerprint)
                    self.vectors += item.count
                self.work.add_pieces(item.pieces, item.count)
                self.paths.setdefault(source.address, item.address)
            else:
                self.work.add_file(item)
                if not item.error:
                    self.paths.setdefault(source.address, item.location.uri)
        if self.work.count == before:
            raise RaykbError(f"Found no image in {source.address}.")

    @classmethod
    def of_samples(cls, bank: Snapshot) -> "Queries":
        """The bank's own samples, each to be classified by the others."""
        bank.require_samples(2)
        queries = cls(vectors=bank.count(), are_samples=True)
        numbers = (fragment.fragment_id for fragment in bank.dataset.get_fragments())
        pieces = (functools.partial(_samples, bank.address, bank.version, n) for n in numbers)
        queries.work.add_pieces(pieces, queries.vectors)
        return queries


def _samples(address: str, version: int, fragment: int) -> Iterator[Record]:
    bank = Snapshot.open(address).at(version)
    columns = ["id", "label", "locations", bank.vector.name]
    table = bank.read(bank.dataset.get_fragment(fragment), columns)
    texts = (column.to_pylist() for column in (table["id"], table["label"], *shown(table)))
    matrix = vectors.from_arrow(table[bank.vector.name])
    for id_, label, uri, meta, vector in zip(*texts, matrix, strict=True):
        yield Record(Location(address, uri, label=label, meta=meta), id_, vector=vector)


def classify(
    bank: Snapshot,
    queries: Queries,
    ballot: Ballot,
    shards: int | None,
    thumbnails: bool,
    engines: Engines,
    progress: Progress,
) -> Generator[Outcome, None, None]:
    limits.check_positive(shards=shards)
    bank.require_samples()
    total = queries.work.count
    decoder = None
    if images := total - queries.vectors:
        compatibility.check_takes_images(bank.fingerprint)
        decoder = Decoder(bank.fingerprint, thumbnails)
    classifier = Classifier(ballot, bank.version, queries.are_samples)
    paths = [bank.address, *list(queries.paths.values())[:100]]
    progress("Classifying", 0, total)
    with engines.start(paths, images, queries.vectors) as engine:
        outcomes = engine.classify(queries.work.pieces(), decoder, bank, shards, classifier)
        for done, outcome in enumerate(outcomes, 1):
            progress("Classifying", done, max(done, total))
            yield outcome
