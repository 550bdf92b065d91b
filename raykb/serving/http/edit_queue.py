"""Edits over HTTP, which are answered once the shards show them."""

import asyncio
import contextlib
from collections.abc import Callable

from fastapi import HTTPException, Response

from raykb.bank.compaction import compact
from raykb.edits import naming
from raykb.edits.editor import Editor, EditResult
from raykb.errors import OutdatedError, RaykbError, UnavailableError
from raykb.serving.controller.version_watcher import VersionWatcher


class EditQueue:
    """Applies edits one at a time, as several at once would only race each other."""

    def __init__(self, watcher: VersionWatcher) -> None:
        self._watcher = watcher
        self._editor = Editor(watcher.settings.bank, tidies=False)
        self.index = self._editor.index
        self._lock = asyncio.Lock()
        self._edited = asyncio.Event()
        self._maintaining = asyncio.create_task(self._maintain_forever())

    def check_editable(self) -> None:
        if (at := self._watcher.settings.at) is not None:
            raise HTTPException(409, f"This server stays at {at}, so it would not show an edit.")

    async def apply(self, edit: Callable[[Editor], EditResult], response: Response) -> EditResult:
        self.check_editable()
        try:
            async with self._lock:
                edited = await asyncio.to_thread(edit, self._editor)
        except OutdatedError:
            raise UnavailableError(
                "The bank is switching its encoder. Try again shortly."
            ) from None
        if self._watcher.view.bank.version < edited.version:
            await self._watcher.catch_up()
        if self._watcher.view.bank.version < edited.version:
            response.status_code = 202  # The edit is stored, but the server is behind.
        self._edited.set()
        return edited

    async def _maintain_forever(self) -> None:
        """Builds the index of rows at the start, and tidies up after edits, so no edit waits."""
        await asyncio.wait([self._watcher.started])
        with contextlib.suppress(RaykbError):
            await self._watcher.read(self.index.load)
        while await self._edited.wait():
            self._edited.clear()
            with contextlib.suppress(RaykbError):  # The next edit will meet the same trouble.
                await asyncio.to_thread(lambda: compact(self._watcher.view.bank.latest()))
                with self._watcher.lease() as view:
                    encode = view.fleet.encode_texts
                    await asyncio.to_thread(naming.name_classes, view.bank, view.labels, encode)
