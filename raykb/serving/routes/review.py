"""Routes for the audit's queue."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from raykb import limits
from raykb.edits.editor import EditResult
from raykb.edits.review import ACCEPT, Decision
from raykb.records import checked_label
from raykb.serving.auditing import Auditing
from raykb.serving.editing import Editing
from raykb.serving.follower import VersionWatcher
from raykb.serving.routes.samples import checked_id
from raykb.serving.strict import StrictModel, StrictRoute


class Choice(StrictModel):
    id: str
    decision: Literal["accept", "keep", "remove"]
    label: str | None = Field(
        None, description="As it was seen. The sample is skipped if it differs."
    )
    suggested: str = Field("", description="The label that `accept` gives it.")

    def checked(self) -> Decision:
        suggested = checked_label(self.suggested) if self.decision == ACCEPT else None
        return Decision(checked_id(self.id), self.decision, self.label, suggested)


class Choices(StrictModel):
    decisions: list[Choice] = Field(max_length=limits.PAGE, fail_fast=True)


def build(follower: VersionWatcher, editing: Editing) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["review"], route_class=StrictRoute)
    auditing = Auditing(follower, editing.index)

    @routes.post("/audit", status_code=202)
    async def start() -> dict[str, Any]:
        """Audits the bank in the background, unless that is under way."""
        auditing.start()
        return auditing.progress()

    @routes.delete("/audit")
    async def stop() -> dict[str, Any]:
        """Stops the audit, and keeps what it has found."""
        auditing.stop()
        return auditing.progress()

    @routes.get("/review")
    async def queue(limit: Annotated[int, Query(ge=1, le=limits.PAGE)] = 100) -> dict[str, Any]:
        """What the audit has flagged so far and nobody has dealt with, the worst first."""
        progress = auditing.progress()
        findings = await auditing.waiting()
        return progress | {"flagged": len(findings), "findings": findings[:limit]}

    @routes.post("/review")
    async def decide(body: Choices, response: Response, dry_run: bool = False) -> EditResult:
        """Applies decisions as one version."""
        decisions = [choice.checked() for choice in body.decisions]
        return await editing.do(lambda editor: editor.review(decisions, dry_run), response)

    return routes
