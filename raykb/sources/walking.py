"""The files below a folder, at any depth."""

import os
from collections.abc import Callable, Iterator

from raykb.io import images, storage


def is_image(file: storage.Entry) -> bool:
    return not file.is_folder and storage.suffix(file.address) in images.SUFFIXES


def walk(
    root: str, list_folder: Callable[[str], list[storage.Entry]] = storage.children
) -> Iterator[tuple[storage.Entry, tuple[str, ...]]]:
    """Each file, with the names of the folders between `root` and it."""

    def below(
        folder: str, names: tuple[str, ...], above: frozenset[str]
    ) -> Iterator[tuple[storage.Entry, tuple[str, ...]]]:
        real = folder if storage.is_s3(folder) else os.path.realpath(folder)
        if real in above:  # A link back to an enclosing folder.
            return
        for entry in list_folder(folder):
            if entry.is_folder:
                yield from below(entry.address, (*names, entry.name), above | {real})
            else:
                yield entry, names

    return below(root, (), frozenset())
