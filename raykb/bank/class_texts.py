"""The words that stand for each class, and their stored vectors.

Vectors are kept by phrase, in Parquet files that a version's settings list. So classes that share
their words share a vector, and a query needs no text model.
"""

import functools
import re
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raykb import vectors
from raykb.bank import damage
from raykb.bank.settings import FOLDER, BankSettings, Description
from raykb.bank.snapshot import Snapshot
from raykb.errors import StorageError
from raykb.io import storage

_MOST_FILES = 16
_CODE_DIGITS = 4  # In a label with this many digits they are a code, as in "bolt 10432".
_SEPARATORS = re.compile(r"[\s_/]+|(?<=[a-z]{2})(?=[A-Z][a-z])")  # Also those of CamelCase.
_LETTERS = re.compile(r"[^\W\d_]{2}|[^\W\x00-\x7f]")  # Two, or one of a script such as Chinese.
_DIGIT = re.compile(r"\d")


def phrase_of(label: str, descriptions: Mapping[str, Description]) -> str | None:
    """What a text model reads for a class. None for a label without a word, such as a number."""
    if label in descriptions:
        return descriptions[label].text
    parts = [part for part in _SEPARATORS.split(label) if part]
    without_digits = [part for part in parts if not _DIGIT.search(part)]
    if not any(map(_LETTERS.search, without_digits)):
        return None
    return " ".join(without_digits if len(_DIGIT.findall(label)) >= _CODE_DIGITS else parts)


def phrases_of(labels: Iterable[str], descriptions: Mapping[str, Description]) -> set[str]:
    return set(filter(None, (phrase_of(label, descriptions) for label in labels)))


@dataclass(frozen=True)
class ClassTexts:
    """What one version of a bank knows of its classes' words."""

    descriptions: Mapping[str, Description] = field(default_factory=dict)
    vectors: Mapping[str, np.ndarray] = field(default_factory=dict)  # By phrase: [dimension].

    @classmethod
    def of(cls, bank: Snapshot) -> "ClassTexts":
        stored: dict[str, np.ndarray] = {}
        for path in bank.settings.text_files:
            try:
                stored |= _read(f"{bank.root}/{path}")
            except (StorageError, OSError, ValueError) as error:
                is_damaged = not isinstance(error, StorageError)
                damage.check_files(bank, {path: "is damaged"} if is_damaged else {})
                raise
        return cls(bank.settings.descriptions, stored)

    @property
    def awaiting_images(self) -> list[str]:
        """The classes that `describe` made."""
        return [label for label, each in self.descriptions.items() if each.awaits_images]

    def vector_of(self, label: str) -> np.ndarray | None:
        return self.vectors.get(phrase_of(label, self.descriptions) or "")


@functools.lru_cache(_MOST_FILES)  # A file never changes.
def _read(address: str) -> dict[str, np.ndarray]:
    table = pq.read_table(pa.BufferReader(storage.read(address)))
    return dict(zip(table["phrase"].to_pylist(), vectors.from_arrow(table["vector"]), strict=True))


def files_with(bank: Snapshot, further: Mapping[str, np.ndarray]) -> tuple[str, ...]:
    """Writes further vectors. Returns the `text_files` for the caller to commit."""
    files = bank.settings.text_files
    if len(files) < _MOST_FILES:
        return files + write(bank, further)
    return write(bank, {**ClassTexts.of(bank).vectors, **further})


def write(bank: Snapshot, by_phrase: Mapping[str, np.ndarray]) -> tuple[str, ...]:
    """The path of a new file within the bank, or none if there are no vectors."""
    if not by_phrase:
        return ()
    path = f"{FOLDER}/{uuid.uuid4().hex}.parquet"
    column = vectors.to_arrow(np.stack(list(by_phrase.values())).astype(np.float16))
    with storage.replacing(f"{bank.root}/{path}") as file:
        pq.write_table(pa.table({"phrase": list(by_phrase), "vector": column}), file)
    return (path,)


def without_unused(bank: Snapshot, labels: Iterable[str]) -> BankSettings:
    """The settings with nothing left of the words of classes that are gone."""
    texts = ClassTexts.of(bank)
    classes = {*labels, *texts.awaiting_images}
    descriptions = {label: each for label, each in texts.descriptions.items() if label in classes}
    used = phrases_of(classes, descriptions)
    kept = {phrase: vector for phrase, vector in texts.vectors.items() if phrase in used}
    files = bank.settings.text_files if len(kept) == len(texts.vectors) else write(bank, kept)
    return bank.settings.with_texts(descriptions, files)
