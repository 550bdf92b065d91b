"""Merging small fragments, so that many small commits don't slow the bank."""

import math
from collections import defaultdict
from collections.abc import Sequence

import lance
from lance.fragment import write_fragments

from raykb.bank import commits
from raykb.bank.commits import Command
from raykb.bank.schema import FRAGMENT_ROWS
from raykb.bank.snapshot import Snapshot

_FAN_IN = 8
_MERGED_BYTES = 2**30  # Kept originals would otherwise make one merge copy many gigabytes.


def compact(snapshot: Snapshot, command: Command) -> Snapshot:
    """Merges fragments of about one size once there are eight, so a row is copied a few times."""
    while group := _due(snapshot.dataset.get_fragments()):
        if not (merged := _merge(snapshot, command, group)):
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


def _merge(base: Snapshot, command: Command, group: list[lance.LanceFragment]) -> Snapshot | None:
    def write() -> list[lance.FragmentMetadata]:
        rows = base.dataset.scanner(
            fragments=group, batch_size=1024, batch_readahead=1, fragment_readahead=1
        )
        return list(write_fragments(rows.to_reader(), base.dataset))

    removed = [fragment.fragment_id for fragment in group]
    return commits.update(base, command, removed_fragment_ids=removed, new_fragments=base.io(write))
