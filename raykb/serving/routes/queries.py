"""Routes that ask the bank for answers."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import JSONResponse

from raykb import limits
from raykb.errors import RaykbError
from raykb.serving import answering, bodies
from raykb.serving.answer_log import AnswerLog
from raykb.serving.answering import Answering, Reply
from raykb.serving.follower import Follower
from raykb.serving.gate import MAY_EDIT
from raykb.serving.metrics import Metrics
from raykb.vote.answer import Answer, Failure
from raykb.vote.ballot import Ballot

_Exact = Annotated[bool, Query(description="Ignore the bank's index.")]


@dataclass(frozen=True)
class Predictions:
    predictions: list[Answer | Failure]


def build(follower: Follower, metrics: Metrics, log: AnswerLog | None) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["queries"])
    asker = Answering(follower, metrics)

    async def respond(reply: Reply, body: Callable[[], Any]) -> JSONResponse:
        def render() -> JSONResponse:
            with metrics.timing("render"):
                return JSONResponse(body())

        return render() if len(reply.records) < 16 else await asyncio.to_thread(render)

    @routes.post("/classify", response_model=Predictions, openapi_extra=bodies.QUERIES)
    async def classify(
        request: Request,
        k: Annotated[int | None, Query(description="How many neighbors vote.")] = None,
        vote: Annotated[str | None, Query(description="ridge, majority or zero-shot")] = None,
        evidence: Annotated[int | None, Query(description="How many neighbors to list.")] = None,
        exact: _Exact = False,
    ) -> JSONResponse:
        """Labels up to 256 images, or vectors, each with the samples behind its answer."""
        ballot = Ballot.of(vote, k, evidence)
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            records = await bodies.image_records(request)
        else:
            body = await bodies.search(request)
            ballot = Ballot.of(
                vote, body.k if k is None and "k" in body.model_fields_set else k, evidence
            )
            exact |= body.exact
            dimension = follower.view.bank.fingerprint.dimension
            records = bodies.vector_records(body.vectors, ballot.k, dimension)
        reply = await asker.ask(answering.Request(records, ballot.k, ballot, exact))
        if all(record.error for record in reply.records):
            raise RaykbError(f"{reply.records[0].location.uri}: {reply.records[0].error}")
        if log:
            await log.keep(reply.records, reply.answers, ballot)
        return await respond(reply, lambda: {"predictions": [a.to_dict() for a in reply.answers]})

    @routes.post("/search", response_model=bodies.Matches, openapi_extra=bodies.SEARCH)
    async def search(request: Request, exact: _Exact = False) -> JSONResponse:
        """The k nearest samples to each vector."""
        body = await bodies.search(request)
        limits.check_k(body.k)
        dimension = follower.view.bank.fingerprint.dimension
        records = bodies.vector_records(body.vectors, body.k, dimension)
        reply = await asker.ask(answering.Request(records, body.k, exact=exact or body.exact))
        return await respond(reply, lambda: _matches(reply))

    @routes.get("/bank")
    async def bank(request: Request) -> dict[str, Any]:
        """The version that is served, its labels and encoder, and what each shard holds."""
        return follower.info() | {
            "calibrated_at": asker.voters.version_of(follower.view, Ballot.of()),
            "editable": request.scope[MAY_EDIT] and follower.settings.at is None,
        }

    return routes


def _matches(reply: Reply) -> dict[str, Any]:
    found = reply.found
    assert found
    columns = (found.ids, found.uris, found.metas, found.labels, found.distances)
    neighbors = [
        [
            {"id": id_, "uri": uri, "meta": json.loads(meta), "label": label, "distance": distance}
            for id_, uri, meta, label, distance in zip(*row, strict=True)
        ]
        for row in zip(*(column.tolist() for column in columns), strict=True)
    ]
    return {"version": reply.version, "neighbors": neighbors}
