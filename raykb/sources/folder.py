"""A folder whose subfolders name the classes."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from raykb import images, storage
from raykb.errors import RaykbError
from raykb.records import Record, clean_label
from raykb.sources.listing import Reading, file_record

_SPLITS = ("train", "training", "test", "testing", "val", "valid", "validation")


def listing(root: str, reading: Reading, passed_over: Counter[str]) -> Iterator[Record]:
    if reading.reads_labels:
        _refuse_splits(root, reading)
    for file, folders in _walk(root, (), frozenset()):
        if (suffix := storage.suffix(file.address)) not in images.SUFFIXES:
            passed_over[suffix] += 1
            continue
        names = folders[: reading.label_depth] or (os.path.basename(root),)
        yield file_record(root, file, reading.label_from("/".join(map(clean_label, names))))


def single_file(file: storage.Entry, reading: Reading) -> Record:
    parent = os.path.basename(os.path.dirname(file.address))
    return file_record(file.address, file, reading.label_from(parent))


def _walk(
    folder: str, names: tuple[str, ...], above: frozenset[str]
) -> Iterator[tuple[storage.Entry, tuple[str, ...]]]:
    real = folder if storage.is_s3(folder) else os.path.realpath(folder)
    if real in above:  # A link back to an enclosing folder.
        return
    for entry in storage.children(folder):
        if entry.is_folder:
            yield from _walk(entry.address, (*names, entry.name), above | {real})
        else:
            yield entry, names


def _refuse_splits(root: str, reading: Reading) -> None:
    folders = [entry for entry in storage.children(root) if entry.is_folder]
    splits = [entry for entry in folders if entry.name.lower() in _SPLITS]
    if len(splits) == 1 and len(folders) > 1:
        # Beside other classes, one folder of images called "train" is a class of vehicles.
        nested = any(entry.is_folder for entry in storage.children(splits[0].address))
        if not nested or reading.label_depth:
            return
    if splits:
        wants_training = not reading.command.startswith("raykb eval")
        splits.sort(key=lambda entry: entry.name.lower().startswith("train") != wants_training)
        names = " and ".join(f"{entry.name}/" for entry in splits)
        raise RaykbError(
            f"{root} holds {names}, which would become labels. "
            f"Did you mean: {reading.command} {shlex.quote(splits[0].address)}"
        )


def refuse_split_shards(root: str, shards: Sequence[storage.Entry]) -> None:
    words = {word for shard in shards for word in re.split("[^a-z]+", shard.name.lower())}
    if len(splits := [split for split in _SPLITS if split in words]) > 1:
        raise RaykbError(
            f"{root} holds {' and '.join(splits)} files, which would be mixed. "
            "Name the files of one split."
        )
