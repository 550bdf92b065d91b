"""What a person does to samples. Each edit is one version, and `add` respects it afterwards."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow.compute as pc

from raykb.bank import schema, similar_labels, versions
from raykb.bank.commits import Command
from raykb.bank.rows import RowIndex, contents_at
from raykb.bank.schema import Content, Sample
from raykb.bank.settings import BankSettings
from raykb.bank.similar_labels import SimilarLabel
from raykb.bank.snapshot import Snapshot
from raykb.bank.writer import Change, Decide, Ids, Writer
from raykb.edits import naming
from raykb.edits.review import Decision, Skipped, apply
from raykb.edits.selection import Selection, listed
from raykb.encoders import Fingerprint
from raykb.errors import NotFoundError, OutdatedError, RaykbError
from raykb.records import UPLOAD, UPLOAD_SOURCE, Location, Record, checked_label, meta_text
from raykb.results import Result

Stored = Mapping[str, Sample]
_DecideOn = Callable[[Collection[str], Stored], Change]  # Also takes the selected ids.


@dataclass(frozen=True)
class EditResult(Result):
    version: int
    changed: int
    previous: int  # The version to restore in order to undo it.
    skipped: list[Skipped] = field(default_factory=list)
    similar_labels: list[SimilarLabel] = field(default_factory=list)


class Editor:
    def __init__(self, address: str, tidies: bool = True) -> None:
        """Unless it `tidies`, the caller compacts the bank and names new classes afterwards."""
        self.index = RowIndex()
        self._address, self._tidies = address, tidies

    def relabel(self, selection: Selection, to: str, dry_run: bool = False) -> EditResult:
        to = checked_label(to)
        if self._is_only_described(selection):
            return self._move_description(str(selection.label), to, dry_run)
        if selection.is_class:
            return self._rename(selection, to, dry_run)

        def decide(ids: Collection[str], stored: Stored) -> Change:
            samples = [each for each in _present(ids, stored) if each.label != to]
            after = (replace(each, label=to, decision=schema.RELABELLED) for each in samples)
            return _change(after, f"relabel {_described(samples)} to {to}")

        return self._edit_selected(selection, decide, dry_run)

    def _rename(self, selection: Selection, to: str, dry_run: bool) -> EditResult:
        """A rename is no decision on a sample, so its source may still move it to another class."""
        old = str(selection.label)
        settings = BankSettings()  # Of the version that the samples were selected in.

        def renamed(sample: Sample) -> Sample:
            locations = (e._replace(label=to) if e.label == old else e for e in sample.locations)
            return replace(sample, label=to, locations=tuple(locations))

        def select_with_away(bank: Snapshot) -> Collection[str]:
            nonlocal settings
            settings = bank.settings
            away = bank.ids_of_notes(pc.field("is_away") & (pc.field("label") == old))
            return {*selection(bank), *away}

        def decide(ids: Collection[str], stored: Stored) -> Change:
            if old == to:
                return Change()
            change = _change((renamed(stored[id_]) for id_ in ids), f"rename {old} to {to}")
            change.settings = settings.with_rename(old, to)
            return change

        return self._edit_selected(select_with_away, decide, dry_run)

    def remove(self, selection: Selection, dry_run: bool = False) -> EditResult:
        if self._is_only_described(selection):
            return self._move_description(str(selection.label), None, dry_run)

        def decide(ids: Collection[str], stored: Stored) -> Change:
            gone = {id_ for id_, each in stored.items() if each.decision == schema.REMOVED}
            samples = _present(set(ids) - gone, stored)
            return _change((each.removed() for each in samples), f"remove {_described(samples)}")

        return self._edit_selected(selection, decide, dry_run)

    def upload(self, records: Sequence[Record], label: str, fingerprint: Fingerprint) -> EditResult:
        """Stores encoded images with their bytes, even ones that were removed before."""
        label = checked_label(label)

        def decide(stored: Stored) -> tuple[Change, list[Skipped]]:
            change = Change()
            for record in records:
                assert record.vector is not None
                known = stored.get(record.id)
                locations = _with_upload(known.locations if known else (), record.location, label)
                change.samples[record.id] = Sample(
                    record.id, label, locations, schema.UPLOADED, True
                )
                if not (known and known.has_original):
                    content = Content(record.vector, record.thumbnail, record.data)
                    change.contents[record.id] = content
            change.description = f"upload {_count_text(len(change.samples))} to {label}"
            return change, []

        return self._edit([record.id for record in records], decide, fingerprint=fingerprint)

    def describe(
        self, label: str, words: str, encode: naming.EncodeTexts | None = None
    ) -> EditResult:
        label, words = checked_label(label), naming.checked_description(words)

        return self._change_settings(
            lambda bank: naming.described(bank, label, words, encode), f"describe {label}"
        )

    def _is_only_described(self, selection: Selection) -> bool:
        """Whether it names a class that `describe` made, and that has no sample."""
        if not selection.is_class:
            return False
        bank, label = Snapshot.open(self._address), str(selection.label)
        description = bank.settings.descriptions.get(label)
        if not (description and description.awaits_images):
            return False
        return bool(similar_labels.not_among([label], similar_labels.labels_of(bank)))

    def _move_description(self, label: str, to: str | None, dry_run: bool) -> EditResult:
        command = f"rename {label} to {to}" if to else f"remove {label}"
        return self._change_settings(lambda bank: naming.moved(bank, label, to), command, dry_run)

    def _change_settings(
        self, new_settings: Callable[[Snapshot], BankSettings], command: str, dry_run: bool = False
    ) -> EditResult:
        def decide(_: Stored) -> tuple[Change, bool]:
            assert writer.snapshot
            settings = new_settings(writer.snapshot)
            return Change(settings=settings), settings != writer.settings

        fingerprint = Snapshot.open(self._address).fingerprint
        writer = Writer(self._address, fingerprint, Command(command), dry_run=dry_run)
        changed = writer.change((), decide)
        assert writer.snapshot
        return EditResult(writer.snapshot.version, int(changed), writer.decided_on)

    def review(self, decisions: Sequence[Decision], dry_run: bool = False) -> EditResult:
        ids = {decision.id for decision in decisions}
        return self._edit(ids, lambda stored: apply(decisions, stored), dry_run)

    def restore(self, selection: Selection, past: Snapshot, dry_run: bool = False) -> EditResult:
        """Puts some samples back as they were in that version, and leaves all others alone."""
        ids = selection(past)
        rows = self.index.fetch(past, ids)

        def decide(stored: Stored) -> tuple[Change, list[Skipped]]:
            _check_known(ids, {*rows, *stored})
            change = Change({id_: rows[id_][1] if id_ in rows else None for id_ in ids})
            lacking = [
                row
                for id_, (row, was) in rows.items()
                if not was.is_note and not _has_content_of(was, stored.get(id_))
            ]
            change.contents = contents_at(past, lacking)
            change.description = f"restore {_count_text(len(ids))} from version {past.version}"
            return change, []

        try:
            return self._edit(ids, decide, dry_run, past.fingerprint)
        except OutdatedError:
            raise RaykbError(
                f"Version {past.version} has another encoder, so it can only be restored whole."
            ) from None

    def restore_all(self, past: Snapshot, dry_run: bool = False) -> EditResult:
        latest = past.latest()
        changed = versions.count_differing(past, latest)
        if dry_run or past.version == latest.version:
            return EditResult(latest.version, changed, latest.version)
        version = versions.restore(past).version
        return EditResult(version, changed, version - 1)

    def _edit_selected(
        self, selection: Callable[[Snapshot], Collection[str]], decide: _DecideOn, dry_run: bool
    ) -> EditResult:
        ids: Collection[str] = ()

        def select(bank: Snapshot) -> Collection[str]:
            nonlocal ids
            ids = selection(bank)
            return ids

        return self._edit(select, lambda stored: (decide(ids, stored), []), dry_run)

    def _edit(
        self,
        ids: Ids,
        decide: Decide[list[Skipped]],
        dry_run: bool = False,
        fingerprint: Fingerprint | None = None,
    ) -> EditResult:
        given: set[str] = set()  # The labels that the edit gives.

        def counting(stored: Stored) -> tuple[Change, EditResult]:
            nonlocal given
            change, skipped = decide(stored)
            given = {each.label for each in change.samples.values() if each and not each.is_note}
            changed = sum(
                _counts_as_change(stored.get(id_), after) for id_, after in change.samples.items()
            )
            assert writer.snapshot
            version, similar = writer.decided_on, _similar_labels(writer.snapshot, change, given)
            return change, EditResult(version, changed, version, skipped, similar)

        command = Command("edit")
        writer = Writer(
            self._address,
            fingerprint,
            command,
            dry_run=dry_run,
            rows=self.index,
            compacts=self._tidies,
        )
        if not writer.snapshot:
            Snapshot.open(self._address)  # Says that there is no bank.
        edited = writer.change(ids, counting)
        assert writer.snapshot
        latest = writer.snapshot
        if self._tidies and edited.changed and not dry_run:
            latest = naming.name_classes(latest, given)
        return replace(edited, version=latest.version)


def _counts_as_change(before: Sample | None, after: Sample | None) -> bool:
    """False if nothing differs, or only the note of a sample that is away."""
    rows = (row for row in (before, after) if row)
    return before != after and any(not row.is_away for row in rows)


def _similar_labels(bank: Snapshot, change: Change, given: set[str]) -> list[SimilarLabel]:
    new = similar_labels.not_among(given, similar_labels.labels_of(bank))
    known = similar_labels.labels_of(bank)
    return similar_labels.find(bank.address, new, known, bank, change.samples)


def _with_upload(known: tuple[Location, ...], sent: Location, label: str) -> tuple[Location, ...]:
    """A sample has one upload among its locations, with the latest meta that was sent."""
    earlier = next((location for location in known if location.is_upload), None)
    name = sent.uri.replace("\\", "/").rpartition("/")[2][:200]
    uri = earlier.uri if earlier else UPLOAD_SOURCE + name
    upload = Location(UPLOAD_SOURCE, uri, label=label, meta=sent.meta, kind=UPLOAD)
    if sent.meta == meta_text({}):
        return known if earlier else (*known, upload)
    # It goes first, because answers show the meta of the first location.
    return (upload, *(location for location in known if not location.is_upload))


def _change(samples: Iterable[Sample], description: str) -> Change:
    return Change({sample.id: sample for sample in samples}, description=description)


def _check_known(ids: Collection[str], known: Collection[str]) -> None:
    if unknown := [id_ for id_ in ids if id_ not in known]:
        raise NotFoundError(f"No sample has the id {listed(unknown)}, so nothing was changed.")


def _present(ids: Collection[str], stored: Stored) -> list[Sample]:
    """The samples with those ids. Raises if one is unknown, away or removed."""
    known = {id_ for id_, sample in stored.items() if not sample.is_away}
    _check_known(ids, known)
    if removed := [id_ for id_ in ids if stored[id_].is_note]:
        raise NotFoundError(
            f"{listed(removed)} was removed, so nothing was changed. See: raykb restore --help"
        )
    return [stored[id_] for id_ in ids]


def _has_content_of(was: Sample, now: Sample | None) -> bool:
    return bool(now and not now.is_note and now.has_original == was.has_original)


def _count_text(count: int) -> str:
    return "1 sample" if count == 1 else f"{count:,} samples"


def _described(samples: Sequence[Sample]) -> str:
    """Words for the history. They name no uri, as a purge with --keep would leave it there."""
    labels = {sample.label for sample in samples}
    return _count_text(len(samples)) + (f" of {labels.pop()}" if len(labels) == 1 else "")
