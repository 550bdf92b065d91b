"""Changes to samples, each decided on the latest version and committed whole or not at all."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from lance.fragment import write_fragments

from raykb import vectors
from raykb.bank import columns, commits, schema, settings
from raykb.bank.commits import Command
from raykb.bank.compaction import compact
from raykb.bank.index import LEAST_ROWS, Index
from raykb.bank.migration import migrated
from raykb.bank.rows import RowIndex
from raykb.bank.schema import Content, Sample
from raykb.bank.settings import Settings
from raykb.bank.snapshot import Snapshot
from raykb.encoders import Fingerprint
from raykb.errors import StorageError

T = TypeVar("T")


class OutdatedError(Exception):
    """The bank changed in a way that makes the work in hand useless, so it must start over."""


@dataclass
class Change:
    samples: dict[str, Sample | None] = field(default_factory=dict)  # None deletes.
    contents: dict[str, Content] = field(default_factory=dict)  # For samples stored as new rows.
    description: str = ""  # For the history, if it says more than the command's.
    # New settings. Samples that change in the same commit must keep their rows.
    settings: Settings | None = None


# The ids that a change is about, or how to find them in a version.
Ids = Collection[str] | Callable[[Snapshot], Collection[str]]
# From the stored samples to a change and its outcome. It may run again, so it changes nothing.
Decide = Callable[[Mapping[str, Sample]], tuple[Change, T]]


class Writer:
    """`fingerprint` is that of the vectors it brings, and may be None if it brings none."""

    def __init__(
        self,
        address: str,
        fingerprint: Fingerprint | None,
        command: Command,
        dry_run: bool = False,
        rows: RowIndex | None = None,
        compacts: bool = True,
    ) -> None:
        self.snapshot = Snapshot.find(address)
        self.decided_on = 0  # The version before the last change.
        self._address = address
        self._fingerprint = fingerprint
        self._command = command
        self.rows = rows or RowIndex()
        self._compacts = compacts
        self._pretended: dict[str, Sample | None] | None = {} if dry_run else None

    def change(self, ids: Ids, decide: Decide[T]) -> T:
        while True:
            mark = commits.purge_mark(self._address)
            try:
                if done := self._change_between_purges(ids, decide, mark):
                    return done[0]
            except StorageError:
                if commits.purge_mark(self._address) == mark:
                    raise

    def read(self, ids: Collection[str]) -> Iterator[Sample]:
        """Those of the samples that are stored, or that a dry run would have stored."""
        ordered = sorted(ids)
        for start in range(0, len(ordered), schema.FRAGMENT_ROWS):
            some = ordered[start : start + schema.FRAGMENT_ROWS]
            yield from self.change(some, lambda stored: (Change(), list(stored.values())))

    @property
    def settings(self) -> Settings:
        """Within `decide`, those of the version that it decides on."""
        return self.snapshot.settings if self.snapshot else Settings()

    @property
    def unwritten(self) -> Mapping[str, Sample | None]:
        """What a dry run would have changed so far."""
        return self._pretended or {}

    def _change_between_purges(self, ids: Ids, decide: Decide[T], mark: bytes) -> tuple[T] | None:
        written: dict[tuple[str, ...], list[Any]] = {}  # New fragments outlive a lost race.
        while True:
            wanted, stored = self._fetch(ids)
            if written and commits.purge_mark(self._address) != mark:
                return None
            samples = {id_: sample for id_, (_, sample) in stored.items()}
            if self._pretended is not None:
                return (self._pretend(wanted, samples, decide, self._pretended),)
            change, outcome = decide(samples)
            if self._changes_nothing(change, samples):
                return (outcome,)
            if not self.snapshot:
                assert self._fingerprint
                self.snapshot = commits.create(self._address, schema.create(self._fingerprint))
            elif self.snapshot.format < schema.FORMAT:
                self.snapshot = migrated(self.snapshot)
            elif committed := self._commit(self.snapshot, stored, change, written):
                self.snapshot = compact(committed) if self._compacts else committed
                return (outcome,)

    def _changes_nothing(self, change: Change, stored: Mapping[str, Sample]) -> bool:
        if change.contents or (change.settings and change.settings != self.settings):
            return False
        return all(stored.get(id_) == sample for id_, sample in change.samples.items())

    def _fetch(self, ids: Ids) -> tuple[Collection[str], dict[str, tuple[int, Sample]]]:
        if not self.snapshot:
            return () if callable(ids) else ids, {}
        self.snapshot = self.snapshot.latest()
        self.decided_on = self.snapshot.version
        if self._fingerprint not in (None, self.snapshot.fingerprint):
            raise OutdatedError
        wanted = ids(self.snapshot) if callable(ids) else ids
        return wanted, self.rows.fetch(self.snapshot, wanted)

    @staticmethod
    def _pretend(
        ids: Collection[str],
        stored: dict[str, Sample],
        decide: Decide[T],
        pretended: dict[str, Sample | None],
    ) -> T:
        current = {id_: pretended.get(id_, stored.get(id_)) for id_ in ids}
        change, outcome = decide({id_: sample for id_, sample in current.items() if sample})
        pretended.update(change.samples)
        return outcome

    def _commit(
        self,
        base: Snapshot,
        stored: dict[str, tuple[int, Sample]],
        change: Change,
        written: dict[tuple[str, ...], list[Any]],
    ) -> Snapshot | None:
        new = [
            (s, change.contents[i]) for i, s in change.samples.items() if s and i in change.contents
        ]
        # Only a sample that was stored already can be decided differently on a second try.
        key = tuple(repr(sample) if sample.id in stored else sample.id for sample, _ in new)
        index = Index.of(base) if len(new) >= LEAST_ROWS else None
        key += (index.name if index else "", repr(base.field_ids))
        if new and key not in written:
            table = schema.rows_table(new, base.vector)
            written[key] = base.io(
                lambda: write_fragments(table, base.dataset, max_rows_per_file=schema.FRAGMENT_ROWS)
            )
            if index:
                stored_vectors = vectors.from_arrow(table[base.vector.name])
                index.store(written[key], index.quantiser.encode(stored_vectors))

        notes = {
            id_: after
            for id_, after in change.samples.items()
            if after and after.is_note and not (id_ in stored and stored[id_][1].is_note)
        }
        new_fragments = written.get(key, [])
        if notes:
            facts = schema.facts_table(list(notes.values()))
            new_fragments = new_fragments + base.io(lambda: write_fragments(facts, base.dataset))

        edited: dict[int, list[tuple[Sample, Sample]]] = defaultdict(list)
        deleted: dict[int, list[int]] = defaultdict(list)
        edited_ids = []
        for id_, (row, before) in stored.items():
            after = change.samples.get(id_, before)
            fragment, offset = divmod(row, 2**32)
            if after is None or id_ in change.contents or id_ in notes:
                deleted[fragment].append(offset)
            elif after != before:
                edited[fragment].append((before, after))
            else:
                continue
            edited_ids.append(id_)
        rewritten = {
            number: _rewrite(base, number, edited[number], deleted[number])
            for number in {*edited, *deleted}
        }
        command = replace(
            self._command, description=change.description or self._command.description
        )
        updated = [fragment for fragment, _ in rewritten.values() if fragment]
        if change.settings and change.settings != base.settings:
            assert not new_fragments and not any(deleted.values())
            new_schema = settings.write(base.root, change.settings, base.dataset.schema)
            return columns.commit(
                base, command, new_schema, updated_fragments=updated, edited=edited_ids
            )
        return commits.update(
            base,
            command,
            edited=edited_ids,
            new_fragments=new_fragments,
            updated_fragments=updated,
            removed_fragment_ids=[n for n, (fragment, _) in rewritten.items() if not fragment],
            fields_modified=sorted({*itertools.chain(*(ids for _, ids in rewritten.values()))}),
        )


def _rewrite(
    base: Snapshot, number: int, edits: list[tuple[Sample, Sample]], deletions: list[int]
) -> tuple[Any, list[int]]:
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
