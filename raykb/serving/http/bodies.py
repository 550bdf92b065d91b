"""Request bodies as records, and the shapes of bodies for the OpenAPI page."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any, NamedTuple, TypeVar

from fastapi import HTTPException, Request
from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from starlette.datastructures import FormData, UploadFile

from raykb import limits, vectors
from raykb.errors import RaykbError
from raykb.records import Location, Record, meta_text
from raykb.serving.http.gate import is_form
from raykb.serving.http.strict import InvalidJsonError, StrictModel, check_known, parse_json
from raykb.sources import memory

T = TypeVar("T")

_SMALL_JSON_BYTES = 100_000
# Larger JSON is parsed one body at a time, as each takes several times its size in memory.
_PARSER = ThreadPoolExecutor(1)
_META = TypeAdapter(dict[str, str])


class VectorsBody(StrictModel):
    # Without fail_fast, pydantic makes an error for every wrong number.
    vectors: list[Annotated[list[float], Field(fail_fast=True)]] = Field(
        min_length=1, fail_fast=True, description="Made by the bank's encoder."
    )
    k: int | None = Field(None, description=f"From 1 to {limits.K}.")
    exact: bool | None = Field(None, description="Ignore the bank's index.")


class RequestQueries(NamedTuple):
    records: list[Record]
    k: int | None = None
    exact: bool | None = None


class Match(BaseModel):
    id: str
    uri: str
    meta: dict[str, str]
    label: str
    distance: float


class Matches(BaseModel):
    version: int
    neighbors: list[list[Match]]


class ErrorBody(BaseModel):
    error: str


_QUERY_PARTS = {
    "image": {"type": "array", "items": {"type": "string", "format": "binary"}},
    "meta": {
        "type": "string",
        "description": "A JSON object of text values: one for all images, or one for each.",
    },
}
_UPLOAD_PARTS = _QUERY_PARTS | {"label": {"type": "string"}}
CLASSIFY_SCHEMA: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": {"type": "object", "properties": _QUERY_PARTS}},
            "application/json": {"schema": VectorsBody.model_json_schema()},
        },
    }
}
_UPLOAD = {"type": "object", "properties": _UPLOAD_PARTS}
UPLOAD_SCHEMA: dict[str, Any] = {
    "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _UPLOAD}}}
}
SEARCH_SCHEMA: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": VectorsBody.model_json_schema()}},
    }
}


def explain(errors: Any) -> str:
    """The first of pydantic's complaints, without the input that it would quote."""
    where = ".".join(map(str, errors[0]["loc"])) or "the body"
    return f"{where}: {errors[0]['msg']}"


def agreed(name: str, in_url: T | None, in_body: T | None) -> T | None:
    """The value of an option that may be given in the URL, in the body, or alike in both."""
    if in_url is not None and in_body is not None and in_url != in_body:
        raise RaykbError(f"The URL and the body disagree on {name}. Give it once.")
    return in_body if in_url is None else in_url


async def image_or_vector_queries(request: Request, dimension: int) -> RequestQueries:
    if is_form(request.headers):
        async with _form(request) as form:
            check_known("form part", form, _QUERY_PARTS)
            return RequestQueries(await _images(form))
    try:
        return await vector_queries(request, dimension)
    except InvalidJsonError as error:
        raise RaykbError(
            f"{error}. Send JSON with vectors, or images in a form: curl -F image=@photo.jpg"
        ) from None


async def vector_queries(request: Request, dimension: int) -> RequestQueries:
    text = await request.body()
    if len(text) <= _SMALL_JSON_BYTES:
        return _vector_queries(text, dimension)
    return await asyncio.wrap_future(_PARSER.submit(_vector_queries, text, dimension))


def _vector_queries(text: bytes, dimension: int) -> RequestQueries:
    try:
        body = VectorsBody.model_validate(parse_json(text))
    except ValidationError as error:
        raise RaykbError(explain(error.errors())) from None
    if len(body.vectors) > limits.REQUEST_VECTORS:
        raise HTTPException(
            413, f"The request is over the limit of {limits.REQUEST_VECTORS:,} vectors. Split it."
        )
    records = memory.vector_records(vectors.as_queries(body.vectors, dimension))
    return RequestQueries(records, k=body.k, exact=body.exact)


async def labelled_images(request: Request) -> tuple[list[Record], str]:
    async with _form(request) as form:
        check_known("form part", form, _UPLOAD_PARTS)
        labels = form.getlist("label")
        if len(labels) != 1 or not isinstance(labels[0], str):
            raise RaykbError(
                "Send one text part named label: curl -F image=@photo.jpg -F label=hat"
            )
        return await _images(form), labels[0]


def _form(request: Request) -> AbstractAsyncContextManager[FormData]:
    if not is_form(request.headers):
        raise RaykbError("Send a multipart form: curl -F image=@photo.jpg -F label=hat")
    return request.form(max_files=limits.REQUEST_IMAGES, max_fields=limits.REQUEST_IMAGES + 1)


async def _images(form: FormData) -> list[Record]:
    parts = form.getlist("image")
    files = [part for part in parts if isinstance(part, UploadFile)]
    if not files or len(files) < len(parts):
        raise RaykbError("Send each image as a file part named image: curl -F image=@photo.jpg")
    metas = [_checked_meta(part) for part in form.getlist("meta") or ["{}"]]
    if len(metas) == 1:
        metas *= len(files)
    if len(metas) != len(files):
        raise RaykbError(
            f"There are {len(metas)} meta parts. Send one for all images, or one for each."
        )
    return [
        Record(Location("", file.filename or "", meta=meta), data=await file.read())
        for file, meta in zip(files, metas, strict=True)
    ]


def _checked_meta(part: str | UploadFile) -> str:
    example = """curl -F 'meta={"camera": "7"}'"""
    if not isinstance(part, str):
        raise RaykbError(f"Send meta as a text part, not as a file: {example}")
    if len(part) > limits.META_LENGTH:
        raise RaykbError(f"meta is over the limit of {limits.META_LENGTH:,} characters.")
    try:
        values = _META.validate_python(parse_json(part.strip().encode() or b"{}"))
        "".join([*values, *values.values()]).encode()  # JSON can spell half of a character.
    except RaykbError as error:
        raise RaykbError(f"meta: {error}") from None
    except (ValidationError, UnicodeError):
        raise RaykbError(f"meta must be a JSON object of text values: {example}") from None
    return meta_text(values)
