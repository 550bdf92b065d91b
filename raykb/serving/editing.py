"""Edits over HTTP, which are answered once the shards show them."""

import asyncio
import contextlib
from collections.abc import Callable

from fastapi import HTTPException, Response

from raykb.bank.compaction import compact
from raykb.bank.writer import OutdatedError
from raykb.edits.editor import Editor, EditResult
from raykb.errors import RaykbError, UnavailableError
from raykb.serving.follower import VersionWatcher


class Editing:
    def __init__(self, follower: VersionWatcher) -> None:
        self._follower = follower
        self._editor = Editor(follower.settings.bank, compacts=False)
        self.index = self._editor.index
        self._turn = asyncio.Lock()  # Edits at once would only race each other.
        self._edited = asyncio.Event()
        self._tidying = asyncio.create_task(self._tidy())

    def check_open(self) -> None:
        if (at := self._follower.settings.at) is not None:
            raise HTTPException(409, f"This server stays at {at}, so it would not show an edit.")

    async def do(self, edit: Callable[[Editor], EditResult], response: Response) -> EditResult:
        self.check_open()
        try:
            async with self._turn:
                edited = await asyncio.to_thread(edit, self._editor)
        except OutdatedError:
            raise UnavailableError(
                "The bank is switching its encoder. Try again shortly."
            ) from None
        if self._follower.view.bank.version < edited.version:
            await self._follower.catch_up()
        if self._follower.view.bank.version < edited.version:
            response.status_code = 202  # It is stored, but the server is behind.
        self._edited.set()
        return edited

    async def _tidy(self) -> None:
        """Does, between edits, the slow work that would otherwise delay one."""
        await asyncio.wait([self._follower.started])
        with contextlib.suppress(RaykbError):
            await self._follower.read(lambda bank: self.index.locate(bank, ()))
        while await self._edited.wait():
            self._edited.clear()
            with contextlib.suppress(RaykbError):  # The next edit will meet the same trouble.
                await asyncio.to_thread(lambda: compact(self._follower.view.bank.latest()))
