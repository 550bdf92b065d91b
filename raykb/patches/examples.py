"""The labelled pixels that a patch model is fitted on, kept on disk."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO

import numpy as np

from raykb.records import Record

_LEAST_TO_HOLD_OUT, _MOST_HELD_OUT = 50, 1000


@dataclass(frozen=True)
class Examples:
    """Labelled images, numbered by id so that no result depends on how they were listed."""

    pixels: np.ndarray  # uint8 [rows, side, side, 3]
    rows: np.ndarray  # Each example's row in `pixels`.
    labels: np.ndarray  # Each example's label, as a position in `classes`.
    classes: dict[str, int]  # How many examples each label has.
    digest: str = ""  # A hash of the ids and labels.

    @classmethod
    def stored(cls, records: Iterable[Record], side: int, file: IO[bytes]) -> "Examples":
        """Writes the records' pixels to `file`, and maps it into memory.

        An image that comes twice counts once, with the label at its smallest uri.
        """
        seen: dict[str, tuple[str, str, int]] = {}  # Each id's uri, label and row.
        for record in records:
            assert record.pixels is not None
            earlier = seen.get(record.id)
            if not earlier:
                file.write(record.pixels.tobytes())
            row = earlier[2] if earlier else len(seen)
            found = record.location.uri, record.location.label, row
            seen[record.id] = min(found, earlier or found)
        file.flush()
        _, labels, rows = zip(*(seen[id_] for id_ in sorted(seen)), strict=True)
        classes = dict(sorted(Counter(labels).items()))
        numbers = {label: number for number, label in enumerate(classes)}
        return cls(
            pixels=np.memmap(file, np.uint8, "r", shape=(len(seen), side, side, 3)),
            rows=np.array(rows),
            labels=np.array([numbers[label] for label in labels]),
            classes=classes,
            digest=hashlib.sha256(json.dumps([sorted(seen), labels]).encode()).hexdigest(),
        )

    def of(self, numbers: np.ndarray) -> np.ndarray:
        """The pixels of these examples: uint8 [examples, side, side, 3]."""
        return np.asarray(self.pixels[self.rows[numbers]])

    def split(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the training examples, shuffled, and of up to a tenth to hold out."""
        order = np.random.default_rng(seed).permutation(len(self.labels))
        sizes = np.bincount(self.labels)
        share = min(0.1, _MOST_HELD_OUT / len(order)) * (len(order) >= _LEAST_TO_HOLD_OUT)
        by_class = order[self.labels[order].argsort(kind="stable")]
        # Every nth example in class order is held out, so that each class gives its share.
        # A class's only example is never held out.
        due = np.diff(np.floor(share * np.arange(len(order) + 1) + 1e-9)) > 0
        held = by_class[due & (sizes[self.labels[by_class]] > 1)]
        return order[~np.isin(order, held)], held
