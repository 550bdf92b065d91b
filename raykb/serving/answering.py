"""Gathers the queries of many requests into one pass over the encoder and the shards."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ray import serve
from starlette.exceptions import HTTPException

from raykb import limits, vectors
from raykb.encoders import text
from raykb.errors import RaykbError, UnavailableError
from raykb.pipelines import compatibility
from raykb.pipelines.answering import Classifier
from raykb.records import Record
from raykb.search.neighbors import Neighbors, merge
from raykb.serving.follower import VersionWatcher, View
from raykb.serving.load import Load, time_limit
from raykb.serving.metrics import Metrics
from raykb.serving.voters import Voters
from raykb.vote.answer import Answer, Failure
from raykb.vote.options import ZERO_SHOT, VoteOptions

_BATCH = limits.REQUEST_IMAGES
_FEW = 16  # Queries in a request that someone is probably waiting for.


@dataclass(frozen=True)
class Request:
    records: list[Record]  # All with bytes, or all with vectors.
    k: int
    vote_options: VoteOptions | None = None  # Without one it is only a search.
    exact: bool = False

    @property
    def has_images(self) -> bool:
        return self.records[0].vector is None

    @property
    def neighbors(self) -> int:
        return len(self.records) * self.k


@dataclass(frozen=True)
class Reply:
    version: int
    records: list[Record]
    found: Neighbors | None  # A row for each record that has a vector.
    answers: list[Answer | Failure] = field(default_factory=list)


def _size(requests: Sequence[Request]) -> int:
    return sum(min(len(request.records), _BATCH) for request in requests)


# No waiting for company: a batch is whatever came while the last ones ran.
_batching = serve.batch(
    max_batch_size=_BATCH, batch_wait_timeout_s=0, max_concurrent_batches=2, batch_size_fn=_size
)


class QueryBatcher:
    def __init__(self, follower: VersionWatcher, load: Load, metrics: Metrics) -> None:
        self._follower, self._load = follower, load
        self._metrics = metrics
        self.voters = Voters(follower)

        async def run(requests: list[Request]) -> list[Any]:
            async with time_limit():
                return await self._run(requests)

        # Vectors never wait behind the encoder, the index behind exact search, or a few queries
        # behind many.
        self._queues = {kind: _batching(run) for kind in itertools.product((True, False), repeat=3)}

    @contextlib.asynccontextmanager
    async def reply_to(self, request: Request) -> AsyncIterator[Reply]:
        """The reply counts towards the server's load until the caller is done with it."""
        if request.neighbors > (most := limits.REQUEST_NEIGHBORS):
            raise HTTPException(413, f"Vectors × k is over the limit of {most:,} a request.")
        if request.vote_options:  # A vote's first calibration should hold up no batch.
            with self._follower.lease() as view:
                await self.voters.get(view, request.vote_options)
        # A lone query always has room: the limit on open requests bounds those.
        count = len(request.records) if len(request.records) > 1 else 0
        queries = self._load.images if request.has_images else self._load.vectors
        with queries.hold(count), self._load.neighbors.hold(count * request.k):
            queue = self._queues[request.has_images, request.exact, count <= _FEW]
            reply: Reply | RaykbError = await queue(request)
            if isinstance(reply, RaykbError):
                raise reply
            yield reply

    async def _run(self, requests: list[Request]) -> list[Reply | RaykbError]:
        try:
            with self._follower.lease() as view:
                # Checked only now, because the encoder may have changed while they waited.
                problems = [_problem(request, view) for request in requests]
                sound = [each for each, wrong in zip(requests, problems, strict=True) if not wrong]
                replies = iter(await self._answer(sound, view) if sound else ())
                return [problem or next(replies) for problem in problems]
        except RaykbError as error:
            return [error] * len(requests)

    async def _answer(self, requests: list[Request], view: View) -> list[Reply]:
        records = [record for request in requests for record in request.records]
        if requests[0].has_images:
            with self._metrics.timing("encode"):
                records = await view.fleet.encode(records)
        queries = [record.vector for record in records if record.vector is not None]
        found = None
        if queries:
            k = max(request.k for request in requests)
            with self._metrics.timing("search"):
                scope, params = view.voter.sharded.scope, view.voter.sharded.params
                params = None if requests[0].exact else params
                matrix = np.stack(queries)
                parts = await view.fleet.map_async(
                    scope, lambda shard: shard.search(matrix, k, params)
                )
                found = merge(parts, k)

        replies, first_record, first_row = [], 0, 0
        for request in requests:
            own = records[first_record : first_record + len(request.records)]
            rows = sum(record.vector is not None for record in own)
            part = found[first_row : first_row + rows, : request.k] if found else None
            replies.append(Reply(view.bank.version, own, part))
            first_record, first_row = first_record + len(own), first_row + rows
        for vote_options in {request.vote_options for request in requests}:
            if vote_options:
                alike = [
                    r
                    for r, asked in zip(replies, requests, strict=True)
                    if asked.vote_options == vote_options
                ]
                await self._vote(alike, Classifier(await self.voters.get(view, vote_options)))
        return replies

    async def _vote(self, replies: list[Reply], classifier: Classifier) -> None:
        records = [record for reply in replies for record in reply.records]
        parts = [reply.found for reply in replies if reply.found]
        found = Neighbors.concatenate(parts, axis=0) if parts else None
        with self._metrics.timing("vote"):
            outcomes = iter(await asyncio.to_thread(classifier, records, found))
        for reply in replies:
            reply.answers.extend(next(outcomes).answer for _ in reply.records)


def _problem(request: Request, view: View) -> RaykbError | None:
    try:
        if request.vote_options and request.vote_options.vote == ZERO_SHOT:
            text.check_reads_text(view.bank.fingerprint)
        if request.has_images:
            compatibility.check_takes_images(view.bank.fingerprint)
        else:
            vectors.as_queries(request.records[0].vector, view.bank.fingerprint.dimension)
    except RaykbError as error:
        return error
    return None if view.labels else UnavailableError("The bank holds no samples.")
