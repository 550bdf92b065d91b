"""Answers as Parquet, CSV or JSON Lines files."""

import contextlib
import csv
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from raykb.io import storage
from raykb.records import meta_text

Write = Callable[[dict[str, Any]], object]

_TEXT, _NUMBER = pa.string(), pa.float64()
_NEIGHBOR = {"id": _TEXT, "uri": _TEXT, "meta": _TEXT, "label": _TEXT}
SCHEMA = pa.schema(
    {
        "uri": _TEXT,
        "meta": _TEXT,
        "label": _TEXT,
        "confidence": _NUMBER,
        "unknown": pa.bool_(),
        "version": pa.int64(),
        "neighbors": pa.list_(pa.struct(_NEIGHBOR | {"distance": _NUMBER, "weight": _NUMBER})),
        "scores": _TEXT,
        "error": _TEXT,
        "name_scores": _TEXT,
    }
)
COLUMNS: list[str] = SCHEMA.names


@contextlib.contextmanager
def writing(address: str) -> Iterator[Write]:
    """Takes answers as dictionaries. The file appears when all have been written."""
    open_format = {".parquet": _parquet, ".csv": _csv, ".jsonl": _json_lines}
    place = storage.scratch_place(address)

    def write(answer: dict[str, Any]) -> None:
        with storage.writing_to(place):  # Here, or a report that is open too would get the blame.
            write_row(answer)

    with (
        storage.replacing(address) as path,
        open_format[storage.suffix(address)](path) as write_row,
    ):
        yield write


@contextlib.contextmanager
def _json_lines(path: Path) -> Iterator[Write]:
    with path.open("w", encoding="utf-8") as file:
        yield lambda answer: file.write(json.dumps(answer, ensure_ascii=False) + "\n")


def to_table(answers: Iterable[dict[str, Any]]) -> pa.Table:
    """Meta and scores become JSON text, because their keys differ from row to row."""

    def flat(answer: dict[str, Any]) -> dict[str, Any]:
        if "error" in answer:
            return answer
        return answer | {
            "meta": meta_text(answer["meta"]),
            "neighbors": [each | {"meta": meta_text(each["meta"])} for each in answer["neighbors"]],
            "scores": json.dumps(answer["scores"], ensure_ascii=False),
            "name_scores": json.dumps(answer["name_scores"], ensure_ascii=False),
        }

    return pa.Table.from_pylist(list(map(flat, answers)), SCHEMA)


@contextlib.contextmanager
def _parquet(path: Path) -> Iterator[Write]:
    waiting: list[dict[str, Any]] = []

    def flush() -> None:
        writer.write_table(to_table(waiting))
        waiting.clear()

    def write(answer: dict[str, Any]) -> None:
        waiting.append(answer)
        if len(waiting) == 4096:
            flush()

    with pq.ParquetWriter(path, SCHEMA) as writer:
        yield write
        flush()


def as_cell(value: Any) -> Any:
    """A value that a spreadsheet will not run as a formula."""
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value
    return value


@contextlib.contextmanager
def _csv(path: Path) -> Iterator[Write]:
    # Excel reads UTF-8 only after a byte order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        yield lambda answer: writer.writerow(as_cell(answer.get(name)) for name in COLUMNS)
