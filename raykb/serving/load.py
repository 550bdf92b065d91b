"""How much a server takes on at once. Past that it refuses, so that its memory stays bounded."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from starlette.exceptions import HTTPException

from raykb import limits
from raykb.errors import UnavailableError

OVERLOADED = "The server is overloaded. Try again shortly."
OPEN_REQUESTS = 128


class Quota:
    """A limit on what all requests hold at once. Use it on the event loop only."""

    def __init__(self, most: int, refusal: str = OVERLOADED) -> None:
        self._most, self._refusal = most, refusal
        self._held = 0

    def check(self, amount: int = 1) -> None:
        if self._held + amount > self._most:
            raise UnavailableError(self._refusal)

    @contextlib.contextmanager
    def hold(self, amount: int = 1) -> Iterator[None]:
        self.check(amount)
        self._held += amount
        try:
            yield
        finally:
            self._held -= amount


class Load:
    """What the requests that are being worked on hold together."""

    def __init__(self) -> None:
        self.requests = Quota(OPEN_REQUESTS)
        self.images = Quota(2 * limits.REQUEST_IMAGES)
        self.vectors = Quota(2 * limits.REQUEST_VECTORS)
        self.neighbors = Quota(2 * limits.REQUEST_NEIGHBORS)


@contextlib.asynccontextmanager
async def time_limit() -> AsyncIterator[None]:
    """Ends work that takes too long. It is not for edits, which would be stored all the same."""
    try:
        async with asyncio.timeout(limits.WORK_SECONDS):
            yield
    except TimeoutError:
        reason = f"No answer after {limits.WORK_SECONDS} seconds. Ask for less in one request."
        raise HTTPException(504, reason) from None
