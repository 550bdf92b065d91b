"""What a request must pass before any work is done for it: the token, its size, and the load."""

import asyncio
import contextlib
import contextvars

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.routing import get_route_path
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from raykb import limits
from raykb.errors import UnavailableError
from raykb.serving.http.receiver import Receiver, check_size
from raykb.serving.load import Quota
from raykb.serving.metrics import Metrics
from raykb.serving.settings import Tokens

_QUERY_PATHS = ("/v1/classify", "/v1/search")
_IMAGE_PATHS = ("/v1/classify", "/v1/samples")
MAY_EDIT = "raykb.may_edit"  # A key in the ASGI scope: whether the request's token may edit.
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}


def refusal(status: int, reason: str) -> JSONResponse:
    return JSONResponse({"error": reason}, status, _HEADERS_BY_STATUS.get(status))


def is_edit(scope: Scope) -> bool:
    return scope["method"] != "GET" and get_route_path(scope) not in _QUERY_PATHS


def is_form(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/")


class Gate:
    """ASGI middleware. It reads the whole body of a request under /v1 before the route runs."""

    def __init__(self, app: ASGIApp, tokens: Tokens, metrics: Metrics, requests: Quota) -> None:
        self._app, self._tokens, self._metrics, self._requests = app, tokens, metrics, requests
        self._receiver = Receiver()
        self._tasks: set[asyncio.Task[None]] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # Serve leaves an application's route prefix in the path.
        if not get_route_path(scope).startswith("/v1"):
            if _is_get_with_body(scope):
                return await refusal(400, "This route takes no body.")(scope, receive, send)
            return await self._app(scope, receive, send)

        async def send_counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The route's pattern, not the path, so that clients can't add metric labels.
                self._metrics.count_request(
                    getattr(scope.get("route"), "path", "none"), message["status"]
                )
            await send(message)

        try:
            with contextlib.suppress(ClientDisconnect), self._metrics.timing("request"):
                await self._admit(scope, receive, send_counted)
        except HTTPException as error:
            await refusal(error.status_code, error.detail)(scope, receive, send_counted)
        except UnavailableError as error:
            await refusal(503, str(error))(scope, receive, send_counted)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        self._check_token(scope, headers)
        most_bytes = _most_body_bytes(scope, headers)
        stated_bytes = int(headers.get("content-length", 0))
        check_size(stated_bytes, most_bytes)
        self._requests.check()
        body = await self._receiver.read(receive, stated_bytes, most_bytes)

        held = contextlib.ExitStack()
        held.enter_context(self._requests.hold())
        held.enter_context(self._receiver.hold(body))

        async def send_unless_gone(message: Message) -> None:
            if not waiting.cancelled():
                await send(message)

        async def work() -> None:
            with held:
                await self._app(scope, body.receive, send_unless_gone)

        # When a client leaves, Serve cancels its request and the calls made in its context, but
        # threads and batches go on. So the work has its own task, and counts until it has ended.
        task = asyncio.create_task(work(), context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        waiting = asyncio.shield(task)
        await waiting

    def _check_token(self, scope: Scope, headers: Headers) -> None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not self._tokens.may_read(token.strip()):
            raise HTTPException(401, "Send the server's token as: Authorization: Bearer TOKEN")
        scope[MAY_EDIT] = self._tokens.may_edit(token.strip())
        if is_edit(scope) and not scope[MAY_EDIT]:
            raise HTTPException(403, "This token may query and view, but not edit.")


def _most_body_bytes(scope: Scope, headers: Headers) -> int:
    path = get_route_path(scope)
    takes_images = scope["method"] == "POST" and path in _IMAGE_PATHS
    if takes_images and is_form(headers):
        return limits.FORM_BYTES
    # An image that was sent without a form gets through too, so that its route can say so.
    if takes_images or path in _QUERY_PATHS:
        return limits.QUERY_JSON_BYTES
    return limits.EDIT_JSON_BYTES


def _is_get_with_body(scope: Scope) -> bool:
    """Serve would go on collecting such a body, uncounted, until the request is answered."""
    headers = Headers(scope=scope)
    has_body = "transfer-encoding" in headers or int(headers.get("content-length", 0)) > 0
    return has_body and scope["method"] == "GET"
