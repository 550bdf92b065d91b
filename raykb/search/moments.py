"""The sums from which a bank's mean and scatter follow."""

import functools
import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

# Vectors are summed as whole numbers of this many steps to the unit. float64 adds those exactly up
# to 500 million samples, so neither the order of edits nor the split into shards leaves a trace.
STEPS = 4096


@functools.cache
def _steps_by_bits() -> np.ndarray:
    """Every float16 in steps, by its bits. A look-up takes one pass, and computing takes four."""
    with np.errstate(invalid="ignore"):
        return np.rint(np.arange(2**16, dtype=np.uint16).view(np.float16).astype(float) * STEPS)


@dataclass(frozen=True)
class Moments:
    gram: np.ndarray  # [dimension, dimension]: XᵀX, where X has a row for each sample.
    sums: dict[str, np.ndarray]  # For each label, the sum of its vectors: [dimension].
    counts: Counter[str]

    @classmethod
    def empty(cls, dimension: int) -> "Moments":
        return cls(np.zeros((dimension, dimension)), {}, Counter())

    @classmethod
    def of(cls, vectors: np.ndarray, labels: Sequence[str]) -> "Moments":
        steps = _steps_by_bits().take(
            vectors.astype(np.float16, copy=False).view(np.uint16), mode="wrap"
        )
        counts = Counter(labels)
        numbers = {label: number for number, label in enumerate(counts)}
        members = [numbers[label] for label in labels], np.arange(len(labels))
        sums = csr_array((np.ones(len(labels)), members), (len(counts), len(labels))) @ steps
        return cls(steps.T @ steps, dict(zip(counts, sums, strict=True)), counts)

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
