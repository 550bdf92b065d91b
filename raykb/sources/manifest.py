"""A table that lists image files and their labels."""

import contextlib
import io
import itertools
import json
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from raykb.errors import RaykbError
from raykb.io import storage
from raykb.records import Location, Record
from raykb.sources.columns import LABEL_NAMES, Columns, matches, parse_json, path_matches
from raykb.sources.listing import MISSING, SourceOptions, file_record
from raykb.sources.paths import Finder
from raykb.sources.tables import Rows, separated

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")


class Manifest(NamedTuple):
    address: str
    header: list[str]
    rows: Callable[[], Rows]
    path_column: str | None = None  # Set if the table itself says which column that is.
    folder: str | None = None  # Where relative paths start, for a table that is not a file.

    def columns(self, options: SourceOptions) -> Columns:
        return Columns.find(self.address, self.header, options, path=self.path_column)


def read(address: str, options: SourceOptions) -> Manifest:
    return parse(address, storage.read_text(address), options)


def parse(address: str, content: str, options: SourceOptions) -> Manifest:
    if storage.suffix(address) not in (".csv", ".tsv"):
        return _json_lines(address, content)

    def likeness(cells: list[str]) -> int:
        paths = path_matches(cells, options.path_column)
        return 2 * bool(paths) + bool(matches(cells, LABEL_NAMES, options.label_column))

    return Manifest(address, *separated(address, content, likeness))


def listing(manifest: Manifest, source: str, options: SourceOptions) -> Iterator[Record]:
    """A record for each row: its file, unread, or an error if that is missing."""
    if not manifest.header:
        return
    columns = manifest.columns(options)

    def all_paths() -> Iterator[str]:
        return (columns.path_of(row, where) for where, row in manifest.rows())

    def listed() -> Iterator[tuple[str, Location]]:
        for where, row in manifest.rows():
            path = columns.path_of(row, where)
            try:
                uri = finder.address(path)
            except RaykbError as error:
                raise RaykbError(f"{manifest.address}, {where}: {error}") from None
            label, meta = columns.label_of(row, where), columns.meta_of(row)
            yield path, Location(source, uri, label=label, meta=meta)

    folder = manifest.folder or os.path.dirname(manifest.address)
    finder = Finder(folder, options.images, all_paths)
    for _ in listed():
        pass  # A bad row stops the run before any file is touched.
    rows, found_any = listed(), False
    with ThreadPoolExecutor(16) as pool:
        while batch := list(itertools.islice(rows, 1024)):
            paths, locations = zip(*batch, strict=True)
            look_up = pool.map if storage.is_s3(locations[0].uri) else map
            found = [
                [file] if file else finder.respelled(path)
                for path, file in zip(paths, look_up(finder.as_written, paths), strict=True)
            ]
            found_any = found_any or any(found)
            missing = MISSING if found_any else MISSING + _advice(columns)
            for location, files in zip(locations, found, strict=True):
                yield _record(location, files) if files else Record(location, error=missing)


def _advice(columns: Columns) -> str:
    """What to tell the user when none of a table's files has been found."""
    return (
        f". Name the folder that holds the files of column {columns.path!r} with --images, "
        "or another column with --path-column."
    )


def _record(location: Location, files: list[storage.Entry]) -> Record:
    if len(files) > 1:
        both = f"{files[0].address} or {files[1].address}"
        return Record(location, error=f"it may be {both}; write its whole path")
    return file_record(location.source, files[0], location.label, location.meta)


def _json_lines(address: str, content: str) -> Manifest:
    def rows() -> Rows:
        for number, line in enumerate(io.StringIO(content, newline=None), 1):
            if not line.strip():
                continue
            row = None
            with contextlib.suppress(json.JSONDecodeError):
                row = parse_json(line)
            if not isinstance(row, dict):
                raise RaykbError(
                    f"{address}, line {number}: JSON Lines needs one whole object a line."
                )
            yield f"line {number}", row

    return Manifest(address, list(dict.fromkeys(name for _, row in rows() for name in row)), rows)
