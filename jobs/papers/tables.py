"""The paper's tables, measured: always the majority vote, float precision and exact search."""

import dataclasses
import functools
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from papers import layouts, mirror_images, published
from raykb.api import Bank
from raykb.bank.snapshot import Snapshot
from raykb.encoders import text
from raykb.encoders.fingerprint import FLOAT
from raykb.errors import RaykbError
from raykb.pipelines.classify import ClassifyOptions
from raykb.progress import Progress
from raykb.records import OR, Record
from raykb.vote.options import MAJORITY, ZERO_SHOT, VoteOptions
from raykb.vote.zero_shot import Wording
from raykb.workflows import continual
from raykb.workflows.scratch_banks import ScratchBanks, accuracy, queries_of, sharded_bank_of

_PAPERS_VOTE = ClassifyOptions(VoteOptions.of(MAJORITY, 10))


class TableRow(NamedTuple):
    table: str
    data: str
    encoder: str
    measure: str
    paper: float | None  # In percent.
    measured: float | None  # In percent.
    note: str = ""  # Why it was not run.


@dataclass(frozen=True)
class RunOptions:
    work: Path
    engine: str
    ray_address: str | None
    progress: Progress
    prompts: Path | None = None
    real_labels: Path | None = None
    real_train: Path | None = None


class _NotRunError(Exception):
    """The user's data can't give this row."""


class Reproduction:
    """The tables' rows for one data set and one encoder."""

    def __init__(self, data: str, root: Path, encoder: str, run_options: RunOptions) -> None:
        self._data, self._run = data, run_options
        self._key = data, encoder
        self._splits = layouts.find(root, run_options.work.resolve() / data)
        folder = run_options.work / data / re.sub(r"[^\w.-]", "_", encoder)
        self._banks = ScratchBanks(
            folder,
            encoder,
            engine=run_options.engine,
            ray_address=run_options.ray_address,
            progress=run_options.progress,
            precision=FLOAT,  # As in the paper.
        )

    def table(self, number: int) -> Iterator[TableRow]:
        measures: dict[int, list[tuple[str, published.Figures, Callable[[], float]]]] = {
            1: [("k = 10", published.TABLE_1, lambda: self._top_10_accuracy)],
            2: [
                ("zero-shot", published.ZERO_SHOT, self._zero_shot),
                ("k = 10", published.TABLE_2, lambda: self._top_10_accuracy),
            ],
            3: [("mirrored too, k = 20", published.MIRRORED, self._mirrored)],
            4: [
                ("by task", published.BY_TASK, lambda: self._continual.task_incremental),
                ("by class", published.BY_CLASS, lambda: self._continual.class_incremental),
            ],
            5: [
                ("before cleaning", published.BEFORE_CLEANING, self._before_cleaning),
                ("after cleaning", published.AFTER_CLEANING, self._after_cleaning),
            ],
        }
        for name, figures, measure in measures[number]:
            row = TableRow(f"Table {number}", *self._key, name, figures.get(self._key), None)
            try:
                yield row._replace(measured=100 * measure())
            except _NotRunError as reason:
                yield row._replace(note=str(reason))

    @functools.cached_property
    def _train(self) -> Snapshot:
        return self._banks.encode("train", self._splits.train)

    @functools.cached_property
    def _test(self) -> Snapshot:
        return self._banks.encode("test", self._splits.test)

    def _score(
        self, bank: Snapshot, options: ClassifyOptions, queries: list[Record] | None = None
    ) -> float:
        return accuracy(bank, sharded_bank_of(bank), options, queries or queries_of(self._test))

    @functools.cached_property
    def _top_10_accuracy(self) -> float:
        return self._score(self._train, _PAPERS_VOTE)

    def _zero_shot(self) -> float:
        try:
            text.check_reads_text(self._train.fingerprint)
        except RaykbError:
            raise _NotRunError("needs an encoder that reads text") from None
        if self._data.startswith("imagenet") and not self._splits.class_names:
            raise _NotRunError("needs LOC_synset_mapping.txt")
        wording = Wording.read(self._splits.class_names, self._run.prompts)
        return self._score(self._train, ClassifyOptions(VoteOptions.of(ZERO_SHOT), wording))

    def _mirrored(self) -> float:
        if self._splits.are_vectors:
            raise _NotRunError("needs the images")
        source = self._run.work.resolve() / self._data / "mirrored.parquet"
        mirror_images.write(self._splits.train, source, self._run.progress)
        mirrored = self._banks.encode("mirror-images", source)
        return self._score_on_copy(
            [self._train, mirrored], ClassifyOptions(VoteOptions.of(MAJORITY, 20))
        )

    @functools.cached_property
    def _continual(self) -> continual.ContinualResult:
        if not (steps := published.STEPS.get(self._data)):
            raise _NotRunError(f"is for {', '.join(published.STEPS)}")
        return continual.measure(
            self._train,
            self._test,
            step_count=steps,
            options=_PAPERS_VOTE,
            seed=0,
            progress=self._run.progress,
        )

    @functools.cached_property
    def _real_queries(self) -> list[Record]:
        if self._data != "imagenet" or not self._run.real_labels:
            raise _NotRunError("needs imagenet and --real-labels")
        right = layouts.real_labels(self._run.real_labels, list(self._train.info()["labels"]))
        return [
            dataclasses.replace(query, location=query.location._replace(label=OR.join(labels)))
            for query in queries_of(self._test)
            if (labels := right[Path(query.location.uri).stem])  # Some images have no right label.
        ]

    def _before_cleaning(self) -> float:
        queries = self._real_queries
        return self._score(self._train, _PAPERS_VOTE, queries)

    def _after_cleaning(self) -> float:
        queries = self._real_queries
        if not self._run.real_train:
            raise _NotRunError("needs --real-train")
        clean = layouts.listed_names(self._run.real_train)
        return self._score_on_copy([self._train], _PAPERS_VOTE, queries, names=clean)

    def _score_on_copy(
        self,
        banks: list[Snapshot],
        options: ClassifyOptions,
        queries: list[Record] | None = None,
        names: set[str] | None = None,
    ) -> float:
        """Scores these banks' samples as one bank. `names` keeps only the files so named."""
        with tempfile.TemporaryDirectory(dir=self._banks.folder) as scratch:
            copy = Bank(Path(scratch, "bank"), engine="local", progress=self._run.progress)
            for number, bank in enumerate(banks):
                file = f"{scratch}/{number}.parquet"
                Bank(bank.address).export(file)
                if names is not None:
                    table = pq.read_table(file)
                    named = [Path(uri).stem in names for uri in table["uri"].to_pylist()]
                    pq.write_table(table.filter(named), file)
                copy.add(file)
            return self._score(Snapshot.open(copy.address), options, queries)
