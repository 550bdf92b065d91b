"""A table that lists image files and their labels."""

import contextlib
import functools
import io
import itertools
import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from raykb import storage
from raykb.errors import RaykbError
from raykb.records import Location, Record
from raykb.sources.columns import LABEL_NAMES, PATH_NAMES, Columns, matches, text
from raykb.sources.listing import MISSING, Reading, file_record
from raykb.sources.tables import Rows, separated

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")


def listing(file: storage.Entry, reading: Reading) -> Iterator[Record]:
    content = storage.read_text(file.address)
    if not content.strip():
        return
    parse = _separated if storage.suffix(file.address) in (".csv", ".tsv") else _json_lines
    header, rows = parse(file.address, content, reading)
    yield from records(file.address, Columns.find(file.address, header, reading), rows)


def records(source: str, columns: Columns, rows: Callable[[], Rows]) -> Iterator[Record]:
    for _ in _locations(source, columns, rows()):
        pass  # A bad row stops the run before any file is touched.
    locations = _locations(source, columns, rows())
    with ThreadPoolExecutor(16) as pool:
        while batch := list(itertools.islice(locations, 1024)):
            each = pool.map if storage.is_s3(batch[0].uri) else map
            yield from each(_look_up, batch)


def _locations(source: str, columns: Columns, rows: Rows) -> Iterator[Location]:
    for where, row in rows:
        path = text(row.get(columns.path or "")).strip()
        if not path or "\0" in path:
            raise RaykbError(
                f"{columns.file}, {where}: there is no path. Fill it in or drop the row."
            )
        if "/" not in path:
            path = path.replace("\\", "/")  # Written on Windows.
        try:
            uri = storage.resolve(path, os.path.dirname(columns.file))
        except RaykbError as error:
            raise RaykbError(f"{columns.file}, {where}: {error}") from None
        yield Location(source, uri, label=columns.label_of(row, where), meta=columns.meta_of(row))


def _look_up(location: Location) -> Record:
    file = storage.find(location.uri)
    if not file or file.is_folder:
        return Record(location, error=MISSING)
    return file_record(location.source, file, location.label, location.meta)


def _separated(file: str, content: str, reading: Reading) -> tuple[list[str], Callable[[], Rows]]:
    def likeness(cells: list[str]) -> int:
        paths = matches(cells, PATH_NAMES, reading.path_column)
        return 2 * bool(paths) + bool(matches(cells, LABEL_NAMES, reading.label_column))

    return separated(file, content, likeness)


def _json_lines(file: str, content: str, _: Reading) -> tuple[list[str], Callable[[], Rows]]:
    # Numbers stay as they were written: 1.10 is not 1.1.
    parse = functools.partial(json.loads, parse_int=str, parse_float=str, parse_constant=str)

    def rows() -> Rows:
        for number, line in enumerate(io.StringIO(content, newline=None), 1):
            if not line.strip():
                continue
            row = None
            with contextlib.suppress(json.JSONDecodeError):
                row = parse(line)
            if not isinstance(row, dict):
                raise RaykbError(
                    f"{file}, line {number}: JSON Lines needs one whole object a line."
                )
            yield f"line {number}", row

    return list(dict.fromkeys(name for _, row in rows() for name in row)), rows
