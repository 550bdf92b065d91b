"""Which samples belong to a burst: near-copies with one label, such as the frames of a clip."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

ALONE = -1  # The burst number of a sample that is in none.
# Vectors are compared as whole numbers of this many steps to the unit. float32 adds their products
# exactly, so a sample is in the same burst on any machine and in any shard.
_STEPS = 2048


def distances(some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """1 − cosine of unit vectors, as [len(some), len(others)]. Equal vectors are 0 apart."""
    left, right = (np.rint(each.astype(np.float32) * _STEPS) for each in (some, others))
    squares = (left**2).sum(axis=1)[:, None] - 2 * (left @ right.T) + (right**2).sum(axis=1)
    return np.asarray(squares / (2 * _STEPS**2))


@dataclass(frozen=True)
class Burst:
    label: str
    representative: str  # The id of the sample that stands for it. The others are its repeats.
    anchors: np.ndarray  # [anchors, dimension]: samples along it, the representative first.
    radius: float  # A sample of that label belongs to it if it is this near to an anchor.


@dataclass(frozen=True, eq=False)
class Bursts:
    """All the bursts of a bank. A burst's number is its place among them."""

    each: tuple[Burst, ...] = ()

    def __len__(self) -> int:
        return len(self.each)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bursts) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @functools.cached_property
    def digest(self) -> str:
        state = hashlib.sha256()
        for burst in self.each:
            state.update(repr((burst.label, burst.representative, burst.radius)).encode())
            state.update(burst.anchors.tobytes())
        return state.hexdigest()

    @functools.cached_property
    def numbers_by_label(self) -> dict[str, list[int]]:
        numbers: dict[str, list[int]] = {}
        for number, burst in enumerate(self.each):
            numbers.setdefault(burst.label, []).append(number)
        return numbers

    def representatives(self, numbers: Sequence[int]) -> tuple[list[np.ndarray], list[str]]:
        """The vectors and labels that stand for those bursts."""
        return [self.each[n].anchors[0] for n in numbers], [self.each[n].label for n in numbers]

    def is_repeat(self, id_: str, vector: np.ndarray, label: str) -> bool:
        """Whether a sample is in a burst for which another one stands."""
        if label not in self.numbers_by_label:
            return False
        [number] = self.numbers_of(vector[None], label)
        return bool(number != ALONE and self.each[number].representative != id_)

    def numbers_of(self, vectors: np.ndarray, label: str) -> np.ndarray:
        """For the vectors [samples, dimension] of one label, each one's burst number or ALONE."""
        numbers = self.numbers_by_label[label]
        sizes = [len(self.each[number].anchors) for number in numbers]
        anchors = np.concatenate([self.each[number].anchors for number in numbers])
        radii = np.repeat([self.each[number].radius for number in numbers], sizes)
        pairwise = distances(vectors, anchors)  # [samples, anchors]
        pairwise[pairwise > radii] = np.inf
        nearest = np.repeat(numbers, sizes)[pairwise.argmin(axis=1)]
        return np.where(np.isfinite(pairwise.min(axis=1)), nearest, ALONE)
