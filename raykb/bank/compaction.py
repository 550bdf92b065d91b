"""Merging small fragments, so that many small commits don't slow the bank."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence

import lance
import numpy as np
from lance.fragment import write_fragments

from raykb.bank import commits, schema
from raykb.bank.fragments import Caller, call_here
from raykb.bank.index import LEAST_ROWS, Index
from raykb.bank.purge_mark import PurgeMark, retry_after_purge
from raykb.bank.schema import FRAGMENT_ROWS
from raykb.bank.snapshot import Snapshot

_FAN_IN = 8
_MERGED_BYTES = 2**30  # Kept originals would otherwise make one merge copy many gigabytes.


def compact(snapshot: Snapshot, run: Caller = call_here) -> Snapshot:
    """Merges fragments of about one size once there are eight, so a row is copied a few times."""
    while group := _due(snapshot.fragments) or _due(snapshot.notes):
        if not (merged := rewrite(snapshot, group, run)):
            break  # The writer that came first will do it.
        snapshot = merged
    return snapshot


def _due(fragments: Sequence[lance.LanceFragment]) -> list[lance.LanceFragment]:
    tiers = defaultdict(list)
    for fragment in fragments:
        if _fullness(fragment) < 0.5:
            tiers[int(math.log(1 / _fullness(fragment), _FAN_IN))].append(fragment)
    for tier in tiers.values():
        if len(tier) >= _FAN_IN:
            while sum(map(_fullness, tier)) > 1:
                tier.pop()
            return tier
    return []


def _fullness(fragment: lance.LanceFragment) -> float:
    metadata = fragment.metadata
    size = sum(file.file_size_bytes or 0 for file in metadata.files)
    return float(max(metadata.physical_rows / FRAGMENT_ROWS, size / _MERGED_BYTES))


def rewrite(
    base: Snapshot, group: Sequence[lance.LanceFragment], run: Caller = call_here
) -> Snapshot | None:
    """Copies the live rows of those fragments into new files. None if they changed meanwhile."""
    numbers = [each.fragment_id for each in group]

    def attempt(mark: PurgeMark) -> Snapshot | None:
        latest = base.latest()
        if not _still_has(latest, base, group):
            return None
        copies = run(functools.partial(_merge_fragments, latest, numbers))
        # Steady edits of other fragments win every first race, but leave the copies good.
        while _still_has(latest, base, group):
            changes = {"removed_fragment_ids": numbers, "new_fragments": copies}
            if rewritten := commits.update(latest, commits.TIDYING, **changes):
                return rewritten
            latest = latest.latest()
            if mark.has_changed():
                break
        commits.discard(base, copies)
        return None

    return retry_after_purge(base.address, attempt)


def _merge_fragments(bank: Snapshot, numbers: Sequence[int]) -> list[lance.FragmentMetadata]:
    group = [bank.dataset.get_fragment(number) for number in numbers]
    are_notes, index = not bank.holds_samples(group[0]), Index.of(bank)
    facts = [name for name in bank.dataset.schema.names if name in schema.FACTS.names]

    def write() -> list[lance.FragmentMetadata]:
        rows = bank.dataset.scanner(
            columns=facts if are_notes else None,
            fragments=group,
            batch_size=1024,
            batch_readahead=1,
            fragment_readahead=1,
        )
        copies = list(write_fragments(rows.to_reader(), bank.dataset))
        if index and not are_notes and sum(each.physical_rows for each in copies) >= LEAST_ROWS:
            index.store(copies, np.concatenate([index.codes_of(bank, each) for each in group]))
        return copies

    return bank.io(write)


def _still_has(latest: Snapshot, base: Snapshot, group: Sequence[lance.LanceFragment]) -> bool:
    now = {each.fragment_id: each.metadata.to_json() for each in latest.dataset.get_fragments()}
    alike = (latest.field_ids, Index.of(latest)) == (base.field_ids, Index.of(base))
    return alike and all(now.get(f.fragment_id) == f.metadata.to_json() for f in group)
