"""Merging small fragments, so that many small commits don't slow the bank."""

import math
from collections import defaultdict
from collections.abc import Sequence

import lance
import numpy as np
from lance.fragment import write_fragments

from raykb.bank import commits, schema
from raykb.bank.index import LEAST_ROWS, Index
from raykb.bank.schema import FRAGMENT_ROWS
from raykb.bank.snapshot import Snapshot
from raykb.errors import StorageError

_FAN_IN = 8
_MERGED_BYTES = 2**30  # Kept originals would otherwise make one merge copy many gigabytes.


def compact(snapshot: Snapshot) -> Snapshot:
    """Merges fragments of about one size once there are eight, so a row is copied a few times."""
    while group := _due(snapshot.fragments) or _due(snapshot.notes):
        if not (merged := rewrite(snapshot, group)):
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


def rewrite(base: Snapshot, group: Sequence[lance.LanceFragment]) -> Snapshot | None:
    """Copies the live rows of those fragments into new files. None if they changed meanwhile."""
    are_notes = not base.holds_samples(group[0])
    facts = [name for name in base.dataset.schema.names if name in schema.FACTS.names]
    index = Index.of(base)

    def write() -> list[lance.FragmentMetadata]:
        rows = base.dataset.scanner(
            columns=facts if are_notes else None,
            fragments=group,
            batch_size=1024,
            batch_readahead=1,
            fragment_readahead=1,
        )
        copies = list(write_fragments(rows.to_reader(), base.dataset))
        if index and not are_notes and sum(each.physical_rows for each in copies) >= LEAST_ROWS:
            index.store(copies, np.concatenate([index.codes_of(base, each) for each in group]))
        return copies

    mark, numbers = commits.purge_mark(base.address), [each.fragment_id for each in group]
    try:
        copies, latest = base.io(write), base
    except StorageError:
        if commits.purge_mark(base.address) == mark:
            raise
        return None
    # Steady edits of other fragments win every first race, but leave the copies good.
    while commits.purge_mark(base.address) == mark and _still_has(latest, base, group):
        changes = {"removed_fragment_ids": numbers, "new_fragments": copies}
        if rewritten := commits.update(latest, commits.TIDYING, **changes):
            return rewritten
        latest = latest.latest()
    commits.discard(base, copies)
    return None


def _still_has(latest: Snapshot, base: Snapshot, group: Sequence[lance.LanceFragment]) -> bool:
    now = {each.fragment_id: each.metadata.to_json() for each in latest.dataset.get_fragments()}
    alike = (latest.field_ids, Index.of(latest)) == (base.field_ids, Index.of(base))
    return alike and all(now.get(f.fragment_id) == f.metadata.to_json() for f in group)
