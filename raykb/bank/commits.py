"""Creating a bank and adding versions to it, safely beside other writers."""

import functools
import itertools
import os
import random
import time
import uuid
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import lance
import pyarrow as pa
from lance.commit import CommitConflictError

from raykb.bank import addresses, schema
from raykb.bank.snapshot import Snapshot, storage_options, with_retries
from raykb.errors import RaykbError
from raykb.io import storage

COMMAND_KEY, DESCRIPTION_KEY = "raykb.command", "raykb.description"
EDITED_KEY, EDITED_COUNT_KEY = "raykb.edited", "raykb.edited_count"
RECORDED_IDS = 1000  # The most that a commit lists, since readers of its version load them too.


@dataclass(frozen=True)
class Command:
    """Stored with each commit, so that the versions of one command can be told from another's."""

    description: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


TIDYING = Command("", "")  # Moves rows between files and changes no sample.


def check_vacant(address: str) -> None:
    """Refuses to scatter a new bank among someone's files, as swapped arguments would."""
    storage.check_lasting(address)
    entry = storage.find(address)
    taken = entry and not (entry.is_folder and all(map(_is_ours, storage.children(address))))
    if taken and not Snapshot.find(address):
        raise RaykbError(
            f"{address} exists and is not a bank. "
            "The bank comes first, at a new or empty path: raykb add BANK SOURCE"
        )


def _is_ours(entry: storage.Entry) -> bool:
    return entry.name in ("_versions", "_transactions")  # Another writer is creating the bank.


def create(address: str, columns: pa.Schema) -> Snapshot:
    """An empty bank, or the one that another writer made first."""
    columns = columns.with_metadata(columns.metadata | {addresses.EXACT_KEY: b"true"})

    def attempt() -> Snapshot:
        if not storage.is_s3(address):
            os.makedirs(address, exist_ok=True)
        try:
            # With no retries Lance makes version 1 or fails. `write_dataset(mode="create")`
            # can lose a race and then overwrite the winner.
            lance.LanceDataset.commit(
                addresses.for_lance(address),
                lance.LanceOperation.Overwrite(columns, []),
                read_version=0,
                max_retries=0,
                storage_options=storage_options(address),
            )
        except OSError:
            if not Snapshot.find(address):
                raise
        return Snapshot.open(address)

    return with_retries(address, attempt)


@functools.cache
def _common_key() -> Any:
    """A key that every update claims to insert.

    Lance lets concurrent updates through unless their inserted keys overlap. With this one in
    all of them, an update commits only if no other came since the version that it was decided on.
    """
    keys = pa.schema([schema.ID])
    scratch = lance.write_dataset(keys.empty_table(), f"memory://{uuid.uuid4().hex}")
    insert = scratch.merge_insert("id").when_not_matched_insert_all()
    transaction, _ = insert.execute_uncommitted(pa.table({"id": ["raykb"]}, keys))
    return transaction.operation.inserted_rows_filter


def update(
    base: Snapshot, command: Command, *, edited: Collection[str] = (), **changes: Any
) -> Snapshot | None:
    """Adds, updates and removes fragments. `changes` are the arguments of Lance's Update."""
    operation = lance.LanceOperation.Update(inserted_rows_filter=_common_key(), **changes)
    return commit(base, command, operation, edited=edited)


def commit(
    base: Snapshot, command: Command, operation: Any, *, edited: Collection[str] | None = None
) -> Snapshot | None:
    """The new version, or None if another writer came first and the caller must decide again.

    `edited` has the ids whose stored rows it changes or deletes, or is None if that may be all.
    The rows of new fragments need no mention. `changes.changed_by` reads both back.
    """
    properties = {COMMAND_KEY: command.id, DESCRIPTION_KEY: command.description}
    if edited is not None and command != TIDYING:
        properties[EDITED_KEY] = " ".join(itertools.islice(edited, RECORDED_IDS))
        properties[EDITED_COUNT_KEY] = str(len(edited))
    transaction = lance.Transaction(base.version, operation, transaction_properties=properties)

    def attempt() -> Snapshot | None:
        try:
            options = storage_options(base.address)
            dataset = lance.LanceDataset.commit(base.dataset, transaction, storage_options=options)
        except CommitConflictError:
            time.sleep(random.uniform(0, 0.05))
            return None
        return base.followed_by(dataset)

    return base.io(attempt)


def transaction_of(bank: Snapshot) -> lance.Transaction:
    """The commit that made that version."""
    return bank.io(lambda: bank.unshared().read_transaction(bank.version))


def files_in_use(bank: Snapshot, since: int = 0) -> set[str]:
    """The addresses of all files that a version needs, from that one up to the very latest."""
    tracked = bank.io(lambda: bank.latest().unshared().tracked_files(min_version=since).read_all())
    return {f"{bank.root}/{path}" for path in tracked["path"].unique().to_pylist()}


def discard(base: Snapshot, fragments: Iterable[lance.FragmentMetadata]) -> None:
    """Deletes the files of fragments that lost their race."""
    files = {f"{base.root}/data/{file.path}" for each in fragments for file in each.files}
    # A commit whose reply was lost, and which was sent again, loses the race against itself.
    storage.delete_files(files - files_in_use(base, base.version))
