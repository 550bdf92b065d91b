"""Everything that a user chooses about a patch model, and the pooling that follows from it."""

import math
from dataclasses import dataclass
from typing import get_args

import numpy as np

from raykb import limits
from raykb.errors import RaykbError
from raykb.io.images import Fit

LINEAR, HIDDEN = "linear", "hidden"
_WIDTHS = {LINEAR: 128, HIDDEN: 2048}
# The published cells, window and stride, for the 27 positions of a 6-pixel patch in 32 pixels.
_POOLING = {LINEAR: (9, 5, 3), HIDDEN: (13, 3, 2)}
_POSITIONS = 27


@dataclass(frozen=True)
class Recipe:
    """The settings of `PatchModel.fit`, which describes each. They are stored in the model."""

    side: int = 32
    patch: int = 6
    entries: int = 2048
    whiten: bool = True
    head: str = LINEAR
    width: int | None = None
    epochs: int | None = None
    mirror: bool = False
    fit: Fit = "crop"
    seed: int = 0

    def __post_init__(self) -> None:
        limits.check_positive(side=self.side, width=self.width, epochs=self.epochs)
        for name, value, least, most in (
            ("side", self.side, 4, limits.PATCH_IMAGE_SIDE),
            ("patch", self.patch, 2, min(self.side, limits.PATCH_SIDE)),
            ("entries", self.entries, 8, limits.PATCH_ENTRIES),
            ("seed", self.seed, 0, 2**32 - 1),
        ):
            if not least <= value <= most:
                raise RaykbError(f"--{name} must be from {least} to {most:,}, not {value}.")
        for name, choice, choices in (
            ("head", self.head, _WIDTHS),
            ("fit", self.fit, get_args(Fit)),
        ):
            if choice not in choices:
                raise RaykbError(f"There is no {name} {choice!r}. Choose {', '.join(choices)}.")

    @property
    def channels(self) -> int:
        """The width of the head's first layer."""
        return self.width or _WIDTHS[self.head]

    def epochs_for(self, images: int) -> int:
        return self.epochs or max(10, min(30, 100_000 // images))

    def pooling(self) -> np.ndarray:
        """How often each position counts in each cell, along one axis: int16 [cells, positions]."""
        cells, window, stride = _POOLING[self.head]
        positions = self.side - self.patch + 1
        weights = np.zeros((cells, positions), np.int16)
        for cell in range(cells):
            start, stop = (
                n * positions / _POSITIONS for n in (cell * stride, cell * stride + window)
            )
            weights[cell, math.floor(start) : math.ceil(stop)] = 1
        if self.head == HIDDEN:
            return weights
        # A 6×6 convolution of 9×9 cells and then an average is one layer on sums of 4×4 cells.
        return np.stack([weights[n : n + 4].sum(axis=0, dtype=np.int16) for n in range(6)])
