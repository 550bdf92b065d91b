"""Request bodies as records, and the shapes of bodies for the OpenAPI page."""

from typing import Any

from fastapi import HTTPException, Request
from pydantic import BaseModel, Field, ValidationError
from starlette.datastructures import FormData, UploadFile

from raykb import limits, vectors
from raykb.errors import RaykbError
from raykb.records import Location, Record
from raykb.sources import memory


class Vectors(BaseModel):
    vectors: list[list[float]] = Field(min_length=1, description="Made by the bank's encoder.")


class Search(Vectors):
    k: int = Field(10, description=f"From 1 to {limits.K}.")
    exact: bool = Field(False, description="Ignore the bank's index.")


class Match(BaseModel):
    id: str
    uri: str
    meta: dict[str, str]
    label: str
    distance: float


class Matches(BaseModel):
    version: int
    neighbors: list[list[Match]]


class Refusal(BaseModel):
    error: str


_IMAGES = {"type": "array", "items": {"type": "string", "format": "binary"}}
QUERIES: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": {"type": "object", "properties": {"image": _IMAGES}}},
            "application/json": {"schema": Vectors.model_json_schema()},
        },
    }
}
_UPLOAD = {"type": "object", "properties": {"image": _IMAGES, "label": {"type": "string"}}}
UPLOAD: dict[str, Any] = {
    "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _UPLOAD}}}
}
SEARCH: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": Search.model_json_schema()}},
    }
}


def explain(errors: Any) -> str:
    """The first of pydantic's complaints, without the input that it would quote."""
    where = ".".join(map(str, errors[0]["loc"])) or "the body"
    return f"{where}: {errors[0]['msg']}"


async def search(request: Request) -> Search:
    try:
        return Search.model_validate_json(await request.body())
    except ValidationError as error:
        raise RaykbError(explain(error.errors())) from None


def vector_records(values: list[list[float]], k: int, dimension: int) -> list[Record]:
    if len(values) * k > (most := limits.REQUEST_QUERIES * limits.K):
        raise HTTPException(413, f"Vectors × k is over the limit of {most:,} a request.")
    return memory.vector_records(vectors.as_queries(values, dimension))


async def image_records(request: Request) -> list[Record]:
    async with request.form(max_files=limits.REQUEST_QUERIES) as form:
        return await _images(form)


async def labelled_images(request: Request) -> tuple[list[Record], str]:
    async with request.form(max_files=limits.REQUEST_QUERIES) as form:
        labels = form.getlist("label")
        if len(labels) != 1 or not isinstance(labels[0], str):
            raise RaykbError(
                "Send one text part named label: curl -F image=@photo.jpg -F label=hat"
            )
        return await _images(form), labels[0]


async def _images(form: FormData) -> list[Record]:
    parts = form.getlist("image")
    files = [part for part in parts if isinstance(part, UploadFile)]
    if not files or len(files) < len(parts):
        raise RaykbError("Send each image as a file part named image: curl -F image=@photo.jpg")
    return [Record(Location("", file.filename or ""), data=await file.read()) for file in files]
