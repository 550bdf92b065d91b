"""New vectors for a whole bank: gathered beside it, then switched in with one commit."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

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
from raykb.bank.rows import RowIndex
from raykb.bank.schema import Sample
from raykb.bank.snapshot import ROW, Snapshot, file_of
from raykb.bank.writer import OutdatedError
from raykb.encoders import Fingerprint
from raykb.io import storage
from raykb.records import Record

STAGING = "_reindex"


class Switch:
    def __init__(self, address: str, fingerprint: Fingerprint, command: Command) -> None:
        self._command = command
        self._field = schema.vector_field(fingerprint)
        staged_schema = schema.described([schema.ID, self._field])
        self._staged = commits.create(f"{address}/{STAGING}/{fingerprint.digest}", staged_schema)
        self._index = RowIndex()
        # For each state of a fragment, the data file with its new column. Lost races reuse them.
        self._files: dict[object, ColumnFile] = {}
        self._mark = commits.purge_mark(address)
        self._address = address

    def check_unpurged(self) -> None:
        """A purge takes the files that were written for the switch, but not the staged vectors."""
        if commits.purge_mark(self._address) != self._mark:
            raise OutdatedError

    def stage(self, records: Sequence[Record]) -> None:
        matrix = vectors.for_storage(np.array([record.vector for record in records]))
        values = [[record.id for record in records], vectors.to_arrow(matrix)]
        table = pa.table(values, schema=pa.schema([schema.ID, self._staged.vector]))
        staged = None
        while not staged:  # Written anew each time, as the race may have been lost to a purge.
            base = self._staged.latest()
            fragments = base.io(functools.partial(write_fragments, table, base.dataset))
            staged = commits.update(base, self._command, new_fragments=fragments)
        self._staged = compact(staged)

    def waiting(self, bank: Snapshot) -> Iterator[tuple[int, Sample]]:
        """The samples that have no new vector yet, each with its row."""
        for fragment in bank.fragments:
            if _state(bank, fragment) in self._files:
                continue
            table = bank.read(fragment, schema.FACTS.names)
            _, staged = self._index.locate(self._staged, table["id"].to_pylist())
            table = table.filter(~staged)
            yield from zip(table[ROW].to_pylist(), schema.samples_of(table), strict=True)

    def commit(self, bank: Snapshot) -> Snapshot | None:
        """The version with the new vectors, or None if the bank has changed since this one."""
        self.check_unpurged()
        if migrated(bank) is not bank:
            return None
        new_files = {}
        for fragment in bank.dataset.get_fragments():
            if (state := _state(bank, fragment)) not in self._files:
                self._files[state] = self._write_column(bank, fragment)
            new_files[fragment.fragment_id] = self._files[state]
        old_schema = bank.dataset.schema
        new_schema = old_schema.set(old_schema.get_field_index(self._field.name), self._field)
        without_index = dataclasses.replace(bank.settings, index=None)
        new_schema = settings.write(bank.root, without_index, new_schema)
        return columns.commit(bank, self._command, new_schema, new_files=new_files)

    def _write_column(self, bank: Snapshot, fragment: lance.LanceFragment) -> ColumnFile:
        if bank.holds_samples(fragment):
            column = self._staged_vectors(bank.read(fragment, ["id"])["id"].to_pylist())
        else:  # Lance replaces a column only if every fragment has new values for it.
            column = pa.nulls(fragment.metadata.num_rows, self._field.type)
        return columns.write(bank, fragment, pa.table([column], schema=pa.schema([self._field])))

    def _staged_vectors(self, ids: list[str]) -> pa.ChunkedArray:
        rows, _ = self._index.locate(self._staged, ids)
        name = self._staged.vector.name
        staged = self._staged.take(rows.tolist(), [name])
        return staged[name].take(staged[ROW].to_numpy().searchsorted(rows))


def _state(bank: Snapshot, fragment: lance.LanceFragment) -> object:
    return bank.field_ids, file_of(fragment, bank.dataset, "id"), fragment.deletion_file()


def drop_staged(address: str, fingerprint: Fingerprint) -> None:
    storage.delete_folder(f"{address}/{STAGING}/{fingerprint.digest}")
