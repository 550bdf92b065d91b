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
class BankSettings:
    # From the label that a source gives to what a person has since called that class.
    renames: Mapping[str, str] = field(default_factory=dict)
    index: IndexSetting | None = None

    def with_rename(self, old: str, new: str) -> "BankSettings":
        """Labels that had been renamed to the old name follow it."""
        renames = {old: old, **self.renames}
        renames = {given: new if now == old else now for given, now in renames.items()}
        differing = {given: now for given, now in sorted(renames.items()) if given != now}
        return dataclasses.replace(self, renames=differing)


def path_in(columns: pa.Schema) -> str | None:
    """The settings file within the bank. A version with the default settings has none."""
    name = columns.metadata.get(_KEY)
    return f"{FOLDER}/{name.decode()}" if name else None


@functools.lru_cache(8)  # A file never changes, and most versions share theirs with the one before.
def read(address: str) -> BankSettings:
    values = json.loads(storage.read(address))
    return BankSettings(values["renames"], values["index"] and IndexSetting(**values["index"]))


def write(root: str, settings: BankSettings, columns: pa.Schema) -> pa.Schema:
    """Writes a new file. Returns the schema that names it, for the caller to commit."""
    metadata = {key: value for key, value in columns.metadata.items() if key != _KEY}
    if settings != BankSettings():
        name = f"{uuid.uuid4().hex}.json"
        with storage.replacing(f"{root}/{FOLDER}/{name}") as file:
            file.write_bytes(json.dumps(dataclasses.asdict(settings), ensure_ascii=False).encode())
        metadata[_KEY] = name.encode()
    return columns.with_metadata(metadata)
