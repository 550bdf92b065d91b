"""Several encoders as one: each sees the picture in its own way, and their vectors are joined."""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from raykb.encoders.fingerprint import Fingerprint


class JoinedEncoder:
    def __init__(
        self, joined: Fingerprint, encoders: Sequence[Callable[[np.ndarray], np.ndarray]]
    ) -> None:
        self._shapes = [part.input_shape for part in joined.parts]
        self._lengths = list(map(math.sqrt, joined.shares))
        self._encoders = encoders

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """`pixels` is as `Fingerprint.pixels` lays them out: one part's after another's."""
        ends = np.cumsum([height * width for height, width, _ in self._shapes])
        pieces = np.split(pixels, ends[:-1], axis=1)
        vectors = [
            encode(np.ascontiguousarray(piece).reshape(-1, *shape))
            for encode, piece, shape in zip(self._encoders, pieces, self._shapes, strict=True)
        ]
        return np.concatenate(list(map(operator.mul, vectors, self._lengths)), axis=1)
