"""Editing and deleting stored rows, in new files that a commit has yet to take up."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import lance

from raykb.bank import schema
from raykb.bank.schema import Sample
from raykb.bank.snapshot import Snapshot


@dataclass
class EditedFragments:
    updated: list[lance.FragmentMetadata] = field(default_factory=list)
    emptied: list[int] = field(default_factory=list)  # The ids of those with no row left.
    rewritten_fields: set[int] = field(default_factory=set)


def write(base: Snapshot, edits: Iterable[tuple[int, Sample, Sample | None]]) -> EditedFragments:
    """Takes each row's address, its facts, and its new facts or None to delete it."""
    changed: dict[int, list[tuple[Sample, Sample]]] = defaultdict(list)
    deleted: dict[int, list[int]] = defaultdict(list)
    for row, before, after in edits:
        number, offset = divmod(row, 2**32)
        if after is None:
            deleted[number].append(offset)
        else:
            changed[number].append((before, after))
    result = EditedFragments()
    for number in sorted({*changed, *deleted}):
        metadata, fields = _rewrite(base, number, changed[number], deleted[number])
        result.rewritten_fields.update(fields)
        if metadata:
            result.updated.append(metadata)
        else:
            result.emptied.append(number)
    return result


def _rewrite(
    base: Snapshot, number: int, edits: list[tuple[Sample, Sample]], deletions: list[int]
) -> tuple[lance.FragmentMetadata | None, list[int]]:
    """A fragment's new metadata, None if it is now empty, and the fields that were rewritten."""
    fragment = base.dataset.get_fragment(number)
    metadata = base.io(lambda: fragment.delete_rows(deletions)) if deletions else fragment.metadata
    if not edits:
        return metadata, []
    # Only the columns that differ get a new file, so shards need not read the others again.
    differing = [
        name
        for name in schema.FACTS.names
        if any(getattr(before, name) != getattr(after, name) for before, after in edits)
    ]
    table = schema.facts_table([after for _, after in edits]).select(["id", *differing])
    updated, fields = base.io(lambda: fragment.update_columns(table, left_on="id"))
    updated.deletion_file = metadata.deletion_file
    return updated, fields
