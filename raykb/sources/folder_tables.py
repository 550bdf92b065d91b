"""Tables that lie in a folder and give its images their labels."""

import dataclasses
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Sequence

from raykb import storage
from raykb.errors import RaykbError, StorageError
from raykb.records import Record
from raykb.sources import manifest, parquet
from raykb.sources.columns import name_text, path_matches, plain
from raykb.sources.listing import Reading, file_record
from raykb.sources.manifest import Manifest
from raykb.sources.paths import file_name, folded, short_names
from raykb.sources.walking import is_image, walk

SUFFIXES = (*manifest.SUFFIXES, ".parquet")
_ROWS_TRIED = 1000
# Files that hold labels, to judge by their names, in a format that is not read.
_OTHER_FORMATS = re.compile(
    r"(.*[^a-z])?(labels?|annotations?)([^a-z].*)?\.(json|txt|xml|xlsx?|ods)|metadata\.(xlsx?|ods)"
)
# Columns by which raykb's own answers and audit sheets are known. Their labels are guesses.
_OUTPUTS = ({"confidence", "unknown", "neighbors"}, {"suggested", "flagged", "decision"})


def find(
    folder: str, entries: Sequence[storage.Entry], reading: Reading, *, is_source: bool
) -> Manifest | None:
    """The table among a folder's entries that labels the images below it, if there is one.

    Where subfolders could name the classes, only Hugging Face's `metadata` table overrules them,
    or a table with a column that the user named. Where they could not, any table that lists the
    images is taken, or refused if it can't be used.
    """
    files = [entry for entry in entries if entry.size and not is_image(entry)]
    tables = [file for file in files if storage.suffix(file.address) in SUFFIXES]
    tables += [file for file in files if _OTHER_FORMATS.fullmatch(file.name.lower())]
    is_needed = is_source and bool(tables) and _has_one_class(folder)
    is_asked_for = is_source and bool(reading.label_column or reading.path_column)
    if not is_needed and not is_asked_for:
        tables = [file for file in tables if _stem(file) == "metadata"]
    images = (file for file, _ in walk(folder) if is_image(file)) if tables else ()
    names = {folded(name) for file in images for name in short_names(file)}
    usable, problems = [], []
    for file in tables if names else ():
        if _stem(file) in names:
            continue  # It describes the one image of that name.
        try:
            if table := _labelling(file, names, reading):
                usable.append(table)
        except StorageError:
            raise
        except RaykbError as error:
            problems.append(error)
    if len(usable) > 1:
        listed = " and ".join(os.path.basename(table.address) for table in usable[:3])
        raise RaykbError(
            f"In {folder}, {listed} each give labels. Name the one to use: "
            f"{reading.command} {shlex.quote(usable[0].address)} --images {shlex.quote(folder)}"
        )
    # Beside class folders, a table that gives no labels only describes the images.
    if problems and is_needed and not usable:
        raise RaykbError(f"{problems[0]} Or give all images in {folder} one label, with --label.")
    return usable[0] if usable else None


def listing(table: Manifest, source: str, reading: Reading) -> Iterator[Record | storage.Entry]:
    """What the table lists, a rejection for each image that it leaves out, and other files."""
    folder, name = os.path.split(table.address)
    listed = {table.address}
    for record in manifest.listing(table, source, dataclasses.replace(reading, images=folder)):
        listed.add(record.location.uri)
        yield record
    reason = f"{name} gives it no label; list it there, or name that table as the source"
    for file, _ in walk(folder):
        if file.address in listed:
            continue
        if is_image(file):
            record = file_record(source, file, "")
            yield Record(record.location, error=record.error or reason)
        else:
            yield file


def _stem(file: storage.Entry) -> str:
    return folded(os.path.splitext(file.name)[0])


def _has_one_class(folder: str) -> bool:
    """True if the folder has images, and they all lie side by side."""
    places = itertools.groupby(names for file, names in walk(folder) if is_image(file))
    return len(list(itertools.islice(places, 2))) == 1


def _labelling(file: storage.Entry, names: set[str], reading: Reading) -> Manifest | None:
    """The table, if it lists images of those names. Raises if it does, but gives no labels."""
    suffix = storage.suffix(file.address)
    if suffix not in SUFFIXES:
        raise RaykbError(
            f"{file.address} seems to hold labels. Save it as CSV with a path and a label column."
        )
    table = (
        parquet.as_manifest(file, reading)
        if suffix == ".parquet"
        else manifest.read(file.address, reading)
    )
    if not table or any(columns <= set(map(plain, table.header)) for columns in _OUTPUTS):
        return None
    if _lists_any(table, names, reading):
        table.columns(reading)
        return table
    if _stem(file) == "metadata":
        raise RaykbError(f"{file.address} lists none of the images beside it. Mend its paths.")
    return None


def _lists_any(table: Manifest, names: set[str], reading: Reading) -> bool:
    """True if one of the first rows names one of those images."""
    path_columns = [table.path_column, *path_matches(table.header, reading.path_column)]
    rows = (row.items() for _, row in itertools.islice(table.rows(), _ROWS_TRIED))
    # In a table without a header, the first row has been taken for one.
    cells = itertools.chain((("", name) for name in table.header), *rows)
    for column, cell in cells:
        name = folded(file_name(name_text(cell)))
        # In another column, 7 may be anything, and need not mean 7.jpg.
        if name in names and (column in path_columns or not name.isdigit()):
            return True
    return False
