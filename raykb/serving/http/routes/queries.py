"""Routes that ask the bank for answers."""

import asyncio
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from raykb import limits
from raykb.errors import RaykbError
from raykb.records import parse_meta
from raykb.serving.controller.version_watcher import VersionWatcher
from raykb.serving.http import bodies
from raykb.serving.http.answer_log import AnswerLog
from raykb.serving.http.gate import MAY_EDIT
from raykb.serving.http.query_batcher import QueryBatcher, QueryRequest, Reply
from raykb.serving.http.strict import StrictRoute
from raykb.serving.metrics import Metrics
from raykb.vote.answer import Answer, Failure
from raykb.vote.options import VoteOptions

_Exact = Annotated[bool | None, Query(description="Ignore the bank's index.")]
_DEFAULT_SEARCH_K = 10
_FEW_NEIGHBORS = 3000  # Up to this many, writing the JSON takes less than starting a thread.
_JSON = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


@dataclass(frozen=True)
class Predictions:
    predictions: list[Answer | Failure]


def build(
    watcher: VersionWatcher, batcher: QueryBatcher, metrics: Metrics, log: AnswerLog | None
) -> APIRouter:
    routes = APIRouter(prefix="/v1", tags=["queries"], route_class=StrictRoute)

    async def respond(asked: QueryRequest, opening: str, items: Iterable[Any]) -> Response:
        """Completes a JSON object whose last value is the list of those items.

        Encoding them one by one takes far less memory than encoding the whole object.
        """

        def render() -> Response:
            with metrics.timing("render"):
                text = f"{opening}[{','.join(map(_JSON.encode, items))}]}}"
                return Response(text, media_type="application/json")

        return (
            render() if asked.neighbor_count <= _FEW_NEIGHBORS else await asyncio.to_thread(render)
        )

    @routes.post("/classify", response_model=Predictions, openapi_extra=bodies.CLASSIFY_SCHEMA)
    async def classify(
        request: Request,
        k: Annotated[int | None, Query(description="How many neighbors vote.")] = None,
        vote: Annotated[str | None, Query(description="ridge, majority or zero-shot")] = None,
        evidence: Annotated[int | None, Query(description="How many neighbors to list.")] = None,
        exact: _Exact = None,
    ) -> Response:
        """Labels up to 256 images, or vectors, each with the samples behind its answer."""
        dimension = watcher.view.bank.fingerprint.dimension
        body = await bodies.image_or_vector_queries(request, dimension)
        k, exact = bodies.agreed("k", k, body.k), bodies.agreed("exact", exact, body.exact)
        vote_options = VoteOptions.of(vote, k, evidence)
        asked = QueryRequest(body.records, vote_options.k, vote_options, exact=bool(exact))
        async with batcher.reply_to(asked) as reply:
            if all(record.error for record in reply.records):
                raise RaykbError(f"{reply.records[0].location.uri}: {reply.records[0].error}")
            if log:
                await log.append(reply.records, reply.answers, vote_options)
            return await respond(asked, '{"predictions":', (a.to_dict() for a in reply.answers))

    @routes.post("/search", response_model=bodies.Matches, openapi_extra=bodies.SEARCH_SCHEMA)
    async def search(request: Request, exact: _Exact = None) -> Response:
        """The k nearest samples to each vector."""
        body = await bodies.vector_queries(request, watcher.view.bank.fingerprint.dimension)
        k = _DEFAULT_SEARCH_K if body.k is None else body.k
        limits.check_k(k)
        exact = bodies.agreed("exact", exact, body.exact)
        asked = QueryRequest(body.records, k, exact=bool(exact))
        async with batcher.reply_to(asked) as reply:
            opening = f'{{"version":{reply.version},"neighbors":'
            return await respond(asked, opening, _matches(reply))

    @routes.get("/bank")
    async def bank(request: Request) -> dict[str, Any]:
        """The version that is served, its labels and encoder, and what each shard holds."""
        return watcher.info() | {
            "calibrated_at": batcher.voters.calibrated_at(watcher.view, VoteOptions.of()),
            "editable": request.scope[MAY_EDIT] and watcher.settings.at is None,
        }

    return routes


def _matches(reply: Reply) -> Iterator[list[dict[str, Any]]]:
    """The neighbors of each query in turn."""
    found = reply.found
    assert found
    for row in zip(found.ids, found.uris, found.metas, found.labels, found.distances, strict=True):
        yield [
            {"id": id_, "uri": uri, "meta": parse_meta(meta), "label": label, "distance": distance}
            for id_, uri, meta, label, distance in zip(*(e.tolist() for e in row), strict=True)
        ]
