"""Scales pixel values of more than 8 bits to the 256 levels that a model takes.

A file rarely says which number is white: cameras store 10 or 12 bits in 16, and floats may end at
1, at 255 or anywhere. So white is the smallest usual maximum that holds the picture's values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from raykb.io.images.strips import Strip, assemble, strips

# Whether white follows the picture's values or, in banks of release 0.1.0, their number type.
Scaling = Literal["values", "type"]

SAMPLE_SIDE = 256  # The scale is chosen from a grid of at most this many pixels a side.
_USUAL_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
_OUTLYING_SHARE = 0.001
_OVERSHOOT = 1.1  # Resizing and sharpening leave floats a little above white.


@dataclass(frozen=True)
class Raster:
    """A picture's numbers as its file has them, and what the file says about them."""

    colors: np.ndarray  # [height, width, 1 or 3]
    alpha: np.ndarray | None = None  # [height, width, 1]
    is_premultiplied: bool = False
    is_inverted: bool = False  # Zero is white.
    white: int | None = None  # None if the file does not state its depth.
    no_data: float | None = None  # The value that stands for a missing pixel.

    def as_rgb(self, *, shrink: bool) -> Image.Image:
        height, width, _ = self.colors.shape
        sample = self.colors[:: math.ceil(height / SAMPLE_SIDE), :: math.ceil(width / SAMPLE_SIDE)]
        black, white = (0, self.white) if self.white else range_of_values(sample, self.no_data)
        if self.is_inverted:
            black, white = white, black
        opaque = 0.0 if self.alpha is None else self.white or _full_alpha(self.alpha)

        def convert(strip: Strip) -> Image.Image:
            rows = slice(strip[1], strip[3])
            levels = _levels(self.colors[rows], black, white)
            if self.alpha is not None:
                opacity = _levels(self.alpha[rows], 0, opaque) / 255
                levels = (levels if self.is_premultiplied else levels * opacity) + 255 * (
                    1 - opacity
                )
            return _rgb(levels)

        return assemble(width, height, convert, shrink=shrink)


def grey_converter(image: Image.Image, scaling: Scaling) -> Callable[[Image.Image], Image.Image]:
    """Returns a function that turns a strip in Pillow's mode I or F into RGB.

    Pillow's own conversion would clip the values at 255.
    """
    if scaling == "type":
        black, white = _range_of_type(image)
    else:
        grid = min(image.width, SAMPLE_SIDE), min(image.height, SAMPLE_SIDE)
        sample = _numbers(image.resize(grid, Image.Resampling.NEAREST))
        black, white = range_of_values(sample, image.info.get("transparency"))

    def convert(strip: Image.Image) -> Image.Image:
        if scaling == "type":
            return _rgb(_levels(_finite(strip), black, white))
        values = _numbers(strip)
        is_transparent = values == image.info.get("transparency", np.nan)
        return _rgb(np.where(is_transparent, 255, _levels(values, black, white)))

    return convert


def range_of_values(sample: np.ndarray, no_data: float | None = None) -> tuple[float, float]:
    """Chooses the values that stand for black and white, from pixels [height, width, channels]."""
    values = _ordinary_values(sample, no_data)
    if not values.size:
        return 0, 1
    shares = _OUTLYING_SHARE, 1 - _OUTLYING_SHARE
    low, high = np.quantile(values, shares, method="nearest").tolist()
    # Programs widen 8 bits to 16 by multiplying by 256 or 257. That shows even in a dark picture.
    if low >= 0 and 256 < high <= 65535 and any(not (values % step).any() for step in (256, 257)):
        return 0, 65535
    is_signed = low < -abs(high) / 16  # Noise may dip below zero in any picture.
    magnitude = max(high, -low)
    is_float = sample.dtype.kind == "f"
    if is_float:
        magnitude /= _OVERSHOOT
    if is_float and magnitude <= 1:
        black, white = -1.0 if is_signed else 0.0, 1.0
    elif magnitude > 65535 or (is_float and magnitude < 32):
        black, white = low if is_signed else 0, max(high, 0)
    elif is_signed:
        half = max(128, 2 ** math.ceil(math.log2(magnitude)))
        black, white = -half, half - 1
    else:
        black, white = 0, _usual_white(magnitude)
    # Temperatures and heights lie in a narrow band, which would come out as one flat grey.
    is_narrow = 0 < high - low < (white - black) / 16 and len(np.unique(values)) > 32
    return (low, high) if is_narrow else (black, white)


def _ordinary_values(sample: np.ndarray, no_data: float | None) -> np.ndarray:
    """Drops hot and dead pixels, and the values that mark missing or saturated ones."""
    from scipy import ndimage

    values = sample.astype(np.float64)
    values[np.isnan(values) | (sample == (np.nan if no_data is None else no_data))] = -np.inf
    values = ndimage.median_filter(values, size=(3, 3, 1), mode="nearest")
    values = values[np.isfinite(values)]
    # Placeholders such as -9999 and 65535 are seldom declared, and may cover most of a picture.
    distinct = np.unique(values)
    if len(distinct) > 8:
        return values[(distinct[1] < values) & (values < distinct[-2])]
    return values


def _usual_white(highest: float) -> float:
    return next((white for white in _USUAL_WHITES if highest <= white), highest)


def _full_alpha(alpha: np.ndarray) -> float:
    """The alpha value that stands for fully opaque."""
    highest = float(np.fmax.reduce(alpha, axis=None))
    return 1 if highest <= 1 else _usual_white(highest)


def _range_of_type(image: Image.Image) -> tuple[float, float]:
    """The range of 16 bits, or 0 to 1 for floats, widened to hold every value."""
    black, white = 0.0, 1.0 if image.mode == "F" else 65535.0
    for strip in strips(*image.size):
        values = _finite(image.crop(strip))
        black, white = min(black, float(values.min())), max(white, float(values.max()))
    return black, white


def _numbers(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def _finite(image: Image.Image) -> np.ndarray:
    return np.nan_to_num(_numbers(image), posinf=0, neginf=0)


def _levels(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Scales values so that black is 0 and white is 255. NaN becomes 0."""
    with np.errstate(over="ignore"):
        levels = (values.astype(np.float64) - black) * (255 / (white - black))
    return np.fmin(np.fmax(levels, 0), 255)


def _rgb(levels: np.ndarray) -> Image.Image:
    """Makes a picture of levels [height, width, 1 or 3]."""
    pixels = levels.round().clip(max=255).astype(np.uint8)
    return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]).convert("RGB")
