"""Bringing a bank from format 1 to today's, in one commit that copies no vector or picture."""

import lance

from raykb.bank import columns, commits, schema, settings
from raykb.bank.columns import ColumnFile
from raykb.bank.purge_mark import PurgeMark, retry_after_purge
from raykb.bank.schema import VECTOR_COLUMN
from raykb.bank.snapshot import Snapshot

# What has been written for a fragment: its new columns, and its metadata after any other edit.
_Written = tuple[ColumnFile, lance.FragmentMetadata]


def migrated(bank: Snapshot) -> Snapshot:
    """That same snapshot if it is in today's format. Or else the latest version, migrated.

    Every writer calls this before it writes. If it gets another snapshot back, other writers'
    changes may be in it, so it decides again.
    """
    if bank.format == schema.FORMAT:
        return bank
    return retry_after_purge(bank.address, lambda mark: _migrate(bank, mark))


def _migrate(bank: Snapshot, mark: PurgeMark) -> Snapshot:
    written: dict[object, _Written] = {}  # After a lost race, unchanged fragments keep theirs.
    while True:
        bank = bank.latest()
        if bank.format == schema.FORMAT:
            return bank
        mark.check()
        if bank.vector.name != VECTOR_COLUMN and VECTOR_COLUMN in bank.dataset.schema.names:
            _drop_old_vectors(bank)
            continue
        new_files, updated = {}, []
        for fragment in bank.dataset.get_fragments():
            state = bank.field_ids, repr(fragment.metadata)
            if state not in written:
                written[state] = _write(bank, fragment)
            new_files[fragment.fragment_id], metadata = written[state]
            updated.append(metadata)
        metadata = bank.dataset.schema.metadata | {schema.FORMAT_KEY: str(schema.FORMAT)}
        new_schema = schema.create(bank.fingerprint).with_metadata(metadata)
        new_schema = settings.write(bank.root, bank.settings, new_schema)
        # As tidying, it gets no entry of its own in the history.
        if done := columns.commit(
            bank, commits.TIDYING, new_schema, new_files=new_files, updated_fragments=updated
        ):
            return done


def _drop_old_vectors(bank: Snapshot) -> None:
    """Finishes a reindex that was killed at its last step, and so frees the column's name."""
    stored = bank.dataset.schema
    columns.commit(bank, commits.TIDYING, stored.remove(stored.get_field_index(VECTOR_COLUMN)))


def _write(bank: Snapshot, fragment: lance.LanceFragment) -> _Written:
    """Stores the columns whose values a reader of format 1 has to convert."""
    new_columns = ["locations", "is_away"]
    file = columns.write(bank, fragment, bank.read(fragment, new_columns).select(new_columns))
    if bank.holds_samples(fragment):
        return file, fragment.metadata
    edited_columns = ["id", "label", "decision"]
    notes = bank.read(fragment, edited_columns).select(edited_columns)
    updated, _ = bank.io(lambda: fragment.update_columns(notes, left_on="id"))
    return file, updated
