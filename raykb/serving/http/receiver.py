"""Reading request bodies, so that a slow or stalled client takes nothing that others need.

Ray Serve reads a body from its client as fast as it comes, whether or not the application asks for
it. Only a refusal stops that, so room for a body is set aside before it is read.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from raykb import limits
from raykb.serving.load import OVERLOADED

ARRIVING_BODIES = 1024
HELD_BYTES = 2 * limits.FORM_BYTES
SLOW_SECONDS = 5  # After this long, a body that is still arriving gives way to any other.


def check_size(size: int, most: int) -> None:
    if size > most:
        reason = f"The request is over the limit of {most // 10**6} MB. Split it into several."
        raise HTTPException(413, reason)


@dataclass(eq=False)
class Body:
    chunks: deque[bytes] = field(default_factory=deque)
    size: int = 0  # The bytes reserved for it: its stated length, or more if more has come.
    began: float = field(default_factory=time.monotonic)

    async def receive(self) -> Message:
        """Hands the body to the application, and lets other requests run between its chunks."""
        await asyncio.sleep(0)
        chunk = self.chunks.popleft() if self.chunks else b""
        return {"type": "http.request", "body": chunk, "more_body": bool(self.chunks)}


class Receiver:
    """Reads bodies within one budget of bytes.

    When a new body does not fit, it drops those still arriving that are slow or larger than it.
    """

    def __init__(self) -> None:
        self._arriving: dict[Body, asyncio.Timeout] = {}  # The oldest first.
        self._bytes = 0  # Of those bodies, and of the ones that are being worked on.

    async def read(self, receive: Receive, stated_bytes: int, most_bytes: int) -> Body:
        body, received = Body(), 0
        try:
            async with asyncio.timeout(limits.STALL_SECONDS) as timeout:
                self._arriving[body] = timeout
                if len(self._arriving) > ARRIVING_BODIES:
                    self._drop(next(iter(self._arriving)))
                self._make_room(body, stated_bytes)
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise ClientDisconnect
                    body.chunks.append(message.get("body", b""))
                    received += len(body.chunks[-1])
                    check_size(received, most_bytes)
                    self._make_room(body, received)
                    if not message.get("more_body"):
                        return body
                    seconds_left = body.began + limits.BODY_SECONDS - time.monotonic()
                    now = asyncio.get_running_loop().time()
                    timeout.reschedule(now + min(seconds_left, limits.STALL_SECONDS))
        except TimeoutError:
            if body not in self._arriving:
                raise HTTPException(503, OVERLOADED) from None
            raise HTTPException(
                408,
                f"The body must arrive within {limits.BODY_SECONDS} seconds, "
                f"with no pause over {limits.STALL_SECONDS}. Send it again.",
            ) from None
        finally:
            self._forget(body)

    @contextlib.contextmanager
    def hold(self, body: Body) -> Iterator[None]:
        """Counts a body that has arrived, for as long as its request is worked on."""
        self._bytes += body.size
        try:
            yield
        finally:
            self._bytes -= body.size

    def _make_room(self, body: Body, size: int) -> None:
        if body not in self._arriving:  # It was dropped.
            raise HTTPException(503, OVERLOADED)
        more = max(0, size - body.size)
        while self._bytes + more > HELD_BYTES:
            slow_before = time.monotonic() - SLOW_SECONDS
            others = (each for each in self._arriving if each.size and each is not body)
            droppable = (each for each in others if each.size > size or each.began < slow_before)
            oldest = next(droppable, None)
            if not oldest:
                raise HTTPException(503, OVERLOADED)
            self._drop(oldest)
        body.size += more
        self._bytes += more

    def _drop(self, body: Body) -> None:
        timeout = self._arriving[body]
        if not timeout.expired():
            timeout.reschedule(0)  # Wakes its reader, which then refuses the request.
        self._forget(body)
        body.chunks.clear()

    def _forget(self, body: Body) -> None:
        if self._arriving.pop(body, None):
            self._bytes -= body.size
