"""Every answer that a server gives, as JSON Lines, for looking into a mistake later."""

import asyncio
import contextlib
import datetime
import functools
import json
import os
import uuid
from collections.abc import Sequence

from raykb.errors import RaykbError, StorageError
from raykb.io import storage
from raykb.records import Record
from raykb.vote.answer import Answer, Failure
from raykb.vote.options import VoteOptions

_UPLOAD_SECONDS = 10
_MOST_BUFFERED_CHARACTERS = 200_000_000


class AnswerLog:
    """A local file is appended to before each reply. S3 gets a new file now and then."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._lines: list[str] = []  # Those that wait for the next upload to S3.
        self._buffered_characters = 0
        self._writing = asyncio.Lock()
        if storage.is_s3(address):
            self._uploading = asyncio.create_task(self._upload())

    async def append(
        self,
        queries: Sequence[Record],
        answers: Sequence[Answer | Failure],
        vote_options: VoteOptions,
    ) -> None:
        """Raises if the answers can't be kept, so that none is given without a trace."""
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
        request = {"time": now, "vote": vote_options.vote, "k": vote_options.k}
        lazy_lines = (
            json.dumps(request | {"query_id": query.id or None} | answer.to_dict()) + "\n"
            for query, answer in zip(queries, answers, strict=True)
        )
        lines = await asyncio.to_thread(list, lazy_lines)
        if not storage.is_s3(self._address):
            async with self._writing:
                await asyncio.to_thread(_write, self._address, lines)
        elif self._buffered_characters > _MOST_BUFFERED_CHARACTERS:
            raise StorageError(f"Can't keep answers in {self._address}.")
        else:
            self._lines += lines
            self._buffered_characters += sum(map(len, lines))

    async def flush(self) -> None:
        async with self._writing:
            if lines := self._lines.copy():
                await asyncio.to_thread(_write, self._address, lines)
                del self._lines[: len(lines)]
                self._buffered_characters -= sum(map(len, lines))

    async def _upload(self) -> None:
        while True:
            await asyncio.sleep(_UPLOAD_SECONDS)
            with contextlib.suppress(RaykbError):  # They wait for the next try.
                await self.flush()


def check_writable(address: str) -> None:
    storage.check_lasting(address)
    _write(address, [])


def _write(address: str, lines: list[str]) -> None:
    def append() -> None:
        path = os.path.join(address, "answers.jsonl") if os.path.isdir(address) else address
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "a", opener=functools.partial(os.open, mode=0o600)) as file:
            file.writelines(lines)

    if storage.is_s3(address):
        name = f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H%M%S}-{uuid.uuid4().hex[:8]}"
        with storage.replacing(f"{address}/{name}.jsonl") as file:
            file.write_text("".join(lines))
    else:
        storage.with_retries(address, append)
