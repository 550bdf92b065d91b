"""Gathering batches into chunks, each of which one worker writes as one file."""

import collections
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from raykb.bank.schema import FRAGMENT_ROWS
from raykb.execution.executor import Ref, UntilFailure

COMMIT_SECONDS = 60.0
_CHUNK_BYTES = 2**27

Part = TypeVar("Part")
Written = TypeVar("Written")


class Size(NamedTuple):
    rows: int
    picture_bytes: int = 0


def write_in_chunks(
    parts: Iterable[tuple[Part, Size] | None],
    start_writing: Callable[[list[Part]], Ref[Written]],
    *,
    seconds: float,
    at_once: int,
) -> Iterator[tuple[list[Part], Written]]:
    """Starts to write a chunk when it is full or `seconds` old, and yields the written in order.

    None in place of a part is a chance to look at the clock and the chunks under way.
    If `parts` fails or is interrupted, what is in hand is written and yielded first.
    """
    writing = collections.deque[tuple[list[Part], Ref[Written]]]()
    chunk: list[Part] = []
    rows = size = 0
    deadline = time.monotonic() + seconds

    def close_chunk() -> None:
        nonlocal chunk, rows, size, deadline
        if chunk:
            writing.append((chunk, start_writing(chunk)))
        chunk, rows, size, deadline = [], 0, 0, time.monotonic() + seconds

    stream = UntilFailure(parts)
    for item in stream:
        if item:
            part, more = item
            if rows + more.rows > FRAGMENT_ROWS:
                close_chunk()
            chunk.append(part)
            rows, size = rows + more.rows, size + more.picture_bytes
        if rows >= FRAGMENT_ROWS or size >= _CHUNK_BYTES or time.monotonic() > deadline:
            close_chunk()
        while writing and (len(writing) > at_once or writing[0][1].is_ready()):
            done, written = writing.popleft()
            yield done, written.get()
    close_chunk()
    for done, written in writing:
        yield done, written.get()
    stream.raise_failure()
