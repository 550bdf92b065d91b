"""Commits that change the schema: they replace whole columns, or name other settings.

Lance calls such a commit a Merge. It refuses one after any other change, and refuses any change
that was decided before one. It can edit fragments, but not remove them.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import lance
import pyarrow as pa
from lance.fragment import DataFile
from lance.schema import LanceSchema

from raykb.bank import commits
from raykb.bank.commits import Command
from raykb.bank.schema import VECTOR_COLUMN
from raykb.bank.snapshot import Snapshot


class FieldIds(NamedTuple):
    """The numbers by which Lance knows a column, and the fields inside it."""

    own: int
    children: tuple["FieldIds", ...]

    @classmethod
    def of(cls, lance_field: Any) -> "FieldIds":
        return cls(lance_field.id(), tuple(map(cls.of, lance_field.children())))

    def all(self) -> list[int]:
        return [self.own, *(id_ for child in self.children for id_ in child.all())]


class ColumnFile(NamedTuple):
    """A data file with new columns for one fragment, which no version uses yet."""

    file: DataFile
    fields: dict[str, FieldIds]  # By the name of each column.


def write(bank: Snapshot, fragment: lance.LanceFragment, table: pa.Table) -> ColumnFile:
    """`table` has a row for each live row of the fragment. Its names may be in use already."""
    temporary = {name: f"new_{name}" for name in table.column_names}
    renamed = table.rename_columns(temporary)
    merged, widened = bank.io(lambda: fragment.merge_columns(renamed.to_reader()))
    fields = {name: FieldIds.of(widened.field(temporary[name])) for name in temporary}
    return ColumnFile(merged.files[-1], fields)


def commit(
    base: Snapshot,
    command: Command,
    columns: pa.Schema,
    *,
    new_files: Mapping[int, ColumnFile] | None = None,
    updated_fragments: Collection[lance.FragmentMetadata] = (),
    edited: Collection[str] | None = None,
) -> Snapshot | None:
    """A version with just those columns, or None if another writer came first.

    A column takes its values from `new_files`, which are by fragment id, or else keeps its own.
    """
    new_files = new_files or {}
    old_fields = {field.name: field for field in base.dataset.schema} | {VECTOR_COLUMN: base.vector}
    fields = {}
    for column in columns:
        old = old_fields.get(column.name)
        if old is not None and old.type == column.type:
            fields[column.name] = FieldIds.of(base.dataset.lance_schema.field(old.name))
    for written in new_files.values():
        fields |= written.fields
    numbered = [_with_ids(column, fields.get(column.name)) for column in columns]
    lance_schema = LanceSchema.from_pyarrow(pa.schema(numbered, columns.metadata))
    used_ids = {id_ for field in lance_schema.fields() for id_ in FieldIds.of(field).all()}

    fragments = {each.fragment_id: each.metadata for each in base.dataset.get_fragments()}
    fragments |= {each.id: each for each in updated_fragments}
    for number, fragment in fragments.items():
        files = [file for file in fragment.files if used_ids.intersection(file.fields)]
        if number in new_files:
            files.append(new_files[number].file)
        fragments[number] = dataclasses.replace(fragment, files=files)
    operation = lance.LanceOperation.Merge(list(fragments.values()), lance_schema)
    return commits.commit(base, command, operation, edited=edited)


def _with_ids(column: pa.Field, field: FieldIds | None) -> pa.Field:
    """Marks an Arrow field and those inside it with the ids of a Lance field, if there is one."""
    if field is None:
        return column
    if pa.types.is_list(column.type):
        column = column.with_type(pa.list_(_with_ids(column.type.value_field, field.children[0])))
    elif pa.types.is_struct(column.type):
        column = column.with_type(pa.struct(map(_with_ids, column.type, field.children)))
    return column.with_metadata((column.metadata or {}) | {b"lance:field_id": str(field.own)})
