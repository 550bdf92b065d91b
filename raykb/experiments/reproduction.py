"""The paper's tables, measured: always the majority vote, float precision and exact search."""

import dataclasses
import functools
import itertools
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raykb import encoders, vectors
from raykb.api import Bank
from raykb.bank.export import export
from raykb.bank.schema import FRAGMENT_ROWS
from raykb.bank.snapshot import Snapshot
from raykb.encoders import text
from raykb.errors import RaykbError
from raykb.execution.engines import Engines
from raykb.experiments import continual, layouts, paper
from raykb.experiments.encodings import Encodings, accuracy, queries_of, sharded_bank_of
from raykb.pipelines.classify import ClassifyOptions
from raykb.progress import Progress
from raykb.records import OR, Record
from raykb.vote.options import MAJORITY, ZERO_SHOT, VoteOptions
from raykb.vote.zero_shot import Wording

_PAPERS = ClassifyOptions(VoteOptions.of(MAJORITY, 10))


class Row(NamedTuple):
    table: str
    data: str
    encoder: str
    measure: str
    paper: float | None  # In percent, as is the next.
    measured: float | None
    note: str = ""  # Why it was not run.


@dataclass(frozen=True)
class Inputs:
    work: Path
    engines: Engines
    progress: Progress
    prompts: Path | None = None
    real_labels: Path | None = None
    real_train: Path | None = None


class _NotRunError(Exception):
    """The user's data can't give this row."""


class Reproduction:
    """Of one data set with one encoder."""

    def __init__(self, data: str, root: Path, encoder: str, inputs: Inputs) -> None:
        self._key, self._inputs = (data, encoder), inputs
        self._splits = layouts.find(root, inputs.work.resolve() / data)
        folder = inputs.work / data / re.sub(r"[^\w.-]", "_", encoder)
        self._encodings = Encodings(folder, encoder, inputs.engines, inputs.progress)

    def table(self, number: int) -> Iterator[Row]:
        measures: dict[int, list[tuple[str, paper.Figures, Callable[[], float]]]] = {
            1: [("k = 10", paper.TABLE_1, lambda: self._plain)],
            2: [
                ("zero-shot", paper.ZERO_SHOT, self._zero_shot),
                ("k = 10", paper.TABLE_2, lambda: self._plain),
            ],
            3: [("mirrored too, k = 20", paper.MIRRORED, self._mirrored)],
            4: [
                ("by task", paper.BY_TASK, lambda: self._continual.task_incremental),
                ("by class", paper.BY_CLASS, lambda: self._continual.class_incremental),
            ],
            5: [
                ("before cleaning", paper.BEFORE_CLEANING, self._before_cleaning),
                ("after cleaning", paper.AFTER_CLEANING, self._after_cleaning),
            ],
        }
        for name, figures, measure in measures[number]:
            row = Row(f"Table {number}", *self._key, name, figures.get(self._key), None)
            try:
                yield row._replace(measured=100 * measure())
            except _NotRunError as reason:
                yield row._replace(note=str(reason))

    @functools.cached_property
    def _train(self) -> Snapshot:
        return self._encodings.of("train", self._splits.train)

    @functools.cached_property
    def _test(self) -> Snapshot:
        return self._encodings.of("test", self._splits.test)

    def _score(
        self, bank: Snapshot, voting: ClassifyOptions, queries: list[Record] | None = None
    ) -> float:
        return accuracy(bank, sharded_bank_of(bank), voting, queries or queries_of(self._test))

    @functools.cached_property
    def _plain(self) -> float:
        return self._score(self._train, _PAPERS)

    def _zero_shot(self) -> float:
        try:
            text.check_reads_text(self._train.fingerprint)
        except RaykbError:
            raise _NotRunError("needs a CLIP encoder") from None
        if self._key[0].startswith("imagenet") and not self._splits.class_names:
            raise _NotRunError("needs LOC_synset_mapping.txt")
        wording = Wording.read(self._splits.class_names, self._inputs.prompts)
        return self._score(self._train, ClassifyOptions(VoteOptions.of(ZERO_SHOT), wording))

    def _mirrored(self) -> float:
        if self._splits.are_vectors:
            raise _NotRunError("needs the images")
        mirrored = self._encodings.of("mirrored", self._splits.train, mirror=True)
        return self._score_on_copy(
            [self._train, mirrored], ClassifyOptions(VoteOptions.of(MAJORITY, 20))
        )

    @functools.cached_property
    def _continual(self) -> continual.Continual:
        if not (steps := paper.STEPS.get(self._key[0])):
            raise _NotRunError(f"is for {', '.join(paper.STEPS)}")
        return continual.measure(self._train, self._test, steps, _PAPERS, 0, self._inputs.progress)

    @functools.cached_property
    def _real_queries(self) -> list[Record]:
        if self._key[0] != "imagenet" or not self._inputs.real_labels:
            raise _NotRunError("needs imagenet and --real-labels")
        right = layouts.real_labels(self._inputs.real_labels, list(self._train.info()["labels"]))
        return [
            dataclasses.replace(query, location=query.location._replace(label=OR.join(labels)))
            for query in queries_of(self._test)
            if (labels := right[Path(query.location.uri).stem])  # Some images have no right label.
        ]

    def _before_cleaning(self) -> float:
        queries = self._real_queries
        return self._score(self._train, _PAPERS, queries)

    def _after_cleaning(self) -> float:
        queries = self._real_queries
        if not self._inputs.real_train:
            raise _NotRunError("needs --real-train")
        clean = layouts.listed_names(self._inputs.real_train)
        return self._score_on_copy([self._train], _PAPERS, queries, clean)

    def _score_on_copy(
        self,
        banks: list[Snapshot],
        voting: ClassifyOptions,
        queries: list[Record] | None = None,
        names: set[str] | None = None,
    ) -> float:
        """On a scratch bank with the samples of these banks, or with those so named."""
        with tempfile.TemporaryDirectory(dir=self._encodings.folder) as scratch:
            copy = Bank(Path(scratch, "bank"), engine="local", progress=self._inputs.progress)
            for number, bank in enumerate(banks):
                export(bank, file := f"{scratch}/{number}.parquet")
                if names is not None:
                    table = pq.read_table(file)
                    named = [Path(uri).stem in names for uri in table["uri"].to_pylist()]
                    pq.write_table(table.filter(named), file)
                copy.add(file)
            return self._score(Snapshot.open(copy.address), voting, queries)


def figure_5(encoder: str, sizes: list[int]) -> Iterator[Row]:
    """Exact search as a share of encoding, in time. Neither depends on what the images show."""
    from raykb.search import exact
    from raykb.search.blocks import Block, Matrix, device_for

    fingerprint, generator = encoders.describe(encoder), np.random.default_rng(0)
    encode, count = encoders.load(fingerprint), 256 if encoders.has_gpu() else 32
    pixels = generator.integers(0, 256, (count, *fingerprint.input_shape), np.uint8)
    encoding = _seconds(lambda: encode(pixels)) / len(pixels)

    def drawn(rows: int) -> np.ndarray:
        return generator.standard_normal((rows, fingerprint.dimension), np.float32)

    def block(start: int, stop: int) -> Block:
        names = [f"{row:032x}" for row in range(start, stop)]
        samples = dict.fromkeys(("id", "label", "uri", "meta"), names) | {"row": range(start, stop)}
        matrix = Matrix.of(
            stored := vectors.for_storage(drawn(stop - start)), device_for(stored.nbytes)
        )
        return Block(matrix, np.arange(stop - start), pa.record_batch(samples))

    queries = drawn(1000)  # The paper's batch.
    for size in sizes:
        edges = itertools.pairwise([*range(0, size, FRAGMENT_ROWS), size])
        search = functools.partial(exact.search, [block(*each) for each in edges], queries, 10)
        searching = _seconds(search) / len(queries)
        measure = f"search {1000 * searching:.2f} ms / encode {1000 * encoding:.1f} ms"
        published = paper.SEARCH_OVERHEAD.get((encoder, size))
        yield Row(
            "Figure 5", f"{size:,} samples", encoder, measure, published, 100 * searching / encoding
        )


def _seconds(action: Callable[[], object]) -> float:
    action()  # To warm up.
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
