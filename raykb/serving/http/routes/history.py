"""Routes about the bank's past."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import Field

from raykb import limits
from raykb.bank import versions
from raykb.bank.purge import PurgeResult, purge
from raykb.bank.snapshot import Snapshot
from raykb.edits.editor import Editor, EditResult
from raykb.edits.selection import Selection
from raykb.serving.controller.version_watcher import VersionWatcher
from raykb.serving.http.edit_queue import EditQueue
from raykb.serving.http.routes.samples import checked_id
from raykb.serving.http.strict import StrictModel, StrictRoute


class RestoreBody(StrictModel):
    ids: list[str] | None = Field(
        None, min_length=1, max_length=limits.PAGE, description="Only these samples."
    )


class TagBody(StrictModel):
    version: int


class PurgeBody(StrictModel):
    yes: bool = False
    keep: str | None = Field(
        None, description="Spares tagged versions and, as in 30d, recent ones."
    )


def build(watcher: VersionWatcher, edits: EditQueue) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["history"], route_class=StrictRoute)
    purging, tagging = asyncio.Lock(), asyncio.Lock()  # Several at once would only race.

    def find(version: versions.Version | None = None) -> Snapshot:
        return versions.find(watcher.view.bank.latest(), version)

    @routes.get("/history")
    async def history(
        limit: Annotated[int, Query(ge=1, le=10 * limits.PAGE)] = 50,
    ) -> dict[str, Any]:
        """One entry for each command that changed the bank, the latest first."""
        return {"history": await asyncio.to_thread(lambda: versions.history(find(), limit))}

    @routes.post("/history/{version}/restore")
    async def restore(
        version: str, response: Response, body: RestoreBody | None = None, dry_run: bool = False
    ) -> EditResult:
        """Makes an old version current, or puts some samples back as they were in it."""

        def edit(editor: Editor) -> EditResult:
            if body and body.ids:
                selection = Selection.of(map(checked_id, body.ids), None, None)
                return editor.restore(selection, find(version), dry_run)
            return editor.restore_all(find(version), dry_run)

        return await edits.apply(edit, response)

    @routes.put("/tags/{name}")
    async def tag(name: str, body: TagBody) -> dict[str, Any]:
        """Names a version. A name that is in use moves."""
        async with tagging:
            await asyncio.to_thread(lambda: versions.tag(find(body.version), name))
        await watcher.catch_up()
        return {"tag": name, "version": body.version}

    @routes.post("/purge")
    async def erase(body: PurgeBody, dry_run: bool = False) -> PurgeResult:
        """Erases removed samples and old versions for good."""
        edits.check_editable()
        async with purging:
            purged = await asyncio.to_thread(lambda: purge(find(), body.yes, body.keep, dry_run))
        await watcher.catch_up()
        return purged

    return routes
