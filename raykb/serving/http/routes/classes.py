"""Routes about classes as a whole."""

from fastapi import APIRouter, Response
from pydantic import Field

from raykb.edits.editor import EditResult
from raykb.serving.controller.version_watcher import VersionWatcher
from raykb.serving.http.edit_queue import EditQueue
from raykb.serving.http.strict import StrictModel, StrictRoute


class DescriptionBody(StrictModel):
    text: str = Field(description="What the class's images show. An empty one is dropped.")


def build(watcher: VersionWatcher, edits: EditQueue) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["classes"], route_class=StrictRoute)

    @routes.put("/description")
    async def describe(label: str, body: DescriptionBody, response: Response) -> EditResult:
        """Gives a class better words than its label, or makes a class that has no image yet."""
        with watcher.lease() as view:
            encode = view.fleet.encode_texts
            return await edits.apply(
                lambda editor: editor.describe(label, body.text, encode), response
            )

    return routes
