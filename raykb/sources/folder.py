"""A folder whose subfolders name the classes, unless a table in it does."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence

from raykb.errors import RaykbError
from raykb.io import storage
from raykb.records import Record, clean_label
from raykb.sources import folder_tables, nearby_tables
from raykb.sources.listing import SourceOptions, file_record
from raykb.sources.manifest import Manifest
from raykb.sources.walking import is_image, walk

_SPLITS = ("train", "training", "test", "testing", "val", "valid", "validation")
_SPLIT_WORD = re.compile(f"(?<![a-z])({'|'.join(_SPLITS)})(?![a-z])")
# What may stand beside that word in the name of a split, as in train_images or val2017.
_FILLER = re.compile(r"([\W\d_]|images?|imgs?|data|set|seg|v)*")


def listing(
    root: str, options: SourceOptions, children: Sequence[storage.Entry]
) -> Iterator[Record | storage.Entry]:
    """Goes through those children of `root`. An image gives a record, and any other file itself."""
    for part in parts(root, options, children):
        if isinstance(part, Manifest):
            yield from folder_tables.listing(part, root, options)
        elif is_image(part[0]):
            file, folders = part
            label = "/".join(map(clean_label, folders or (os.path.basename(root),)))
            yield file_record(root, file, options.label_from(label))
        else:
            yield part[0]


def parts(
    root: str, options: SourceOptions, children: Sequence[storage.Entry]
) -> Iterator[Manifest | tuple[storage.Entry, tuple[str, ...]]]:
    """As `walk`, but where a table labels a folder it gives that table and nothing below it."""
    tables: dict[str, Manifest] = {}

    def list_folder(folder: str) -> list[storage.Entry]:
        entries = list(children) if folder == root else storage.children(folder)
        if not options.reads_labels:
            return entries
        table = folder_tables.find(folder, entries, options, is_source=folder == root)
        if table:
            tables[table.address] = table
            return [entry for entry in entries if entry.address == table.address]
        return entries

    for file, folders in walk(root, list_folder):
        yield tables.pop(file.address, (file, folders))


def single_file(file: storage.Entry, options: SourceOptions) -> Record:
    parent = os.path.basename(os.path.dirname(file.address))
    return file_record(file.address, file, options.label_from(parent))


def _is_split(name: str) -> bool:
    """True for a name such as train, test_images or val2017."""
    rest, found = _SPLIT_WORD.subn("", name.lower())
    return found == 1 and bool(_FILLER.fullmatch(rest))


def refuse_layouts(root: str, entries: Sequence[storage.Entry], options: SourceOptions) -> None:
    """Refuses a folder whose subfolders would become labels, although they are no classes."""
    if options.reads_labels:
        _refuse_splits(root, entries, options)
        _refuse_download_folders(root, entries, options)


def _refuse_splits(root: str, entries: Sequence[storage.Entry], options: SourceOptions) -> None:
    folders = [entry for entry in entries if entry.is_folder]
    splits = [entry for entry in folders if _is_split(entry.name)]
    if len({_SPLIT_WORD.findall(entry.name.lower())[0] for entry in splits}) < 2:
        # test_1/ and test_2/ may well be classes.
        splits = [entry for entry in splits if entry.name.lower() in _SPLITS]
    if len(splits) == 1 and len(folders) > 1:
        # Beside other classes, one folder of images called "train" is a class of vehicles.
        nested = any(entry.is_folder for entry in storage.children(splits[0].address))
        if not nested or options.label_depth:
            return
    if not splits:
        return
    wants_training = not options.suggested_command.startswith("raykb eval")
    splits.sort(key=lambda entry: ("train" in entry.name.lower()) != wants_training)
    source = shlex.quote(splits[0].address)
    word = _SPLIT_WORD.findall(splits[0].name.lower())[0]
    for entry in entries:  # On Kaggle, the labels are in a table beside the folder.
        stem, suffix = os.path.splitext(entry.name.lower())
        if suffix in nearby_tables.SUFFIXES and stem in (word, f"{word}_labels", "labels"):
            source = f"{shlex.quote(entry.address)} --images {shlex.quote(splits[0].address)}"
    names = " and ".join(f"{entry.name}/" for entry in splits)
    raise RaykbError(
        f"{root} holds {names}, which would become labels. "
        f"Did you mean: {options.suggested_command} {source}"
    )


def _refuse_download_folders(
    root: str, entries: Sequence[storage.Entry], options: SourceOptions
) -> None:
    """img2dataset saves loose images in numbered folders, each with two files beside it."""
    names = {entry.name for entry in entries}
    folders = (entry.name for entry in entries if entry.is_folder)
    if any({f"{name}.parquet", f"{name}_stats.json"} <= names for name in folders):
        folder = shlex.quote(root)
        raise RaykbError(
            f"{root} holds img2dataset's numbered folders, which would become labels. Did you "
            f"mean: {options.suggested_command} {folder}/*.parquet "
            f"--path-column key --images {folder}"
        )


def refuse_split_shards(root: str, shards: Sequence[storage.Entry]) -> None:
    words = {word for shard in shards for word in _SPLIT_WORD.findall(shard.name.lower())}
    splits = [split for split in _SPLITS if split in words]
    if len(splits) > 1:
        raise RaykbError(
            f"{root} holds {' and '.join(splits)} files, which would be mixed. "
            "Name the files of one split."
        )
