"""Scratch banks: a training and a test set are encoded once, then scored in many ways."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from raykb import vectors
from raykb.analysis.curves import right_answers
from raykb.api import Bank
from raykb.bank import schema
from raykb.bank.snapshot import Snapshot
from raykb.errors import RaykbError
from raykb.execution.local import LocalExecutor
from raykb.io import storage
from raykb.io.storage import PathLike
from raykb.pipelines.classifier import Classifier
from raykb.pipelines.classify import ClassifyOptions
from raykb.progress import Progress, silent
from raykb.records import Record
from raykb.shards.sharded_bank import ShardedBank


@dataclass(frozen=True)
class ScratchBanks:
    """A folder of banks with one encoder. A later run finds the encoded images there."""

    folder: Path
    encoder: str | None
    engine: str = "auto"
    ray_address: str | None = None
    progress: Progress = silent
    precision: str | None = None

    def encode(self, name: str, source: PathLike) -> Snapshot:
        """Brings the bank of this name up to date with the source, and opens it."""
        address = str(self.folder.resolve() / name)
        kept = Snapshot.find(address)
        if kept and _first_source(kept) not in (None, storage.resolve(source)):
            raise RaykbError(
                f"{address} holds the encodings of another source. Use another folder."
            )
        bank = Bank(
            address, engine=self.engine, ray_address=self.ray_address, progress=self.progress
        )
        try:
            bank.add(source, encoder=self.encoder, precision=self.precision, prune=True, yes=True)
        except RaykbError as error:
            # A message may suggest an add command, but the user never named this bank.
            error.args = (str(error).replace(f"raykb add {shlex.quote(address)}", "the source"),)
            raise
        return Snapshot.open(address)


def _first_source(bank: Snapshot) -> str | None:
    """The source of the first sample, or None if the bank is empty."""
    for table in bank.scan(schema.FACTS.names):
        for sample in schema.samples_of(table[:1]):
            return sample.locations[0].source
    return None


def sharded_bank_of(bank: Snapshot) -> ShardedBank:
    return LocalExecutor().sharded(bank, shards=None)


def queries_of(bank: Snapshot) -> list[Record]:
    """A query for each image of a test set, so that a repeated image counts each time."""
    return [
        Record(location, vector=vector)
        for table in bank.scan([*schema.FACTS.names, bank.vector.name])
        for sample, vector in zip(
            schema.samples_of(table), vectors.from_arrow(table[bank.vector.name]), strict=True
        )
        for location in sample.locations
    ]


def accuracy(
    bank: Snapshot, sharded: ShardedBank, options: ClassifyOptions, queries: Sequence[Record]
) -> float:
    """The share of the queries that the samples in `sharded` give a right label."""
    return fmean(right_answers(Classifier(options.voter(bank, sharded)), queries))
