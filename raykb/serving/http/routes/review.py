"""Routes for the audit's queue."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from raykb import limits
from raykb.edits.editor import EditResult
from raykb.edits.review import ACCEPT, Decision
from raykb.records import checked_label
from raykb.serving.controller.background_audit import BackgroundAudit
from raykb.serving.controller.version_watcher import VersionWatcher
from raykb.serving.http.edit_queue import EditQueue
from raykb.serving.http.routes.samples import checked_id
from raykb.serving.http.strict import StrictModel, StrictRoute


class DecisionBody(StrictModel):
    id: str
    decision: Literal["accept", "keep", "remove"]
    label: str | None = Field(
        None, description="As it was seen. The sample is skipped if it differs."
    )
    suggested: str = Field("", description="The label that `accept` gives it.")

    def checked(self) -> Decision:
        suggested = checked_label(self.suggested) if self.decision == ACCEPT else None
        return Decision(checked_id(self.id), self.decision, self.label, suggested)


class ReviewBody(StrictModel):
    decisions: list[DecisionBody] = Field(max_length=limits.PAGE, fail_fast=True)


def build(watcher: VersionWatcher, edits: EditQueue) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["review"], route_class=StrictRoute)
    audit = BackgroundAudit(watcher, edits.index)

    @routes.post("/audit", status_code=202)
    async def start() -> dict[str, Any]:
        """Audits the bank in the background, unless that is under way."""
        audit.start()
        return audit.progress()

    @routes.delete("/audit")
    async def stop() -> dict[str, Any]:
        """Stops the audit, and keeps what it has found."""
        audit.stop()
        return audit.progress()

    @routes.get("/review")
    async def queue(limit: Annotated[int, Query(ge=1, le=limits.PAGE)] = 100) -> dict[str, Any]:
        """What the audit has flagged so far and nobody has dealt with, the worst first."""
        progress = audit.progress()
        findings = await audit.open_findings()
        return progress | {"flagged": len(findings), "findings": findings[:limit]}

    @routes.post("/review")
    async def decide(body: ReviewBody, response: Response, dry_run: bool = False) -> EditResult:
        """Applies decisions as one version."""
        decisions = [each.checked() for each in body.decisions]
        return await edits.apply(lambda editor: editor.review(decisions, dry_run), response)

    return routes
