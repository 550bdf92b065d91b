"""Reads CSV and TSV as people save them: with any usual separator, titles and empty rows."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from raykb.errors import RaykbError

_SEPARATORS = ",\t;|"
_TITLE_ROWS = 50
# A cell of a TSV that starts with a quotation mark. Spreadsheets put marks around a cell that has a
# tab or a line break. Most programs write a mark as it is, and then it must not join two rows.
_QUOTED_CELL = re.compile(
    r"""(?<![^\t\r\n])\ *
    (?: "(?:(?:[^"\t]|"")*+|(?:[^"\r\n]|"")*+)"(?![^\t\r\n]) | (?P<literal>"[^\t\r\n]*) )""",
    re.VERBOSE,
)

Rows = Iterator[tuple[str, Mapping[str, Any]]]  # Each with its place in the file, for messages.


def _requoted(cell: re.Match[str]) -> str:
    """Escapes the quotation marks of a cell in which they are only text."""
    return '"' + cell["literal"].replace('"', '""') + '"' if cell["literal"] else cell[0]


def _cells(
    file: str, content: str, separator: str, *, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that is not empty, with the number of its first line."""
    if separator == "\t" and '"' in content:
        content = _QUOTED_CELL.sub(_requoted, content)
    lines = io.StringIO(content, newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    start = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield start, [cell.strip() for cell in cells]
            start = reader.line_num + 1
    except csv.Error as error:
        raise RaykbError(f"{file}, line {start}: {error}. Check its quotation marks.") from None


def separated(
    file: str, content: str, likeness: Callable[[list[str]], int]
) -> tuple[list[str], Callable[[], Rows]]:
    """The header, and the rows below it. `likeness` says how much like the header a row looks."""

    def fitness(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, line, cells = candidate
        return likeness(cells), min(len(cells), 2), -line

    # The header is the first row that, with some separator, names the columns.
    candidates = [
        (separator, *row)
        for separator in _SEPARATORS
        for row in itertools.islice(
            _cells(file, content[:100_000], separator, strict=False), _TITLE_ROWS
        )
    ]
    separator, header_line, header = max(candidates, key=fitness, default=(",", 0, []))

    def rows() -> Rows:
        for line, cells in _cells(file, content, separator, strict=True):
            if line <= header_line or cells == header:
                continue
            if any(cells[len(header) :]):
                raise RaykbError(
                    f"{file}, line {line}: more cells than the header has. "
                    f"Put quotation marks around a value that holds {separator!r}."
                )
            yield f"line {line}", dict(itertools.zip_longest(header, cells[: len(header)]))

    return header, rows
