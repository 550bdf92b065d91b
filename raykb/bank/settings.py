"""What a version says of the bank as a whole. It is a small JSON file that the schema names.

The schema holds only the file's name. Lance copies the schema into every data file, where a purge
could not erase a class's old name.
"""

import dataclasses
import functools
import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from raykb.io import storage

FOLDER = "_settings"
_KEY = b"raykb.settings"


@dataclass(frozen=True)
class IndexSetting:
    """Which index a version uses, and how hard a query searches it for the default vote's k."""

    name: str
    encoder: str  # The digest of the fingerprint that it was made for.
    lists: int  # How many lists a query looks into.
    candidates: int  # How many samples a query scores exactly.
    samples: int  # The size of the bank when those two were chosen.
    recall: float  # The recall that they reached then.


@dataclass(frozen=True)
class Description:
    """A person's words for a class."""

    text: str
    awaits_images: bool  # It made the class, which can be an answer although it has no sample.


@dataclass(frozen=True)
class BankSettings:
    # From the label that a source gives to what a person has since called that class.
    renames: Mapping[str, str] = field(default_factory=dict)
    index: IndexSetting | None = None
    descriptions: Mapping[str, Description] = field(default_factory=dict)  # By label.
    text_files: tuple[str, ...] = ()  # Paths within the bank. See `class_texts`.

    def with_texts(
        self, descriptions: Mapping[str, Description], files: tuple[str, ...]
    ) -> "BankSettings":
        return dataclasses.replace(self, descriptions=descriptions, text_files=files)

    def with_rename(self, old: str, new: str) -> "BankSettings":
        """Labels that had been renamed to the old name follow it, and so does its description."""
        renames = {old: old, **self.renames}
        renames = {given: new if now == old else now for given, now in renames.items()}
        differing = {given: now for given, now in sorted(renames.items()) if given != now}
        descriptions = dict(self.descriptions)
        if description := descriptions.pop(old, None):
            descriptions.setdefault(new, description)
        return dataclasses.replace(self, renames=differing, descriptions=descriptions)


def path_in(columns: pa.Schema) -> str | None:
    """The settings file within the bank. A version with the default settings has none."""
    name = columns.metadata.get(_KEY)
    return f"{FOLDER}/{name.decode()}" if name else None


@functools.lru_cache(8)  # A file never changes, and most versions share theirs with the one before.
def read(address: str) -> BankSettings:
    values = json.loads(storage.read(address))
    described = values["descriptions"]
    return BankSettings(
        renames=values["renames"],
        index=values["index"] and IndexSetting(**values["index"]),
        descriptions={label: Description(**each) for label, each in described.items()},
        text_files=tuple(values["text_files"]),
    )


def files_of(root: str, columns: pa.Schema) -> list[str]:
    """The paths within the bank of a version's settings, and of the files that those list."""
    path = path_in(columns)
    return [path, *read(f"{root}/{path}").text_files] if path else []


def write(root: str, settings: BankSettings, columns: pa.Schema) -> pa.Schema:
    """Writes a new file. Returns the schema that names it, for the caller to commit."""
    metadata = {key: value for key, value in columns.metadata.items() if key != _KEY}
    if settings != BankSettings():
        name = f"{uuid.uuid4().hex}.json"
        with storage.replacing(f"{root}/{FOLDER}/{name}") as file:
            file.write_bytes(json.dumps(dataclasses.asdict(settings), ensure_ascii=False).encode())
        metadata[_KEY] = name.encode()
    return columns.with_metadata(metadata)
