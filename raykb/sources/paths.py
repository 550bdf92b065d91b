"""Finding the file that a table's row means, however its path is spelled."""

import functools
import os
import re
import unicodedata
import urllib.parse
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from raykb.errors import StorageError
from raykb.io import storage
from raykb.sources.walking import is_image, walk

_Index = dict[str, list[storage.Entry]]


def file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def folded(name: str) -> str:
    """Equal for names that Windows or macOS takes for the same, or a spreadsheet: 007 and 7.0."""
    name = unicodedata.normalize("NFC", name.strip().lower())
    number = re.fullmatch(r"([0-9]+)(\.0+)?", name)
    return (number[1].lstrip("0") or "0") if number else name


def short_names(entry: storage.Entry) -> list[str]:
    """What a table may call a file: its name, and for an image also that without its suffix."""
    return [entry.name, os.path.splitext(entry.name)[0]] if is_image(entry) else [entry.name]


class Finder:
    """Relative paths start from the folder of `images`, if given, or else from `folder`."""

    def __init__(
        self, folder: str, images: str | None, all_paths: Callable[[], Iterable[str]]
    ) -> None:
        self._images = images
        self._starts = list(dict.fromkeys(filter(None, (images, folder))))
        self._all_paths = all_paths
        self._folders = functools.cache(self._find_folders)
        self._contents = functools.cache(_contents)

    def address(self, path: str) -> str:
        """Where the file would be expected first."""
        return storage.resolve(path, self._starts[0])

    def as_written(self, path: str) -> storage.Entry | None:
        """The file at exactly that path. Several threads may ask at once."""
        for start in self._starts:
            file = storage.find(storage.resolve(path, start))
            if file and not file.is_folder:
                return file
        return None

    def respelled(self, path: str) -> list[storage.Entry]:
        """The files that a path may mean, when there is none as it is written."""
        forward = path.strip("\"'").replace("\\", "/")
        for spelling in dict.fromkeys((forward, urllib.parse.unquote(forward))):
            if not spelling or "\0" in spelling:
                continue
            for found in self._guesses(spelling):
                if files := self._fitting(file_name(spelling), found):
                    return files
        return []

    def _guesses(self, path: str) -> Iterator[list[storage.Entry]]:
        """Lists of entries that the path may mean, the most literal first."""
        for start in self._starts:
            yield self._named(storage.resolve(path, start))
        if storage.is_s3(path):
            return
        parts = os.path.normpath(path.removeprefix("file://")).strip("/").split("/")
        is_absolute = bool(re.match("/|[a-zA-Z]:/|file://", path))
        for start in self._starts:
            # The path may start from the folder above, or have a slash in front.
            if is_absolute:
                yield self._named(storage.resolve("./" + "/".join(parts), start))
            elif len(parts) > 1 and parts[0] == os.path.basename(start):
                yield self._named(storage.resolve("./" + "/".join(parts[1:]), start))
        if not self._images:
            return
        yield self._by_ending.get(folded("/".join(parts)), [])
        if is_absolute and not self._folders(os.path.dirname(self.address(path))):
            # It was written on another machine. The folder of images holds its last parts.
            while parts and folded(parts[0]) not in self._contents(self._images):
                del parts[0]
            if parts:
                yield self._named(storage.resolve("./" + "/".join(parts), self._images))

    def _fitting(self, name: str, found: list[storage.Entry]) -> list[storage.Entry]:
        files = [entry for entry in found if not entry.is_folder]
        # A row for a missing A.jpg must not take the a.jpg that another row lists.
        return [file for file in files if name in short_names(file)] or [
            file for file in files if self._listed_names.isdisjoint(short_names(file))
        ]

    @functools.cached_property
    def _listed_names(self) -> set[str]:
        return set(map(file_name, self._all_paths()))

    @functools.cached_property
    def _by_ending(self) -> _Index:
        """The files in the folder of images, under every ending of their paths."""
        index: _Index = defaultdict(list)
        for file, folders in walk(self._images) if self._images else ():
            for name in short_names(file):
                for first in range(len(folders) + 1):
                    index[folded("/".join((*folders[first:], name)))].append(file)
        return index

    def _named(self, address: str) -> list[storage.Entry]:
        """The entries whose address is that one, apart from what `folded` ignores."""
        parent, name = os.path.split(address)
        if not name or parent == "s3:":
            return []
        indexes = map(self._contents, self._folders(parent))
        return [entry for index in indexes for entry in index.get(folded(name), ())]

    def _find_folders(self, address: str) -> list[str]:
        """The folder at an address, or else those that differ from it only in spelling."""
        exact = storage.find(address)
        found = [exact] if exact else self._named(address)
        return [entry.address for entry in found if entry.is_folder]


def _contents(folder: str) -> _Index:
    """A folder's entries by their folded names."""
    index: _Index = defaultdict(list)
    try:
        for entry in storage.children(folder):
            for name in short_names(entry):
                index[folded(name)].append(entry)
    except StorageError:
        if storage.is_s3(folder):
            raise
        # A local folder may let its files be read without letting them be listed.
    return index
