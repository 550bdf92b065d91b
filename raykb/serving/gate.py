"""What a request must pass before its body is read: the token, its size, and the load."""

from collections.abc import MutableMapping
from typing import Any

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.routing import get_route_path
from starlette.types import ASGIApp, Receive, Scope, Send

from raykb import limits
from raykb.serving.metrics import Metrics
from raykb.serving.settings import Tokens

OPEN_REQUESTS = 128
_OPEN_BYTES = 2 * limits.REQUEST_BYTES
_TOO_LARGE = f"The request is over the limit of {limits.REQUEST_BYTES // 10**6} MB."
_OVERLOADED = "The server is overloaded. Try again shortly."
_QUERIES = ("/v1/classify", "/v1/search")  # All else that is not a GET counts as an edit.
MAY_EDIT = "raykb.may_edit"  # In the scope of a request that has passed.
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def refusal(status: int, reason: str) -> JSONResponse:
    return JSONResponse({"error": reason}, status, _HEADERS.get(status))


class Gate:
    def __init__(self, app: ASGIApp, tokens: Tokens, metrics: Metrics) -> None:
        self._app, self._tokens, self._metrics = app, tokens, metrics
        self._requests = self._bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Serve leaves an application's route prefix in the path.
        if scope["type"] != "http" or not get_route_path(scope).startswith("/v1"):
            return await self._app(scope, receive, send)
        received = 0

        async def receive_within_limits() -> MutableMapping[str, Any]:
            nonlocal received
            message = await receive()
            received += (size := len(message.get("body", b"")))
            self._bytes += size
            if received > limits.REQUEST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
            if size and self._bytes > _OPEN_BYTES:
                raise HTTPException(503, _OVERLOADED)
            return message

        async def send_counted(message: MutableMapping[str, Any]) -> None:
            if message["type"] == "http.response.start":
                # The route's pattern, not the path, so that clients can't mint label values.
                self._metrics.count(getattr(scope.get("route"), "path", "none"), message["status"])
            await send(message)

        if refused := self._refusal(scope):
            return await refused(scope, receive, send_counted)
        self._requests += 1
        try:
            with self._metrics.timing("request"):
                await self._app(scope, receive_within_limits, send_counted)
        finally:
            self._requests -= 1
            self._bytes -= received

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not self._tokens.admit(token.strip()):
            return refusal(401, "Send the server's token as: Authorization: Bearer TOKEN")
        scope[MAY_EDIT] = self._tokens.may_edit(token.strip())
        if not (scope[MAY_EDIT] or scope["method"] == "GET" or get_route_path(scope) in _QUERIES):
            return refusal(403, "This token may query and view, but not edit.")
        if int(headers.get("content-length", 0)) > limits.REQUEST_BYTES:
            return refusal(413, _TOO_LARGE)
        if self._requests >= OPEN_REQUESTS:
            return refusal(503, _OVERLOADED)
        return None
