"""Tables that lie in a folder and give its images their labels."""

import dataclasses
import enum
import os
import re
import shlex
from collections.abc import Iterator, Sequence

from raykb.errors import RaykbError, StorageError
from raykb.io import storage
from raykb.records import Record, clean_label, is_under
from raykb.sources import manifest, nearby_tables
from raykb.sources.columns import LABEL_NAMES, PATH_NAMES, matches, name_text, path_matches, plain
from raykb.sources.listing import SourceOptions, file_record
from raykb.sources.manifest import Manifest
from raykb.sources.nearby_tables import header_if_listing, names_of
from raykb.sources.paths import file_name, folded
from raykb.sources.walking import is_image, walk

FOLDER_NAMES = "folder"  # As the label column, it says that no table gives the labels.
_IMAGES = re.compile("images?|imgs?")
# Names of folders that are evidently no class: train, images, val2017, raw_data.
_NO_CLASS = re.compile(
    r"((train|training|test|testing|val|valid|validation|images?|imgs?|photos?|pictures?|pics"
    r"|data|set|files|all|raw|jpe?g|png)[\W\d_]*)+"
)

_Images = list[tuple[storage.Entry, tuple[str, ...]]]  # As `walk` gives them.


class _Role(enum.Enum):
    LABELS = enum.auto()  # The table gives the images their labels.
    DOUBTFUL = enum.auto()  # It may, but so may the folders. The user must choose.
    STRAY = enum.auto()  # It only happens to lie there.


def find(
    folder: str, entries: Sequence[storage.Entry], options: SourceOptions, *, is_source: bool
) -> Manifest | None:
    """The table among a folder's entries that labels the images below it, if there is one."""
    files = [
        file
        for file in entries
        if nearby_tables.may_be_table(file) and (is_source or _stem(file) == "metadata")
    ]
    if not files or options.label_column == FOLDER_NAMES:
        return None
    images = [(file, folders) for file, folders in walk(folder) if is_image(file)]
    names = names_of(file for file, _ in images)
    usable, problems = [], []
    # Usual and short names come first, so that a message suggests the table and not its backup.
    files.sort(key=lambda file: (_stem(file) not in ("labels", "metadata"), len(file.name)))
    for file in files if images else ():
        # A table with the name of an image describes that one image.
        listed = None if _stem(file) in names else header_if_listing(file, names, options)
        if not listed:
            continue
        try:
            role = _role(file, listed, images, options, is_source=is_source)
            table = None if role is _Role.STRAY else nearby_tables.read(file, options)
            if not table:
                continue
            column = table.columns(options).label or ""
        except StorageError:
            raise
        except RaykbError as error:
            problems.append(f"{error} Or")
            continue
        if role is _Role.LABELS:
            usable.append(table)
        else:
            problems.append(
                f"{file.address} gives labels, but so may the names of folders. To use the table, "
                f"give --label-column {shlex.quote(column)}. Or"
            )
    if len(usable) > 1:
        several = " and ".join(os.path.basename(table.address) for table in usable[:3])
        raise RaykbError(
            f"In {folder}, {several} each give labels. Keep only one there, or name it: "
            f"{options.suggested_command} {shlex.quote(usable[0].address)} "
            f"--images {shlex.quote(folder)}"
        )
    if problems and not usable:
        raise RaykbError(
            f"{problems[0]} take the labels from the names of folders, with --label-column "
            f"{FOLDER_NAMES}, or give all images one label, with --label."
        )
    return usable[0] if usable else None


def listing(
    table: Manifest, source: str, options: SourceOptions
) -> Iterator[Record | storage.Entry]:
    """What the table lists, a rejection for each image that it leaves out, and other files."""
    folder, name = os.path.split(table.address)
    listed = {table.address}
    for record in manifest.listing(table, source, dataclasses.replace(options, images=folder)):
        listed.add(record.location.uri)
        # A subfolder's table speaks only for that folder, which a worker may be listing alone.
        if folder != source and not is_under(record.location.uri, folder):
            raise RaykbError(
                f"{table.address} lists {record.location.uri}, which is outside its folder. "
                "Name that table as the source, or drop the row."
            )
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


def _role(
    file: storage.Entry,
    table: Manifest,
    images: _Images,
    options: SourceOptions,
    *,
    is_source: bool,
) -> _Role:
    """Decides whether a table that lists some of the images gives their labels."""
    labels = matches(table.header, LABEL_NAMES, options.label_column)
    paths = path_matches(table.header, options.path_column)
    if (options.label_column or options.path_column) and labels and (paths or table.path_column):
        return _Role.LABELS
    places = {folders for _, folders in images}
    own_name, *subfolders = os.path.basename(os.path.dirname(file.address)), *min(places)
    is_no_class = is_source and all(
        _NO_CLASS.fullmatch(name.lower()) for name in subfolders or [own_name]
    )
    if is_no_class and len(places) == 1:
        return _Role.LABELS
    if not labels or not (paths or table.path_column):
        return _Role.STRAY

    # A column called id need not name files, and one called category need not hold labels.
    names_files = bool(table.path_column or matches(table.header, PATH_NAMES, chosen=None))
    says_label = _stem(file) == "labels" or plain(labels[0]).startswith(("label", "class"))
    loose = (image for image, folders in images if all(map(_IMAGES.fullmatch, folders)))
    loose_names = names_of(loose) if is_source else set()  # Of images in no class folder.
    if loose_names and header_if_listing(file, loose_names, options):
        if names_files and says_label:
            return _Role.LABELS
        return _Role.DOUBTFUL if names_files or says_label or is_no_class else _Role.STRAY
    if _stem(file) == "metadata" and names_files and plain(labels[0]) == "label":
        return _role_beside_classes(file, images, options)
    has_one_class = is_source and len(places) == 1 and names_files and says_label
    return _Role.DOUBTFUL if has_one_class else _Role.STRAY


def _role_beside_classes(file: storage.Entry, images: _Images, options: SourceOptions) -> _Role:
    """Hugging Face's table overrules the names of folders if it lists every image."""
    table = nearby_tables.read(file, options)
    if not table:
        return _Role.STRAY
    columns, listed, agrees = table.columns(options), set(), True
    for where, row in table.rows():
        path = os.path.join(os.path.dirname(file.address), columns.path_of(row, where))
        listed.add(folded(file_name(path)))
        label = clean_label(name_text(row.get(columns.label or "")))
        agrees &= label in ("", clean_label(os.path.basename(os.path.dirname(path))))
    if all(listed & names_of([image]) for image, _ in images):
        return _Role.LABELS
    return _Role.STRAY if agrees else _Role.DOUBTFUL
