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
    """Numbered in the order of their ids, so that no result depends on how they were listed."""

    pixels: np.ndarray  # uint8 [rows, side, side, 3]
    rows: np.ndarray  # Of each example in `pixels`.
    labels: np.ndarray  # Of each example, as a position in `classes`.
    classes: dict[str, int]  # How many examples each label has.
    digest: str = ""

    @classmethod
    def stored(cls, records: Iterable[Record], side: int, file: IO[bytes]) -> "Examples":
        """An image that comes twice counts once, with the label at its smallest uri."""
        seen: dict[str, tuple[str, str, int]] = {}
        for record in records:
            assert record.pixels is not None
            if not (earlier := seen.get(record.id)):
                file.write(record.pixels.tobytes())
            own = record.location.uri, record.location.label, earlier[2] if earlier else len(seen)
            seen[record.id] = min(own, earlier or own)
        file.flush()
        _, labels, rows = zip(*(seen[id_] for id_ in sorted(seen)), strict=True)
        classes = dict(sorted(Counter(labels).items()))
        numbers = {label: number for number, label in enumerate(classes)}
        return cls(
            np.memmap(file, np.uint8, "r", shape=(len(seen), side, side, 3)),
            np.array(rows),
            np.array([numbers[label] for label in labels]),
            classes,
            hashlib.sha256(json.dumps([sorted(seen), labels]).encode()).hexdigest(),
        )

    def of(self, numbers: np.ndarray) -> np.ndarray:
        return np.asarray(self.pixels[self.rows[numbers]])

    def split(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Examples to learn from, shuffled, and up to a tenth of each class to hold out."""
        order = np.random.default_rng(seed).permutation(len(self.labels))
        sizes = np.bincount(self.labels)
        share = min(0.1, _MOST_HELD_OUT / len(order)) * (len(order) >= _LEAST_TO_HOLD_OUT)
        by_class = order[self.labels[order].argsort(kind="stable")]
        # Every so many, counting on through the classes. A class's only example always stays.
        due = np.diff(np.floor(share * np.arange(len(order) + 1) + 1e-9)) > 0
        held = by_class[due & (sizes[self.labels[by_class]] > 1)]
        return order[~np.isin(order, held)], held
