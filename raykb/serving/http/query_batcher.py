"""Gathers the queries of many requests into one pass over the encoder and the shards."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from starlette.exceptions import HTTPException

from raykb import limits, vectors
from raykb.encoders import text
from raykb.errors import RaykbError, UnavailableError
from raykb.pipelines import compatibility
from raykb.pipelines.classifier import Classifier
from raykb.records import Record
from raykb.search.neighbors import Neighbors, merge
from raykb.serving.controller.version_watcher import VersionWatcher
from raykb.serving.controller.view import View
from raykb.serving.controller.voter_cache import VoterCache
from raykb.serving.load import Load, time_limit
from raykb.serving.metrics import Metrics
from raykb.vote.answer import Answer, Failure
from raykb.vote.options import ZERO_SHOT, VoteOptions

BATCH_QUERIES = limits.REQUEST_IMAGES
_FEW_QUERIES = 16  # A person is probably waiting for a request that has no more than these.


@dataclass(frozen=True)
class QueryRequest:
    records: list[Record]  # All with bytes, or all with vectors.
    k: int
    vote_options: VoteOptions | None = None  # Without them it is only a search.
    exact: bool = False

    @property
    def has_images(self) -> bool:
        return self.records[0].vector is None

    @property
    def neighbor_count(self) -> int:
        return len(self.records) * self.k


@dataclass(frozen=True)
class Reply:
    version: int
    records: list[Record]
    found: Neighbors | None  # A row for each record that has a vector.
    answers: list[Answer | Failure] = field(default_factory=list)


# Turns a function on a list of requests into one on a single request, as `serve.batch` does.
Batching = Callable[
    [Callable[[list[QueryRequest]], Awaitable[list[Reply | RaykbError]]]],
    Callable[[QueryRequest], Awaitable[Reply | RaykbError]],
]


def batch_size(requests: Sequence[QueryRequest]) -> int:
    """Counts queries. A request with more than a batch holds counts as one full batch."""
    return sum(min(len(request.records), BATCH_QUERIES) for request in requests)


class _Queue(NamedTuple):
    """Requests share a batch only if they agree on all of these.

    So vectors never wait behind the encoder, the index behind exact search, or few behind many.
    """

    has_images: bool
    exact: bool
    is_small: bool


class QueryBatcher:
    def __init__(
        self,
        watcher: VersionWatcher,
        voters: VoterCache,
        load: Load,
        metrics: Metrics,
        *,
        batching: Batching,
    ) -> None:
        self.voters = voters
        self._watcher = watcher
        self._load = load
        self._metrics = metrics

        async def run(requests: list[QueryRequest]) -> list[Reply | RaykbError]:
            async with time_limit():
                return await self._run(requests)

        kinds = itertools.product((True, False), repeat=len(_Queue._fields))
        self._queues = {_Queue(*kind): batching(run) for kind in kinds}

    @contextlib.asynccontextmanager
    async def reply_to(self, request: QueryRequest) -> AsyncIterator[Reply]:
        """The reply counts towards the server's load until the caller is done with it."""
        if request.neighbor_count > limits.REQUEST_NEIGHBORS:
            reason = f"Vectors × k is over the limit of {limits.REQUEST_NEIGHBORS:,} a request."
            raise HTTPException(413, reason)
        if request.vote_options:  # Calibrates a new vote here, where that holds up no batch.
            with self._watcher.lease() as view:
                await self.voters.get(view, request.vote_options)
        # A single query is not counted, and always has room: the limit on requests bounds those.
        count = len(request.records) if len(request.records) > 1 else 0
        quota = self._load.images if request.has_images else self._load.vectors
        with quota.hold(count), self._load.neighbors.hold(count * request.k):
            queue = _Queue(request.has_images, request.exact, is_small=count <= _FEW_QUERIES)
            reply = await self._queues[queue](request)
            if isinstance(reply, RaykbError):
                raise reply
            yield reply

    async def _run(self, requests: list[QueryRequest]) -> list[Reply | RaykbError]:
        """Errors are returned and not raised, so that one request's mistake fails no other."""
        try:
            with self._watcher.lease() as view:
                # Checked only now, because the encoder may have changed while they waited.
                errors = [_error_in(request, view) for request in requests]
                valid = [each for each, error in zip(requests, errors, strict=True) if not error]
                replies = iter(await self._answer(valid, view) if valid else ())
                return [error or next(replies) for error in errors]
        except RaykbError as error:
            return [error] * len(requests)

    async def _answer(self, requests: list[QueryRequest], view: View) -> list[Reply]:
        records = [record for request in requests for record in request.records]
        if requests[0].has_images:
            with self._metrics.timing("encode"):
                records = await view.fleet.encode(records)
        k = max(request.k for request in requests)
        found = await self._search(records, view, k, exact=requests[0].exact)
        replies = _split(requests, records, found, view.bank.version)

        replies_by_vote: dict[VoteOptions, list[Reply]] = {}
        for request, reply in zip(requests, replies, strict=True):
            if request.vote_options:
                replies_by_vote.setdefault(request.vote_options, []).append(reply)
        for options, group in replies_by_vote.items():
            await self._vote(group, Classifier(await self.voters.get(view, options)))
        return replies

    async def _search(
        self, records: list[Record], view: View, k: int, *, exact: bool
    ) -> Neighbors | None:
        """None if no image could be read."""
        encoded = [record.vector for record in records if record.vector is not None]
        if not encoded:
            return None
        with self._metrics.timing("search"):
            queries, sharded = np.stack(encoded), view.voter.sharded
            params = None if exact else sharded.params
            parts = await view.fleet.map_async(
                sharded.scope, lambda shard: shard.search(queries, k, params)
            )
            return merge(parts, k)

    async def _vote(self, replies: list[Reply], classifier: Classifier) -> None:
        """Fills in each reply's answers."""
        records = [record for reply in replies for record in reply.records]
        parts = [reply.found for reply in replies if reply.found]
        found = Neighbors.concatenate(parts, axis=0) if parts else None
        with self._metrics.timing("vote"):
            outcomes = iter(await asyncio.to_thread(classifier, records, found))
        for reply in replies:
            reply.answers.extend(next(outcomes).answer for _ in reply.records)


def _split(
    requests: list[QueryRequest], records: list[Record], found: Neighbors | None, version: int
) -> list[Reply]:
    """Gives each request its own part of a batch's records and neighbors."""
    replies, first_record, first_row = [], 0, 0
    for request in requests:
        own_records = records[first_record : first_record + len(request.records)]
        rows = sum(record.vector is not None for record in own_records)
        own_found = found[first_row : first_row + rows, : request.k] if found else None
        replies.append(Reply(version, own_records, own_found))
        first_record += len(own_records)
        first_row += rows
    return replies


def _error_in(request: QueryRequest, view: View) -> RaykbError | None:
    """Why the served version can't answer that request, if it can't."""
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
