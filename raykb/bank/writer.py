"""Changes to samples, each decided on the latest version and committed whole or not at all."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import lance
from lance.fragment import write_fragments

from raykb.bank import columns, commits, fragments, row_edits, schema, settings
from raykb.bank.commits import Command
from raykb.bank.compaction import compact
from raykb.bank.fragments import Caller, ContentColumns, NewFragments, call_here
from raykb.bank.migration import migrated
from raykb.bank.purge_mark import retry_after_purge
from raykb.bank.rows import RowIndex
from raykb.bank.schema import Content, Sample
from raykb.bank.settings import BankSettings
from raykb.bank.snapshot import Snapshot
from raykb.encoders import Fingerprint
from raykb.errors import OutdatedError

T = TypeVar("T")


@dataclass
class Change:
    samples: dict[str, Sample | None] = field(default_factory=dict)  # None deletes.
    contents: dict[str, Content] = field(default_factory=dict)  # For samples stored as new rows.
    # New rows that a worker has written, and those of `samples` that are among them.
    fragments: list[lance.FragmentMetadata] = field(default_factory=list)
    rewritten: set[str] = field(default_factory=set)
    description: str = ""  # For the history, if it says more than the command's.
    # New settings. Samples that change in the same commit must keep their rows.
    settings: BankSettings | None = None


# The ids that a change is about, or how to find them in a version.
Ids = Collection[str] | Callable[[Snapshot], Collection[str]]
# From the stored samples to a change and its outcome. It runs again if another writer came first.
Decide = Callable[[Mapping[str, Sample]], tuple[Change, T]]
_Stored = dict[str, tuple[int, Sample]]  # The row and the facts of each id.


class Writer:
    def __init__(
        self,
        address: str,
        fingerprint: Fingerprint | None,
        command: Command,
        *,
        dry_run: bool = False,
        rows: RowIndex | None = None,
        compacts: bool = True,
        run: Caller = call_here,
    ) -> None:
        """`fingerprint` is that of the vectors it brings, and may be None if it brings none.

        `run` calls the functions that copy fragments when small ones are merged.
        """
        self.snapshot = Snapshot.find(address)
        self.decided_on = 0  # The version before the last change.
        self.rows = rows or RowIndex()
        # In a dry run, what it would have changed so far.
        self.pretended: dict[str, Sample | None] | None = {} if dry_run else None
        self._address, self._fingerprint, self._command = address, fingerprint, command
        self._compacts, self._run = compacts, run

    @property
    def settings(self) -> BankSettings:
        """Within `decide`, those of the version that it decides on."""
        return self.snapshot.settings if self.snapshot else BankSettings()

    def change(self, ids: Ids, decide: Decide[T]) -> T:
        """Commits what `decide` makes of those samples, and returns its outcome."""
        return retry_after_purge(self._address, lambda _: self._change(ids, decide))

    def read(self, ids: Collection[str]) -> Iterator[Sample]:
        """Those of the samples that are stored, or that a dry run would have stored."""
        ordered = sorted(ids)
        for start in range(0, len(ordered), schema.FRAGMENT_ROWS):
            some = ordered[start : start + schema.FRAGMENT_ROWS]
            yield from self.change(some, lambda stored: (Change(), list(stored.values())))

    def prepare(self) -> None:
        """Creates the bank or migrates it, if that is needed before fragments can be written."""
        if not self.snapshot:
            assert self._fingerprint
            self.snapshot = commits.create(self._address, schema.create(self._fingerprint))
        self.snapshot = migrated(self.snapshot)

    def _change(self, ids: Ids, decide: Decide[T]) -> T:
        written: dict[tuple[Sample, ...], NewFragments] = {}  # They outlive a lost race.
        while True:
            base = self._latest()
            wanted = _ids_in(base, ids)
            stored = self.rows.fetch(base, wanted) if base else {}
            samples = {id_: sample for id_, (_, sample) in stored.items()}
            if self.pretended is not None:
                return _pretend(wanted, samples, decide, self.pretended)
            change, outcome = decide(samples)
            if self._changes_nothing(change, samples):
                return outcome
            self.prepare()
            if not base or self.snapshot is not base:
                continue  # Others may have written since.
            committed = self._commit(base, stored, change, written)
            if committed:
                self.snapshot = compact(committed, self._run) if self._compacts else committed
                return outcome

    def _changes_nothing(self, change: Change, stored: Mapping[str, Sample]) -> bool:
        if change.contents or change.fragments or self._has_new_settings(change):
            return False
        return all(stored.get(id_) == sample for id_, sample in change.samples.items())

    def _has_new_settings(self, change: Change) -> bool:
        return change.settings not in (None, self.settings)

    def _latest(self) -> Snapshot | None:
        if self.snapshot:
            self.snapshot = self.snapshot.latest()
            self.decided_on = self.snapshot.version
            if self._fingerprint not in (None, self.snapshot.fingerprint):
                raise OutdatedError
        return self.snapshot

    def _commit(
        self,
        base: Snapshot,
        stored: _Stored,
        change: Change,
        written: dict[tuple[Sample, ...], NewFragments],
    ) -> Snapshot | None:
        notes = {
            id_: after
            for id_, after in change.samples.items()
            if after and after.is_note and not (id_ in stored and stored[id_][1].is_note)
        }
        new_fragments = change.fragments + _write_contents(base, change, written)
        if notes:
            facts = schema.facts_table(list(notes.values()))
            new_fragments += base.io(lambda: write_fragments(facts, base.dataset))

        # A sample that gets a new row loses its old one.
        have_new_rows = {*change.contents, *change.rewritten, *notes}
        edits = []
        for id_, (row, before) in stored.items():
            after = None if id_ in have_new_rows else change.samples.get(id_, before)
            if after != before:
                edits.append((row, before, after))
        edited, edited_ids = row_edits.write(base, edits), [before.id for _, before, _ in edits]

        description = change.description or self._command.description
        command = replace(self._command, description=description)
        if change.settings and self._has_new_settings(change):
            assert not new_fragments and all(after for _, _, after in edits)
            new_schema = settings.write(base.root, change.settings, base.dataset.schema)
            return columns.commit(
                base, command, new_schema, updated_fragments=edited.updated, edited=edited_ids
            )
        return commits.update(
            base,
            command,
            edited=edited_ids,
            new_fragments=new_fragments,
            updated_fragments=edited.updated,
            removed_fragment_ids=edited.emptied,
            fields_modified=sorted(edited.rewritten_fields),
        )


def _ids_in(bank: Snapshot | None, ids: Ids) -> Collection[str]:
    if not callable(ids):
        return ids
    return ids(bank) if bank else ()


def _write_contents(
    base: Snapshot, change: Change, written: dict[tuple[Sample, ...], NewFragments]
) -> list[lance.FragmentMetadata]:
    samples = tuple(each for id_ in change.contents if (each := change.samples[id_]))
    if not samples:
        return []
    if samples not in written or not written[samples].can_commit_on(base):
        contents = ContentColumns.of([change.contents[each.id] for each in samples])
        written[samples] = fragments.write(base, schema.facts_table(samples), contents)
    return written[samples].fragments


def _pretend(
    ids: Collection[str],
    stored: Mapping[str, Sample],
    decide: Decide[T],
    pretended: dict[str, Sample | None],
) -> T:
    current = {id_: pretended.get(id_, stored.get(id_)) for id_ in ids}
    change, outcome = decide({id_: sample for id_, sample in current.items() if sample})
    pretended.update(change.samples)
    return outcome
