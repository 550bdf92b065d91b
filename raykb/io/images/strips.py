"""Converting a picture to RGB a strip at a time, so that no step takes a full-size copy."""

import math
from collections.abc import Callable, Iterator

from PIL import Image

_STRIP_PIXELS = 250_000
_HUGE_PIXELS, _SHRUNK_PIXELS = 32_000_000, 8_000_000

Strip = tuple[int, int, int, int]  # Left, top, right and bottom.


def shrink_factor(width: int, height: int) -> int:
    pixels = width * height
    return math.ceil(math.sqrt(pixels / _SHRUNK_PIXELS)) if pixels > _HUGE_PIXELS else 1


def strips(width: int, height: int, factor: int = 1) -> Iterator[Strip]:
    """Splits a picture into horizontal strips. Each but the last is a multiple of `factor` high."""
    rows = factor * max(1, _STRIP_PIXELS // (width * factor))
    return ((0, top, width, min(top + rows, height)) for top in range(0, height, rows))


def assemble(
    width: int, height: int, as_rgb: Callable[[Strip], Image.Image], *, shrink: bool
) -> Image.Image:
    """Builds a picture from converted strips. With `shrink`, a huge one comes out smaller."""
    factor = shrink_factor(width, height) if shrink else 1
    picture = Image.new("RGB", (math.ceil(width / factor), math.ceil(height / factor)), None)
    for strip in strips(width, height, factor):
        part = as_rgb(strip)
        picture.paste(part.reduce(factor) if factor > 1 else part, (0, strip[1] // factor))
    return picture
