"""What becomes of a person's decision when a sample's file has new bytes."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from raykb.bank import schema, versions
from raykb.bank.rows import RowIndex, contents_at
from raykb.bank.schema import Content, Sample
from raykb.bank.snapshot import Snapshot
from raykb.bank.writer import Change, Writer
from raykb.ingest.likeness import same_picture
from raykb.records import Location

# From ids to the content of each one that can be found.
FindContents = Callable[[Collection[str]], Iterable[tuple[str, Content]]]

_READ_TOGETHER = 1024


class Replacement(NamedTuple):
    old: Sample
    new_id: str
    location: Location  # Of the file that held the one, and now holds the other.


@dataclass(frozen=True)
class Inheritance:
    """`unstored` finds the new samples of a dry run, which are not in the bank."""

    writer: Writer
    unstored: FindContents

    def carry_over(
        self, replacements: Sequence[Replacement], stored: Mapping[str, Sample], change: Change
    ) -> list[dict[str, str]]:
        """Adds to the change the decisions that pass to a copy. Returns those that don't."""
        places = defaultdict(set)
        for old, _, location in replacements:
            places[old.id].add(location.place)
        same = self._compare(replacements)
        not_carried = []
        for old, new_id, location in replacements:
            new = change.samples.get(new_id, stored.get(new_id))
            if not new or new.decision:
                continue
            decision = str(old.decision)
            decision = schema.RELABELLED if decision == schema.UPLOADED else decision
            if (old.id, new_id) not in same:
                reason = "the earlier picture is no longer in the bank"
            elif not same[old.id, new_id]:
                reason = "not plainly the same picture"
            elif not {each.place for each in new.locations} <= places[old.id]:
                reason = "another file holds this sample too"
            else:
                new = replace(new, label=old.label, decision=decision)
                change.samples[new_id] = new.removed() if decision == schema.REMOVED else new
                left = change.samples[old.id]
                if left and left.is_away and not left.locations:
                    change.samples[old.id] = None  # The copy has its decision now.
                continue
            earlier = {"decision": decision, "label": old.label}
            not_carried.append({"uri": location.uri, "id": new_id, **earlier, "reason": reason})
        return not_carried

    def _compare(self, replacements: Sequence[Replacement]) -> dict[tuple[str, str], bool]:
        """For each pair of an old and a new id whose contents can be found, if they are alike."""
        bank = self.writer.snapshot
        if not replacements or not bank:
            return {}
        old_ids = {each.old.id for each in replacements}
        earlier = dict(self._held_now(bank, old_ids))
        if notes := old_ids - earlier.keys():
            earlier |= _held_earlier(bank, notes, versions.numbers(bank), RowIndex())
        predecessors = defaultdict(set)
        for old, new_id, _ in replacements:
            if old.id in earlier:
                predecessors[new_id].add(old.id)
        unstored = predecessors.keys() - self.writer.rows.fetch(bank, predecessors).keys()
        contents = itertools.chain(
            self._held_now(bank, predecessors), self.unstored(unstored) if unstored else ()
        )
        return {
            (old_id, new_id): same_picture(earlier[old_id], content)
            for new_id, content in contents
            for old_id in predecessors[new_id]
        }

    def _held_now(self, bank: Snapshot, ids: Collection[str]) -> Iterator[tuple[str, Content]]:
        return _contents(bank, self.writer.rows.fetch(bank, ids).values())


def _contents(bank: Snapshot, found: Iterable[tuple[int, Sample]]) -> Iterator[tuple[str, Content]]:
    rows = sorted(row for row, sample in found if not sample.is_note)
    for start in range(0, len(rows), _READ_TOGETHER):
        yield from contents_at(bank, rows[start : start + _READ_TOGETHER], originals=False).items()


def _held_earlier(
    bank: Snapshot, ids: Collection[str], numbers: Sequence[int], index: RowIndex
) -> dict[str, Content]:
    """The contents of samples that are notes now, from whichever of those versions has them.

    An id is first unknown, then a sample and then a note, so halving the versions finds it.
    """
    if not ids or not numbers:
        return {}
    middle = len(numbers) // 2
    past = bank.at(numbers[middle])
    found = index.fetch(past, ids)
    notes = [id_ for id_, (_, sample) in found.items() if sample.is_note]
    return (
        dict(_contents(past, found.values()))
        | _held_earlier(bank, notes, numbers[:middle], index)
        | _held_earlier(bank, set(ids) - found.keys(), numbers[middle + 1 :], index)
    )
