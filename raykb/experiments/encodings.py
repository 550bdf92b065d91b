"""Sources encoded into scratch banks, which keep the work between runs, and scored in-process."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from raykb import sources, vectors
from raykb.analysis.curves import right_answers
from raykb.api import PathLike
from raykb.bank import schema
from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError
from raykb.execution.engines import Engines
from raykb.execution.local import LocalEngine
from raykb.pipelines.add import AddOptions, add
from raykb.pipelines.answering import Classifier
from raykb.pipelines.classify import ClassifyOptions
from raykb.progress import Progress
from raykb.records import Record
from raykb.shards.sharded_bank import ShardedBank


@dataclass(frozen=True)
class Encodings:
    folder: Path
    encoder: str | None
    engines: Engines
    progress: Progress

    def of(self, name: str, source: PathLike, mirror: bool = False) -> Snapshot:
        """A bank that holds just what the source does now."""
        address = str(self.folder.resolve() / name)
        [entry] = sources.locate([source])
        if (kept := Snapshot.find(address)) and _sources_of(kept) - {entry.address}:
            raise RaykbError(
                f"{address} holds the encodings of another source. Use another folder."
            )
        options = AddOptions(self.encoder, prune=True, yes=True, mirror=mirror)
        reading = sources.SourceOptions(command="the source")
        add(address, [entry], reading, options, self.engines, self.progress)
        return Snapshot.open(address)


def _sources_of(bank: Snapshot) -> set[str]:
    first = itertools.islice(bank.scan(schema.FACTS.names), 1)
    return {each.locations[0].source for table in first for each in schema.samples_of(table[:1])}


def sharded_bank_of(bank: Snapshot) -> ShardedBank:
    return LocalEngine().sharded(bank, shards=None)


def queries_of(bank: Snapshot) -> list[Record]:
    """One for each image of a test set, so that a repeated image counts as often as it occurs."""
    return [
        Record(location, vector=vector)
        for table in bank.scan([*schema.FACTS.names, bank.vector.name])
        for sample, vector in zip(
            schema.samples_of(table), vectors.from_arrow(table[bank.vector.name]), strict=True
        )
        for location in sample.locations
    ]


def accuracy(
    bank: Snapshot, sharded: ShardedBank, voting: ClassifyOptions, queries: Sequence[Record]
) -> float:
    return fmean(right_answers(Classifier(voting.voter(bank, sharded)), queries))
