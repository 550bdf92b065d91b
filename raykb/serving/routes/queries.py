"""Routes that ask the bank for answers."""

import asyncio
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from raykb import limits
from raykb.errors import RaykbError
from raykb.serving import answering, bodies
from raykb.serving.answer_log import AnswerLog
from raykb.serving.answering import QueryBatcher, Reply
from raykb.serving.follower import VersionWatcher
from raykb.serving.gate import MAY_EDIT, is_form
from raykb.serving.load import Load
from raykb.serving.metrics import Metrics
from raykb.serving.strict import StrictRoute
from raykb.vote.answer import Answer, Failure
from raykb.vote.options import VoteOptions

_Exact = Annotated[bool | None, Query(description="Ignore the bank's index.")]
_USUAL_SEARCH_K = 10
_FEW_NEIGHBORS = 3000  # So few are written out faster than a thread would start on them.
_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


@dataclass(frozen=True)
class Predictions:
    predictions: list[Answer | Failure]


def build(
    follower: VersionWatcher, load: Load, metrics: Metrics, log: AnswerLog | None
) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["queries"], route_class=StrictRoute)
    asker = QueryBatcher(follower, load, metrics)

    async def respond(asked: answering.Request, opening: str, items: Iterable[Any]) -> Response:
        """A JSON object that ends in a list. Item by item, it needs far less memory than whole."""

        def render() -> Response:
            with metrics.timing("render"):
                text = f"{opening}[{','.join(map(_JSON.encode, items))}]}}"
                return Response(text, media_type="application/json")

        return render() if asked.neighbors <= _FEW_NEIGHBORS else await asyncio.to_thread(render)

    @routes.post("/classify", response_model=Predictions, openapi_extra=bodies.QUERIES)
    async def classify(
        request: Request,
        k: Annotated[int | None, Query(description="How many neighbors vote.")] = None,
        vote: Annotated[str | None, Query(description="ridge, majority or zero-shot")] = None,
        evidence: Annotated[int | None, Query(description="How many neighbors to list.")] = None,
        exact: _Exact = None,
    ) -> Response:
        """Labels up to 256 images, or vectors, each with the samples behind its answer."""
        if is_form(request.headers):
            records = await bodies.image_records(request)
        else:
            body = await bodies.vector_queries(request, follower.view.bank.fingerprint.dimension)
            records = body.records
            k, exact = bodies.agreed("k", k, body.k), bodies.agreed("exact", exact, body.exact)
        vote_options = VoteOptions.of(vote, k, evidence)
        asked = answering.Request(records, vote_options.k, vote_options, exact=bool(exact))
        async with asker.reply_to(asked) as reply:
            if all(record.error for record in reply.records):
                raise RaykbError(f"{reply.records[0].location.uri}: {reply.records[0].error}")
            if log:
                await log.keep(reply.records, reply.answers, vote_options)
            return await respond(asked, '{"predictions":', (a.to_dict() for a in reply.answers))

    @routes.post("/search", response_model=bodies.Matches, openapi_extra=bodies.SEARCH)
    async def search(request: Request, exact: _Exact = None) -> Response:
        """The k nearest samples to each vector."""
        body = await bodies.vector_queries(request, follower.view.bank.fingerprint.dimension)
        limits.check_k(k := _USUAL_SEARCH_K if body.k is None else body.k)
        exact = bodies.agreed("exact", exact, body.exact)
        asked = answering.Request(body.records, k, exact=bool(exact))
        async with asker.reply_to(asked) as reply:
            opening = f'{{"version":{reply.version},"neighbors":'
            return await respond(asked, opening, _matches(reply))

    @routes.get("/bank")
    async def bank(request: Request) -> dict[str, Any]:
        """The version that is served, its labels and encoder, and what each shard holds."""
        return follower.info() | {
            "calibrated_at": asker.voters.version_of(follower.view, VoteOptions.of()),
            "editable": request.scope[MAY_EDIT] and follower.settings.at is None,
        }

    return routes


def _matches(reply: Reply) -> Iterator[list[dict[str, Any]]]:
    """The neighbors of each query in turn."""
    found = reply.found
    assert found
    for row in zip(found.ids, found.uris, found.metas, found.labels, found.distances, strict=True):
        yield [
            {"id": id_, "uri": uri, "meta": json.loads(meta), "label": label, "distance": distance}
            for id_, uri, meta, label, distance in zip(*(e.tolist() for e in row), strict=True)
        ]
