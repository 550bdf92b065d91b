"""Noticing a purge, which may take files that are uncommitted or that only old versions use.

Each purge writes a new random mark into the bank. A writer that sees the mark change forgets the
files that it has written, and starts again.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from raykb.errors import StorageError
from raykb.io import storage

T = TypeVar("T")

_FILE = "_purged"


class PurgedError(Exception):
    """A purge came while some work was under way."""


@dataclass(frozen=True)
class PurgeMark:
    """The mark that a bank had at some moment."""

    address: str
    value: bytes

    @classmethod
    def read(cls, address: str) -> "PurgeMark":
        file = f"{address}/{_FILE}"
        return cls(address, storage.read(file) if storage.find(file) else b"")

    def has_changed(self) -> bool:
        return self.read(self.address) != self

    def check(self) -> None:
        """Call this after reading the version to commit on, and before reusing earlier files."""
        if self.has_changed():
            raise PurgedError


def change_mark(address: str) -> None:
    with storage.replacing(f"{address}/{_FILE}") as file:
        file.write_text(uuid.uuid4().hex)


def retry_after_purge(address: str, attempt: Callable[[PurgeMark], T]) -> T:
    """Calls `attempt` with the present mark, and again whenever a purge made it fail."""
    while True:
        mark = PurgeMark.read(address)
        try:
            return attempt(mark)
        except PurgedError:
            continue
        except StorageError:
            if not mark.has_changed():
                raise
