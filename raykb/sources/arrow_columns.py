"""Which column of a Parquet file or a data set holds its samples: vectors, images or paths."""

import enum
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from raykb.errors import RaykbError, StorageError, UnusableError
from raykb.io import images
from raykb.sources.columns import (
    IMAGE_NAMES,
    is_side_picture,
    matches,
    name_text,
    path_matches,
    plain,
)
from raykb.sources.listing import SourceOptions
from raykb.sources.paths import Finder

_EMBEDDING = re.compile(r"(?!.*(text|txt|caption|title))(.*(embedding|embed|emb|vector|feature)s?)")
_ROWS_TRIED = 8
_PATHS_TRIED = 64


class Kind(enum.Enum):
    VECTORS = enum.auto()
    IMAGES = enum.auto()
    PATHS = enum.auto()


class Payload(NamedTuple):
    """Where a table has its samples."""

    kind: Kind
    column: str = ""  # Empty for paths, whose column is found as in any manifest.
    lacks_files: bool = False  # The vectors stand in for listed files that were not found.

    def uses(self, option: str, options: SourceOptions, *, lists_files: bool) -> bool:
        """True if that option bears on the table. With `lists_files`, some images are paths."""
        if option == "images":
            return self.kind is Kind.PATHS or lists_files
        if option == "path_column" and self.kind is Kind.IMAGES:
            return bool(matches([self.column], [], options.path_column))
        return True


class ArrowTable(NamedTuple):
    """A table whose rows are read only when they are asked for."""

    name: str  # For messages.
    folder: str  # Where its relative paths start.
    schema: pa.Schema
    rows: int
    # Takes the most rows that a batch may have, and the columns to read.
    batches: Callable[[int, Sequence[str]], Iterator[pa.RecordBatch]]

    def header(self, payload: Payload) -> list[str]:
        """The columns that may give a path, a label or meta."""
        return [f.name for f in self.schema if is_text(f) and f.name != payload.column]


def is_binary(field: pa.Field) -> bool:
    """True for bytes, and for Hugging Face's pairs of bytes and a path."""
    kind = field.type
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def image_bytes(cell: bytes | dict[str, Any] | None) -> bytes:
    return (cell["bytes"] if isinstance(cell, dict) else cell) or b""


def is_text(field: pa.Field) -> bool:
    return not is_binary(field) and field.name.lower() != "vector"


def holds_numbers(field: pa.Field) -> bool:
    """True for lists of numbers, and for tensors, which are stored as such."""
    kind = getattr(field.type, "storage_type", field.type)
    element = getattr(kind, "value_type", pa.null()) if pa.types.is_nested(kind) else pa.null()
    return bool(pa.types.is_floating(element) or pa.types.is_integer(element))


def by_position(schema: pa.Schema) -> Payload:
    """The column called vector, or else the first of bytes. A stamp records any other choice."""
    if vectors := [name for name in schema.names if name.lower() == "vector"]:
        return Payload(Kind.VECTORS, vectors[0])
    binary = [field.name for field in schema if is_binary(field)]
    return Payload(Kind.IMAGES, binary[0]) if binary else Payload(Kind.PATHS)


def payload(table: ArrowTable, options: SourceOptions) -> Payload:
    """Applies the rules that docs/sources.md lists under Parquet."""
    schema = table.schema
    first = by_position(schema)
    if first.kind is Kind.VECTORS:
        return first
    binary = [field.name for field in schema if is_binary(field)]
    header = [field.name for field in schema if is_text(field)]
    if named := matches(binary, [], options.path_column):
        return Payload(Kind.IMAGES, named[0])
    if binary and matches(header, [], options.path_column):
        return Payload(Kind.PATHS)
    path_columns = path_matches(header, options.path_column)
    has_paths = bool(path_columns)
    if column := _image_column(table, binary, has_paths=has_paths):
        return Payload(Kind.IMAGES, column)
    embeddings = [
        f.name for f in schema if holds_numbers(f) and _EMBEDDING.fullmatch(plain(f.name))
    ]
    if len(embeddings) == 1 and not (has_paths and options.images):
        if not has_paths or options.vectors_only:
            return Payload(Kind.VECTORS, embeddings[0])
        if not _finds_a_file(table, path_columns):
            return Payload(Kind.VECTORS, embeddings[0], lacks_files=True)
    if has_paths:
        return Payload(Kind.PATHS)
    if embeddings:
        raise RaykbError(
            f"{table.name} has several columns of vectors: {', '.join(embeddings)}. "
            "Rename the one to use to vector."
        )
    return first  # If its bytes are no images, each row will say so.


def _finds_a_file(table: ArrowTable, columns: list[str]) -> bool:
    """True if a listed file exists. It tries rows from all over the table."""
    step = 1 + table.rows // _PATHS_TRIED
    batches = table.batches(step, columns)
    paths = [name_text(column[0].as_py()).strip() for batch in batches for column in batch.columns]
    finder = Finder(table.folder, images=None, all_paths=lambda: paths)
    for path in paths:
        try:
            if "\0" not in path and (finder.as_written(path) or finder.respelled(path)):
                return True
        except StorageError:
            raise
        except RaykbError:
            continue  # A web link, or an empty cell.
    return False


def _image_column(table: ArrowTable, binary: list[str], *, has_paths: bool) -> str | None:
    """Of the columns of bytes, the one that holds the images, going by names and then content."""
    main = [name for name in binary if not is_side_picture(name)]
    named = matches(main, IMAGE_NAMES, chosen=None)
    if len(named) == 1:
        return named[0]
    if len(binary) == 1 and not has_paths and not any(map(holds_numbers, table.schema)):
        return binary[0]
    pictures = [name for name in main if _holds_pictures(table, name)]
    if not pictures and not has_paths:
        pictures = [name for name in binary if _holds_pictures(table, name)]
    if len(pictures) > 1:
        raise RaykbError(
            f"{table.name} has several columns of images: {', '.join(pictures)}. "
            "Name one with --path-column."
        )
    return pictures[0] if pictures else None


def _holds_pictures(table: ArrowTable, column: str) -> bool:
    batch = next(table.batches(_ROWS_TRIED, [column]), None)
    for cell in batch[0].to_pylist() if batch else ():
        data = image_bytes(cell)
        if isinstance(cell, dict) and not data and cell.get("path"):
            return True
        try:
            images.decode(data)
        except UnusableError:
            continue
        return True
    return False
