"""Whether two samples are plainly one picture, saved twice.

An encoder's vectors can't tell: two products on white are as near as a photo and its copy. So
thumbnails are compared spot by spot, and one spot that differs makes them different pictures.
"""

import io

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from raykb.bank.schema import Content

# Saving again as a JPEG of quality 30 moves a spot by up to 5 of 255 levels.
_MOST_LEVELS = 6
# Resizing moves an edge by a part of a pixel, which changes a spot by a part of the edge's height.
_EDGE_SHARE = 0.1
_LEAST_SIDE = 16  # Smaller than this, too many pictures look the same.
_LEAST_COSINE = 0.9999  # Allows for rounding, and no more.


def same_picture(one: Content, other: Content) -> bool:
    """Samples that came as vectors have no thumbnail, and must have the same vector."""
    if one.thumbnail and other.thumbnail:
        return _same_thumbnail(_opened(one.thumbnail), _opened(other.thumbnail))
    if one.thumbnail or other.thumbnail or one.vector.shape != other.vector.shape:
        return False
    first, second = one.vector.astype(np.float64), other.vector.astype(np.float64)
    return bool(first @ second >= _LEAST_COSINE * np.linalg.norm(first) * np.linalg.norm(second))


def _opened(thumbnail: bytes) -> Image.Image:
    return Image.open(io.BytesIO(thumbnail), formats=["JPEG"]).convert("YCbCr")


def _same_thumbnail(one: Image.Image, other: Image.Image) -> bool:
    small, large = sorted((one, other), key=lambda picture: picture.width * picture.height)
    skew = abs(small.width * large.height - small.height * large.width) / max(large.size)
    if skew > 1.5 or (max(small.size) < _LEAST_SIDE and small.size != large.size):
        return False

    def spots(channel: str, pixels_a_side: int) -> np.ndarray:
        """That channel of both pictures, as [2, height, width]."""
        size = max(1, small.width // pixels_a_side), max(1, small.height // pixels_a_side)
        planes = (picture.getchannel(channel).convert("F") for picture in (small, large))
        return np.array([plane.resize(size, Image.Resampling.BILINEAR) for plane in planes])

    brightness = spots("Y", 2)
    difference = brightness[0] - brightness[1]
    padded = np.pad(brightness, ((0, 0), (1, 1), (1, 1)), mode="edge")
    edges = np.ptp(sliding_window_view(padded, (3, 3), axis=(1, 2)), axis=(3, 4)).min(axis=0)
    if (abs(difference) > _MOST_LEVELS + _EDGE_SHARE * edges).any():
        return False
    # Two dark frames or faint textures differ by few levels, but by as many as they have.
    if difference.std() > 0.5 * brightness.std(axis=(1, 2)).min() + 0.25:
        return False
    # JPEG keeps color more coarsely than brightness.
    return all(np.ptp(spots(color, 6), axis=0).max() <= _MOST_LEVELS for color in ("Cb", "Cr"))
