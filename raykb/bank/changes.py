"""Which samples a commit changed, read back from what it recorded."""

from typing import NamedTuple

import pyarrow as pa

from raykb.bank import commits
from raykb.bank.snapshot import Snapshot


class ChangedSamples(NamedTuple):
    """Ids. A sample that got a new row in place of its old one, like a removed one, is in both."""

    written: pa.ChunkedArray  # All that got a new row.
    edited: list[str]  # Those whose row was changed or deleted, up to commits.RECORDED_IDS of them.
    edited_count: int


def changed_by(version: Snapshot) -> ChangedSamples | None:
    """What the commit that made this version changed. It needs no earlier version.

    None if that was not recorded: for a restore or a reindex, which may change every sample, and
    for a commit of release 0.1.
    """
    nothing = ChangedSamples(pa.chunked_array([], pa.string()), [], 0)
    if version.version == 1:
        return nothing
    transaction = commits.transaction_of(version)
    properties = transaction.transaction_properties or {}
    if not properties.get(commits.COMMAND_KEY):
        return nothing  # It only tidied up.
    if commits.EDITED_COUNT_KEY not in properties:
        return None
    # A transaction lists its new fragments before they have ids, so their files identify them.
    new_fragments = getattr(transaction.operation, "new_fragments", [])
    new_files = {each.files[0].path for each in new_fragments}
    written = [
        version.read(fragment, ["id"])["id"].combine_chunks()
        for fragment in version.dataset.get_fragments()
        if fragment.metadata.files[0].path in new_files
    ]
    return ChangedSamples(
        pa.chunked_array(written, pa.string()),
        properties[commits.EDITED_KEY].split(),
        int(properties[commits.EDITED_COUNT_KEY]),
    )
