"""New vectors for a whole bank: gathered beside it, then switched in with one commit."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import lance
import numpy as np
import pyarrow as pa
from lance.fragment import write_fragments

from raykb import vectors
from raykb.bank import columns, commits, schema, settings
from raykb.bank.columns import ColumnFile
from raykb.bank.commits import Command
from raykb.bank.compaction import compact
from raykb.bank.migration import migrated
from raykb.bank.purge_mark import PurgeMark, retry_after_purge
from raykb.bank.rows import RowIndex
from raykb.bank.schema import Sample
from raykb.bank.snapshot import ROW, Snapshot, file_of
from raykb.encoders import Fingerprint
from raykb.io import storage

STAGING = "_reindex"


@dataclass(frozen=True)
class Staging:
    """The data set beside the bank in which new vectors wait. Workers add to it."""

    address: str
    command: Command

    def add(self, ids: pa.ChunkedArray, matrix: np.ndarray) -> None:
        column = vectors.to_arrow(vectors.for_storage(matrix))

        def attempt(mark: PurgeMark) -> Snapshot:
            base = Snapshot.open(self.address)
            table = pa.table([ids, column], schema=pa.schema([schema.ID, base.vector]))
            fragments = base.io(functools.partial(write_fragments, table, base.dataset))
            while not (staged := commits.update(base, self.command, new_fragments=fragments)):
                base = base.latest()
                mark.check()
            return staged

        compact(retry_after_purge(self.address, attempt))


class ColumnWrite(NamedTuple):
    """What a worker needs to write one fragment's new vectors."""

    bank: Snapshot
    fragment_id: int
    staged: Snapshot
    staged_rows: np.ndarray | None  # One for each live row. None for a fragment of notes.
    field: pa.Field


def write_column(job: ColumnWrite) -> ColumnFile:
    fragment = job.bank.dataset.get_fragment(job.fragment_id)
    if job.staged_rows is None:  # Lance replaces a column only if every fragment has new values.
        column = pa.nulls(fragment.metadata.num_rows, job.field.type)
    else:
        name = job.staged.vector.name
        found = job.staged.take(job.staged_rows.tolist(), [name])
        column = found[name].take(found[ROW].to_numpy().searchsorted(job.staged_rows))
    return columns.write(job.bank, fragment, pa.table([column], schema=pa.schema([job.field])))


# Calls `write_column` for each job, and gives each with its result.
WriteColumns = Callable[[Iterable[ColumnWrite]], Iterable[tuple[ColumnWrite, ColumnFile]]]


class Switch:
    def __init__(
        self, address: str, fingerprint: Fingerprint, command: Command, mark: PurgeMark
    ) -> None:
        """A purge after `mark` takes the files written for the switch, but no staged vector."""
        self._command, self._mark = command, mark
        self._field = schema.vector_field(fingerprint)
        self.staging = Staging(f"{address}/{STAGING}/{fingerprint.digest}", command)
        staged_schema = schema.described([schema.ID, self._field])
        self._staged = commits.create(self.staging.address, staged_schema)
        self._index = RowIndex()
        # For each state of a fragment, the data file with its new column. Lost races reuse them.
        self._files: dict[object, ColumnFile] = {}

    def waiting(self, bank: Snapshot) -> Iterator[tuple[int, Sample]]:
        """The samples that have no new vector yet, each with its row."""
        self._staged = self._staged.latest()
        for fragment in bank.fragments:
            if _state(bank, fragment) in self._files:
                continue
            table = bank.read(fragment, schema.FACTS.names)
            _, staged = self._index.locate(self._staged, table["id"].to_pylist())
            table = table.filter(~staged)
            yield from zip(table[ROW].to_pylist(), schema.samples_of(table), strict=True)

    def commit(self, bank: Snapshot, write_columns: WriteColumns) -> Snapshot | None:
        """The version with the new vectors, or None if the bank has changed since this one."""
        self._mark.check()
        if migrated(bank) is not bank:
            return None
        fragments = bank.dataset.get_fragments()
        states = {each.fragment_id: _state(bank, each) for each in fragments}
        missing = (each for each in fragments if states[each.fragment_id] not in self._files)
        for job, file in write_columns(self._column_write(bank, each) for each in missing):
            self._files[states[job.fragment_id]] = file
        old_schema = bank.dataset.schema
        new_schema = old_schema.set(old_schema.get_field_index(self._field.name), self._field)
        without_vectors = dataclasses.replace(bank.settings, index=None, text_files=())
        new_schema = settings.write(bank.root, without_vectors, new_schema)
        new_files = {number: self._files[state] for number, state in states.items()}
        return columns.commit(bank, self._command, new_schema, new_files=new_files)

    def _column_write(self, bank: Snapshot, fragment: lance.LanceFragment) -> ColumnWrite:
        rows = None
        if bank.holds_samples(fragment):
            rows, _ = self._index.locate(
                self._staged, bank.read(fragment, ["id"])["id"].to_pylist()
            )
        return ColumnWrite(bank, fragment.fragment_id, self._staged, rows, self._field)


def _state(bank: Snapshot, fragment: lance.LanceFragment) -> object:
    return bank.field_ids, file_of(fragment, bank.dataset, "id"), fragment.deletion_file()


def drop_staged(address: str, fingerprint: Fingerprint) -> None:
    storage.delete_folder(f"{address}/{STAGING}/{fingerprint.digest}")
