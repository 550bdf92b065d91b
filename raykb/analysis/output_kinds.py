"""The kinds of file that raykb writes, and how to recognise each by its first bytes."""

import codecs
import json
import re

from raykb.analysis import sheet
from raykb.analysis.overwriting import OutputKind, first_bytes, parquet_schema
from raykb.bank.export import is_export
from raykb.io import answer_files, storage

_LONGEST_LINE = 2**24  # An answer may list 1,000 neighbors with their meta.


def _first_line(address: str) -> bytes:
    start = first_bytes(address, _LONGEST_LINE).removeprefix(codecs.BOM_UTF8)
    return start.partition(b"\n")[0].strip()


def _first_fields(address: str) -> set[str]:
    """The keys on the first line of a JSON Lines file. Empty for any other file."""
    try:
        row = json.loads(_first_line(address))
    except ValueError:
        return set()
    return set(row) if isinstance(row, dict) else set()


def _is_answers(address: str) -> bool:
    """True for a file of answers, unless a person has added a column of their own to it."""
    if storage.suffix(address) == ".parquet":
        fields = set(parquet_schema(address).names)
    elif storage.suffix(address) == ".csv":
        fields = set(_first_line(address).decode(errors="replace").split(","))
    else:
        fields = _first_fields(address)
        if fields == {"uri", "error"}:  # The first query could not be read.
            return True
    return {"uri", "label", "unknown", "neighbors"} <= fields <= set(answer_files.COLUMNS)


def _page(name: str, title: str) -> OutputKind:
    """A kind of HTML page, recognised by a regular expression for its title."""
    pattern = re.compile(f"<title>{title} · raykb</title>".encode(), re.DOTALL)
    return OutputKind(
        name, (".html", ".htm"), lambda address: bool(pattern.search(first_bytes(address, 2**13)))
    )


ANSWERS = OutputKind("file of answers", (".parquet", ".csv", ".jsonl"), _is_answers)
EXPORT = OutputKind("export", (".parquet",), lambda address: is_export(parquet_schema(address)))
AUDIT = OutputKind("audit", (".csv",), sheet.is_audit)
LOG = OutputKind("log of answers", (), lambda address: "query_id" in _first_fields(address))
REPORT = _page("report", "Answers from .*")
CURVES = _page("report of continual", "Continual learning")
