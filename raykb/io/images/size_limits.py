"""Refusing a picture from its header, before it takes any memory."""

from raykb.errors import UnusableError

_LONGEST_SIDE = 1_000_000  # Pillow's memory grows with a side's length, however thin the picture.


def too_large(most_pixels: int) -> UnusableError:
    return UnusableError(f"over the limit of {most_pixels / 10**6:g} megapixels")


def check_size(width: int, height: int, most_pixels: int) -> None:
    if width * height > most_pixels:
        raise too_large(most_pixels)
    if max(width, height) > _LONGEST_SIDE:
        raise UnusableError(f"over the limit of {_LONGEST_SIDE:,} pixels a side")
