"""`classify`: queries of any kind to answers, all from one version of the bank."""

import contextlib
import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from raykb import limits, sources, vectors
from raykb.bank.index import search_params
from raykb.bank.snapshot import Snapshot, shown
from raykb.encoders import Fingerprint, text
from raykb.encoders.embedding import Decoder
from raykb.errors import RaykbError
from raykb.execution.engines import Engines
from raykb.io import storage
from raykb.pipelines import compatibility
from raykb.pipelines.answering import Classifier, Judge, Outcome, T
from raykb.progress import Progress
from raykb.records import OR, Location, Record
from raykb.shards.sharded_bank import ShardedBank
from raykb.sources import Archive, SourceOptions, memory
from raykb.sources.pieces import Work
from raykb.vote.options import ZERO_SHOT, VoteOptions
from raykb.vote.voter import Voter
from raykb.vote.zero_shot import Wording

Query = str | os.PathLike[str] | bytes | Image.Image

_IMAGE_KINDS = (str, os.PathLike, bytes, Image.Image)


def as_list(given: Any) -> list[Any]:
    """One path, id or image may stand for a list of them."""
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return list(given) if is_many else [given]


@dataclass
class Queries:
    work: Work = field(default_factory=Work)
    vectors: int = 0  # How many of them need no encoding.
    paths: dict[str, str] = field(default_factory=dict)  # One a source, for workers to try.
    are_samples: bool = False

    @classmethod
    def of(
        cls,
        given: Sequence[Query] | np.ndarray,
        reading: SourceOptions,
        encoder: Fingerprint | None,
    ) -> "Queries":
        """Vectors must be that encoder's, and without one only images will do."""
        queries = cls()
        if isinstance(given, np.ndarray) or not all(
            isinstance(each, _IMAGE_KINDS) for each in given
        ):
            if not encoder:
                raise RaykbError("A patch model takes paths, image bytes and PIL images.")
            sources.check_options([], reading)
            matrix = vectors.as_queries(given, encoder.dimension)
            queries.work.add_pieces(memory.vector_pieces(matrix), len(matrix))
            queries.vectors = len(matrix)
            return queries
        reading = compatibility.reading_for(reading, encoder.name if encoder else None)
        entries = sources.locate(e for e in given if isinstance(e, str | os.PathLike))
        sources.check_options(entries, reading)
        located = iter(entries)
        for number, query in enumerate(given):
            if isinstance(query, bytes | Image.Image):
                queries.work.add_pieces([memory.image_piece(query, number)], 1)
            else:
                queries._list(next(located), reading, encoder)
        return queries

    def _list(
        self, source: storage.Entry, reading: SourceOptions, encoder: Fingerprint | None
    ) -> None:
        before = self.work.count
        listed = sources.listing(source, reading)
        for item in _merged(listed) if reading.several else listed:
            if isinstance(item, Archive):
                if item.dimension is not None:
                    if not encoder:
                        raise RaykbError(f"{item.address} has vectors. A patch model needs images.")
                    compatibility.check_vectors(item, encoder)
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
    def of_samples(cls, bank: Snapshot, group_by: str | None, thumbnails: bool) -> "Queries":
        """The bank's own samples, each to be classified by the others."""
        bank.require_samples(2)
        metas = (meta for table in bank.scan(["locations"]) for meta in shown(table)[1].unique())
        if group_by and not any(group_by in json.loads(meta.as_py()) for meta in metas):
            raise RaykbError(f"No sample's meta has {group_by!r}. Name a column of its manifest.")
        queries = cls(vectors=bank.count(), are_samples=True)
        numbers = (fragment.fragment_id for fragment in bank.fragments)
        pieces = (
            functools.partial(_samples, bank.address, bank.version, n, thumbnails) for n in numbers
        )
        queries.work.add_pieces(pieces, queries.vectors)
        return queries


def _merged(listed: Iterator[Record | Archive]) -> Iterator[Record | Archive]:
    """An image that a manifest lists several times is one query, with all those labels right."""
    records: dict[str, Record] = {}
    for item in listed:
        if isinstance(item, Archive):
            yield item
        elif (first := records.setdefault(item.location.uri, item)) is not item:
            first.location = first.location._replace(
                label=first.location.label + OR + item.location.label
            )
    yield from records.values()


def _samples(address: str, version: int, fragment: int, thumbnails: bool) -> Iterator[Record]:
    bank = Snapshot.open(address).at(version)
    columns = ["id", "label", "locations", bank.vector.name] + ["thumbnail"] * thumbnails
    table = bank.read(bank.dataset.get_fragment(fragment), columns)
    texts = (column.to_pylist() for column in (table["id"], table["label"], *shown(table)))
    matrix = vectors.from_arrow(table[bank.vector.name])
    pictures = table["thumbnail"].to_pylist() if thumbnails else [None] * len(table)
    for id_, label, uri, meta, vector, picture in zip(*texts, matrix, pictures, strict=True):
        location = Location(address, uri, label=label, meta=meta)
        yield Record(location, id_, thumbnail=picture, vector=vector)


@dataclass(frozen=True)
class ClassifyOptions:
    vote_options: VoteOptions
    wording: Wording = field(default_factory=Wording)
    shards: int | None = None
    group_by: str | None = None
    exact: bool = False

    def __post_init__(self) -> None:
        limits.check_positive(shards=self.shards)
        if self.wording != Wording() and self.vote_options.vote != ZERO_SHOT:
            raise RaykbError("--class-names and --prompts are for --vote zero-shot.")

    def voter(self, bank: Snapshot, sharded: ShardedBank) -> Voter:
        voter = Voter.of(sharded, self.vote_options)
        if self.vote_options.vote != ZERO_SHOT:
            return voter
        encode = functools.partial(text.encode, bank.fingerprint)
        return replace(voter, classes=self.wording.classes(voter.moments.counts, encode))


@contextlib.contextmanager
def judging(
    bank: Snapshot,
    queries: Queries,
    shards: int | None,
    exact: bool,
    thumbnails: bool,
    engines: Engines,
    progress: Progress,
) -> Iterator[tuple[ShardedBank, Callable[[Judge[Any], str], Iterator[Any]]]]:
    """The bank in its shards, and a function that passes all queries to a judge, as some stage."""
    bank.require_samples()
    total = queries.work.count
    decoder = None
    if images := total - queries.vectors:
        compatibility.check_takes_images(bank.fingerprint)
        decoder = Decoder(bank.fingerprint, thumbnails)

    def run(judge: Judge[T], stage: str) -> Iterator[T]:
        progress(stage, 0, total)
        for done, result in enumerate(judged(judge), 1):
            progress(stage, done, max(done, total))
            yield result

    paths = [bank.address, *queries.paths.values()]
    progress("Loading the bank")
    with engines.start(paths, images, queries.vectors) as engine:
        sharded = replace(engine.sharded(bank, shards), params=search_params(bank, exact))
        judged = engine.classify(queries.work.pieces(), decoder)
        yield sharded, run


@contextlib.contextmanager
def classifying(
    bank: Snapshot,
    queries: Queries,
    voting: ClassifyOptions,
    thumbnails: bool,
    engines: Engines,
    progress: Progress,
) -> Iterator[tuple[Classifier, Iterator[Outcome]]]:
    """The outcomes as they come, and the classifier, whose shards stay up until the end."""
    job = judging(bank, queries, voting.shards, voting.exact, thumbnails, engines, progress)
    with job as (sharded, run):
        voter = voting.voter(bank, sharded)
        progress("Calibrating")
        classifier = Classifier(voter.calibrated(), queries.are_samples, voting.group_by)
        yield classifier, run(classifier, "Classifying")
