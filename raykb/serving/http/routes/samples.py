"""Routes that list, show and change samples."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from raykb import ids, limits, vectors
from raykb.bank import schema
from raykb.bank.snapshot import Snapshot
from raykb.edits.editor import EditResult
from raykb.edits.selection import Selection
from raykb.errors import NotFoundError, RaykbError
from raykb.pipelines import compatibility
from raykb.pipelines.classifier import Classifier
from raykb.records import Location, Record, checked_label, clean_label, parse_meta
from raykb.serving.controller.version_watcher import VersionWatcher
from raykb.serving.http import bodies
from raykb.serving.http.edit_queue import EditQueue
from raykb.serving.http.strict import StrictModel, StrictRoute
from raykb.serving.load import Load, time_limit
from raykb.shards.client import Scope
from raykb.shards.sharded_bank import ShardedBank


class RelabelBody(StrictModel):
    label: str


def checked_id(text: str) -> str:
    """A client names samples by id only, so that no path of its choice is ever looked at."""
    if not ids.is_one(text):
        raise NotFoundError(f"No sample has the id {text[:100]!r}.")
    return text


def build(watcher: VersionWatcher, edits: EditQueue, load: Load) -> APIRouter:
    routes = APIRouter(prefix="/v1/samples", tags=["samples"], route_class=StrictRoute)

    async def stored(id_: str, columns: Sequence[str] = ()) -> tuple[schema.Sample, Any]:
        """The sample, and its value in the first of those columns."""

        def read(bank: Snapshot) -> tuple[schema.Sample, Any]:
            row, sample = edits.index.fetch(bank, [checked_id(id_)]).get(id_, (0, None))
            if not sample or sample.is_note:
                raise NotFoundError(f"No sample has the id {id_}.")
            return sample, bank.take([row], columns)[0] if columns else None

        return await watcher.read(read)

    @routes.get("")
    async def page(
        label: str | None = None,
        after: Annotated[str, Query(description="The `next` of the page before.")] = "",
        limit: Annotated[int, Query(ge=1, le=limits.PAGE)] = 60,
    ) -> dict[str, Any]:
        """The samples of the bank or of one class, in the order of their ids."""
        label = None if label is None else clean_label(label)
        with watcher.lease() as view:
            sharded = ShardedBank(view.fleet, Scope(view.bank.version))
            found = await asyncio.to_thread(sharded.probes, limit + 1, after, label)
        return {
            "version": view.bank.version,
            "total": view.labels.total() if label is None else view.labels[label],
            "samples": [
                {"id": each.id, "uri": each.uri, "meta": parse_meta(each.meta), "label": each.label}
                for each in found[:limit]
            ],
            "next": found[limit - 1].id if len(found) > limit else None,
        }

    @routes.post("", openapi_extra=bodies.UPLOAD_SCHEMA)
    async def upload(request: Request, response: Response) -> dict[str, Any]:
        """Stores images under a label, with their bytes. One unreadable image stops them all."""
        edits.check_editable()
        records, label = await bodies.labelled_images(request)
        label = checked_label(label)
        with load.images.hold(len(records)), watcher.lease() as view:
            fingerprint = view.bank.fingerprint
            compatibility.check_takes_images(fingerprint)
            async with time_limit():
                encoded = await view.fleet.encode(records, thumbnails=True)
        for record, sent in zip(encoded, records, strict=True):
            if record.error:
                raise RaykbError(f"{record.location.uri}: {record.error}")
            record.data = sent.data
        edited = await edits.apply(
            lambda editor: editor.upload(encoded, label, fingerprint), response
        )
        return edited.to_dict() | {"id": encoded[0].id, "ids": [record.id for record in encoded]}

    @routes.patch("")
    async def rename(
        label: str, to: RelabelBody, response: Response, dry_run: bool = False
    ) -> EditResult:
        """Renames a class, or merges it into another."""
        selection = Selection.of((), label, None)
        return await edits.apply(
            lambda editor: editor.relabel(selection, to.label, dry_run), response
        )

    @routes.get("/{id}")
    async def show(id: str) -> dict[str, Any]:
        """A sample's label, what a person decided about it, and where it was seen."""
        sample, _ = await stored(id)
        locations = [
            {"uri": each.uri, "meta": parse_meta(each.meta), "label": each.label}
            for each in sample.locations
        ]
        facts = {"id": id, "label": sample.label, "decision": sample.decision}
        return locations[0] | facts | {"locations": locations}

    @routes.get("/{id}/thumbnail", response_class=Response)
    async def thumbnail(id: str) -> Response:
        """A small JPEG. A sample that was added as a vector has none."""
        _, column = await stored(id, ["thumbnail"])
        picture = column[0].as_py()
        if not picture:
            raise NotFoundError("This sample was added as a vector, and has no picture.")
        return Response(picture, media_type="image/jpeg", headers={"Cache-Control": "no-store"})

    @routes.get("/{id}/vote")
    async def vote(id: str) -> dict[str, Any]:
        """What the other samples make of this one, as in the audit."""
        with watcher.lease() as view:
            sample, column = await stored(id, [view.bank.vector.name])
            query = Record(
                Location("", sample.locations[0].uri), id, vector=vectors.from_arrow(column)[0]
            )
            voter = await asyncio.to_thread(view.voter.for_audit)
            classifier = Classifier(voter, are_samples=True)
            [outcome] = await asyncio.to_thread(classifier, [query])
        return outcome.answer.to_dict()

    @routes.patch("/{id}")
    async def relabel(
        id: str, to: RelabelBody, response: Response, dry_run: bool = False
    ) -> EditResult:
        """Gives a sample another label."""
        selection = Selection((checked_id(id),))
        return await edits.apply(
            lambda editor: editor.relabel(selection, to.label, dry_run), response
        )

    @routes.delete("/{id}")
    async def remove(id: str, response: Response, dry_run: bool = False) -> EditResult:
        """Takes a sample out of all answers. It stays on disk until a purge."""
        selection = Selection((checked_id(id),))
        return await edits.apply(lambda editor: editor.remove(selection, dry_run), response)

    return routes
