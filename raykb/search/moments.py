"""The sums from which a bank's mean and scatter follow."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Vectors are summed as whole numbers of this many steps to the unit. float64 adds those exactly up
# to 500 million samples, so neither the order of edits nor the split into shards leaves a trace.
STEPS = 4096


@dataclass(frozen=True)
class Moments:
    gram: np.ndarray  # [dimension, dimension]
    sums: dict[str, np.ndarray]  # By label.
    counts: Counter[str]

    @classmethod
    def empty(cls, dimension: int) -> "Moments":
        return cls(np.zeros((dimension, dimension)), {}, Counter())

    @classmethod
    def of(cls, vectors: np.ndarray, labels: Sequence[str]) -> "Moments":
        steps = np.rint(vectors.astype(np.float32, copy=False) * STEPS).astype(np.float64)
        rows: dict[str, list[int]] = {}
        for row, label in enumerate(labels):
            rows.setdefault(label, []).append(row)
        sums = {label: steps[members].sum(axis=0) for label, members in rows.items()}
        return cls(steps.T @ steps, sums, Counter(labels))

    def __add__(self, other: "Moments") -> "Moments":
        sums = self.sums | {name: self.sums.get(name, 0) + s for name, s in other.sums.items()}
        return Moments(self.gram + other.gram, sums, self.counts + other.counts)

    def __sub__(self, other: "Moments") -> "Moments":
        counts = self.counts - other.counts
        sums = {label: self.sums[label] - other.sums.get(label, 0) for label in counts}
        return Moments(self.gram - other.gram, sums, counts)

    def digest(self) -> str:
        """Equal for banks with the same vectors under the same labels."""
        state = hashlib.sha256((self.gram + 0.0).tobytes())  # Adding zero drops the sign of a zero.
        for label, count in sorted(self.counts.items()):
            state.update(repr((label, count)).encode() + (self.sums[label] + 0.0).tobytes())
        return state.hexdigest()
