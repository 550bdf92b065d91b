"""Nothing that a client sends is dropped: a name that is unknown or repeated is refused."""

import asyncio
import json
from collections.abc import Callable, Collection, Coroutine, Iterable
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, model_validator

from raykb import limits
from raykb.errors import RaykbError
from raykb.serving.http.gate import is_edit
from raykb.serving.load import time_limit

_GETS_AT_ONCE = 3  # For each GET route, so that together they leave threads for the queries.


class InvalidJsonError(RaykbError):
    pass


def check_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            choice = f"Choose from: {', '.join(known)}." if known else "This route takes none."
            raise RaykbError(f"There is no {kind} {name[:100]!r} here. {choice}")


def check_once(kind: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise RaykbError(f"The {kind} {name[:100]!r} is given twice. Give it once.")
        seen.add(name)


def parse_json(text: bytes) -> Any:
    """Counts the values before parsing, because they take far more memory parsed than as text."""
    if sum(map(text.count, (b'"', b"[", b"{"))) > limits.JSON_MARKS:
        raise HTTPException(413, "The JSON has more texts, lists or objects than any route takes.")
    if text.count(b",") >= limits.JSON_VALUES:
        raise HTTPException(
            413, f"The JSON is over the limit of {limits.JSON_VALUES:,} values. Split the request."
        )
    try:
        # These hooks call into Python, which lets other threads run during a long parse.
        return json.loads(
            text,
            object_pairs_hook=_as_object,
            parse_float=lambda digits: float(digits),
            parse_int=lambda digits: int(digits),
        )
    except (ValueError, RecursionError) as error:
        raise InvalidJsonError(f"Invalid JSON: {error}") from None


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    check_once("JSON key", (key for key, _ in pairs))
    return dict(pairs)


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, value: Any) -> Any:
        """Stops at the first unknown key, where pydantic would make an error for each."""
        if isinstance(value, dict):
            check_known("JSON key", value, cls.model_fields)
        return value


class StrictRoute(APIRoute):
    """A route under /v1. It takes only what its function names, and only for a limited time."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        get_slots = asyncio.Semaphore(_GETS_AT_ONCE)

        async def handle_strictly(request: Request) -> Response:
            names = [name for name, _ in request.query_params.multi_items()]
            check_known("parameter", names, [each.alias for each in self.dependant.query_params])
            check_once("parameter", names)
            await self._check_body(request)
            if is_edit(request.scope):
                return await handle(request)
            async with time_limit():
                if request.method != "GET":
                    return await handle(request)
                async with get_slots:
                    return await handle(request)

        return handle_strictly

    async def _check_body(self, request: Request) -> None:
        if "requestBody" in (self.openapi_extra or {}):
            return  # Such a route reads its body itself, with the functions of bodies.py.
        body = await request.body()
        if body and self.body_field:
            await asyncio.to_thread(parse_json, body)
        elif body not in (b"", b"{}"):
            raise RaykbError("This route takes no body. Its options go in the URL: see /docs")
