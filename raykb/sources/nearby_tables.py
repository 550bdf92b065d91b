"""Whether a file that lies among images lists them, even if it can't be read as it is."""

import itertools
import json
import re
from collections.abc import Iterable

from raykb.errors import RaykbError, StorageError
from raykb.io import storage
from raykb.sources import manifest, parquet
from raykb.sources.columns import name_text, path_matches, plain
from raykb.sources.listing import SourceOptions
from raykb.sources.manifest import Manifest
from raykb.sources.paths import file_name, folded, short_names

SUFFIXES = (*manifest.SUFFIXES, ".parquet")
_ROWS_TRIED = 1000
# Files that hold labels, to judge by their names, in a format that is not read.
_OTHER_FORMATS = re.compile(
    r"(.*[^a-z])?(labels?|annotations?)([^a-z].*)?\.(json|txt|xml|xlsx?|ods)|metadata\.(xlsx?|ods)"
)
_SPREADSHEETS = (".xls", ".xlsx", ".ods")
# Columns by which raykb's own answers and audit sheets are known. Their labels are guesses.
_OUTPUTS = ({"confidence", "unknown", "neighbors"}, {"suggested", "flagged", "decision"})


def may_be_table(file: storage.Entry) -> bool:
    is_named = storage.suffix(file.address) in SUFFIXES or _OTHER_FORMATS.fullmatch(
        file.name.lower()
    )
    return bool(file.size and is_named)


def names_of(images: Iterable[storage.Entry]) -> set[str]:
    """Every name by which a table might list one of these images."""
    return {folded(name) for file in images for name in short_names(file)}


def read(file: storage.Entry, options: SourceOptions) -> Manifest | None:
    """The file as a table of paths. None if it holds images or vectors."""
    suffix = storage.suffix(file.address)
    if suffix not in SUFFIXES:
        raise RaykbError(
            f"{file.address} seems to hold labels. Save it as CSV with a path and a label column."
        )
    if suffix == ".parquet":
        return parquet.as_manifest(file, options)
    return manifest.read(file.address, options)


def header_if_listing(
    file: storage.Entry, names: set[str], options: SourceOptions
) -> Manifest | None:
    """The file as a table if it lists images with those names, and otherwise None.

    The file may be damaged or in a format that is not read, so only the header can be relied on.
    """
    suffix, table = storage.suffix(file.address), Manifest(file.address, [], lambda: iter(()))
    if suffix in _SPREADSHEETS:
        return table  # There is only its name to go by.
    try:
        found = _roughly_read(file, options)
        if not found:
            return None
        table = found
        is_output = any(columns <= set(map(plain, table.header)) for columns in _OUTPUTS)
        return table if not is_output and _lists_any(table, names, options) else None
    except StorageError:
        raise
    except RaykbError:
        return table if suffix != ".parquet" and _mentions_any(file, names) else None


def _roughly_read(file: storage.Entry, options: SourceOptions) -> Manifest | None:
    """As `read`, but it puts up with bytes that are not text."""
    if storage.suffix(file.address) not in manifest.SUFFIXES:
        return read(file, options)
    return manifest.parse(file.address, _rough_text(file), options)


def _rough_text(file: storage.Entry) -> str:
    data = storage.read(file.address)
    return data.decode(json.detect_encoding(data), errors="replace")


def _mentions_any(file: storage.Entry, names: set[str]) -> bool:
    """True if the text has the whole name of one of those images."""
    words = re.finditer(r"""[^\s,;|"'<>/\\]+""", _rough_text(file))
    return any("." in name and name in names for name in (folded(word[0]) for word in words))


def _lists_any(table: Manifest, names: set[str], options: SourceOptions) -> bool:
    """True if one of the first rows names one of those images."""
    path_columns = [table.path_column, *path_matches(table.header, options.path_column)]
    rows = (row.items() for _, row in itertools.islice(table.rows(), _ROWS_TRIED))
    # In a table without a header, the first row has been taken for one.
    cells = itertools.chain(
        (("", name) for name in table.header), itertools.chain.from_iterable(rows)
    )
    for column, cell in cells:
        name = folded(file_name(name_text(cell)))
        # In another column, 7 need not mean 7.jpg, nor the label hat mean hat.jpg.
        is_path = column in path_columns or "." in name
        if name in names and (is_path or not (any(path_columns) or name.isdigit())):
            return True
    return False
