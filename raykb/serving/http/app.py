"""The HTTP application: the API under /v1, the health checks and the web page."""

from pathlib import Path

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from raykb.errors import NotFoundError, RaykbError, StorageError, UnavailableError
from raykb.serving.controller.version_watcher import VersionWatcher
from raykb.serving.http import bodies
from raykb.serving.http.answer_log import AnswerLog
from raykb.serving.http.edit_queue import EditQueue
from raykb.serving.http.gate import Gate, refusal
from raykb.serving.http.query_batcher import QueryBatcher
from raykb.serving.http.routes import classes, history, queries, review, samples
from raykb.serving.load import Load
from raykb.serving.metrics import Metrics
from raykb.serving.settings import Tokens

_PAGE = Path(__file__).parents[1] / "page"
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


def build_app(
    watcher: VersionWatcher,
    batcher: QueryBatcher,
    load: Load,
    tokens: Tokens,
    metrics: Metrics,
    log: AnswerLog | None,
) -> FastAPI:
    app = FastAPIOffline(
        title="raykb",
        version="1",
        description="Classifies images by looking them up in a bank of labelled ones.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.add_middleware(Gate, tokens, metrics, load.requests)
    for kind in (RaykbError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    edits = EditQueue(watcher)
    for routes in (
        queries.build(watcher, batcher, metrics, log),
        samples.build(watcher, edits, load),
        classes.build(watcher, edits),
        review.build(watcher, edits),
        history.build(watcher, edits),
    ):
        app.include_router(
            routes,
            dependencies=[Depends(HTTPBearer(auto_error=False))],  # For /docs; the gate checks it.
            responses={status: {"model": bodies.ErrorBody} for status in ("4XX", "503")},
        )

    @app.get("/readyz", tags=["health"])
    async def ready() -> dict[str, str]:
        """200 while every shard is loaded, and the server has room for another request."""
        load.requests.check()
        if not await watcher.is_healthy():
            raise UnavailableError("A shard or the encoder is not answering.")
        return {"status": "ready"}

    @app.get("/healthz", tags=["health"])
    async def alive() -> dict[str, str]:
        """200 while the process lives."""
        return {"status": "alive"}

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html", headers=_PAGE_HEADERS)

    app.mount("/page", StaticFiles(directory=_PAGE))
    return app


async def _refuse(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        if isinstance(error.body, bytes):  # FastAPI parses only what is declared to be JSON.
            return refusal(400, "Send the body with the header: Content-Type: application/json")
        return refusal(400, bodies.explain(error.errors()))
    if isinstance(error, UnavailableError | StorageError):
        return refusal(503, str(error))
    return refusal(404 if isinstance(error, NotFoundError) else 400, str(error))
