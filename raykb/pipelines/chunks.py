"""Cutting a stream of records into the chunks that are committed."""

import time
from collections.abc import Callable, Iterable

from raykb.bank.schema import FRAGMENT_ROWS
from raykb.errors import RaykbError
from raykb.records import Record

COMMIT_SECONDS = 60.0
_CHUNK_BYTES = 2**27


def in_chunks(
    records: Iterable[Record], seconds: float, commit: Callable[[list[Record]], None]
) -> None:
    """Commits whenever a chunk is full or old, and what is in hand when the stream fails."""
    remaining = iter(records)
    while True:
        chunk: list[Record] = []
        size, deadline = 0, time.monotonic() + seconds
        try:
            for record in remaining:
                chunk.append(record)
                size += len(record.data or b"") + len(record.thumbnail or b"")
                full = len(chunk) == FRAGMENT_ROWS or size >= _CHUNK_BYTES
                if full or time.monotonic() > deadline:
                    break
        except (RaykbError, KeyboardInterrupt):
            if chunk:
                commit(chunk)
            raise
        if not chunk:
            return
        commit(chunk)
