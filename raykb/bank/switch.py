"""New vectors for a whole bank: gathered beside it, then switched in with one commit."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import lance
import numpy as np
import pyarrow as pa
from lance.commit import CommitConflictError
from lance.fragment import write_fragments

from raykb import vectors
from raykb.bank import commits, schema
from raykb.bank.commits import Command
from raykb.bank.compaction import compact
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
        self._field = schema.vector_field(f"vector_{fingerprint.digest[:8]}", fingerprint)
        columns = schema.described([schema.ID, self._field])
        self._staged = commits.create(f"{address}/{STAGING}/{fingerprint.digest}", columns)
        self._index = RowIndex()
        # For each state of a fragment, the data file with its new column. Lost races reuse them.
        self._files: dict[object, Any] = {}
        self._schema: Any = None
        self._mark = commits.purge_mark(address)
        self._address = address

    def check_unpurged(self) -> None:
        """A purge takes the files that were written for the switch, but not the staged vectors."""
        if commits.purge_mark(self._address) != self._mark:
            raise OutdatedError

    def stage(self, records: Sequence[Record]) -> None:
        matrix = vectors.for_storage(np.array([record.vector for record in records]))
        columns = [[record.id for record in records], vectors.to_arrow(matrix)]
        table = pa.table(columns, schema=pa.schema([schema.ID, self._field]))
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
        fragments = [note.metadata for note in bank.notes]
        for fragment in bank.fragments:
            if (state := _state(bank, fragment)) not in self._files:
                self._files[state] = self._write_column(bank, fragment)
            files = [*fragment.metadata.files, self._files[state]]
            fragments.append(dataclasses.replace(fragment.metadata, files=files))
        fragments.sort(key=lambda fragment: fragment.id)
        # Lance refuses a Merge after any other change, and any change decided before a Merge.
        return commits.commit(
            bank, self._command, lance.LanceOperation.Merge(fragments, self._schema)
        )

    def _write_column(self, bank: Snapshot, fragment: lance.LanceFragment) -> Any:
        ids = bank.read(fragment, ["id"])["id"].to_pylist()
        rows, _ = self._index.locate(self._staged, ids)
        staged = self._staged.take(rows.tolist(), [self._field.name])
        column = staged[self._field.name].take(staged[ROW].to_numpy().searchsorted(rows))
        table = pa.table([column], schema=pa.schema([self._field]))
        merged, self._schema = bank.io(lambda: fragment.merge_columns(table.to_reader()))
        return merged.files[-1]


def _state(bank: Snapshot, fragment: lance.LanceFragment) -> object:
    return bank.vector.name, file_of(fragment, bank.dataset, "id"), fragment.deletion_file()


def drop_old_vectors(bank: Snapshot) -> Snapshot:
    """Readers use the last column, so the one before it is only dead weight after a switch."""

    def attempt() -> bool:
        dataset = Snapshot.open(bank.address).dataset
        try:
            if old := [name for name in dataset.schema.names[:-1] if name.startswith("vector")]:
                dataset.drop_columns(old)
        except CommitConflictError:
            return False
        return True

    while not bank.io(attempt):
        pass
    return bank.latest()


def drop_staged(address: str, fingerprint: Fingerprint) -> None:
    storage.delete_folder(f"{address}/{STAGING}/{fingerprint.digest}")
