"""Fits a picture of any shape to a model's fixed input size, or makes its thumbnail."""

import io
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

Fit = Literal["crop", "pad", "squash"]
Box = tuple[float, float, float, float]  # Left, top, right and bottom.
Size = tuple[int, int]  # Width and height.

WHITE = (255, 255, 255)
THUMBNAIL_SIDE = 160


@dataclass(frozen=True)
class Frame:
    """Resizes a picture, and then keeps its centre or pads it.

    Sizes are rounded as in torchvision, timm and open_clip, so a model gets the input that its
    weights were published with.
    """

    size: Size
    fit: Fit
    interpolation: str = "bicubic"
    zoom: float = 1.0  # The share of each resized side that the frame covers.
    fill: tuple[int, ...] = WHITE

    def pixels(self, picture: Image.Image) -> np.ndarray:
        """Returns the model's input for a picture, as uint8 [height, width, 3]."""
        width, height = map(min, self._resized(picture.size), self.size)
        resample = Image.Resampling[self.interpolation.upper()]
        # Resizing only the box keeps a 20000×1 image from growing to gigabytes first.
        seen = picture.resize((width, height), resample, box=self.box(picture.size))
        if seen.size == self.size:
            return np.asarray(seen)
        canvas = Image.new("RGB", self.size, self.fill)
        canvas.paste(seen, ((canvas.width - width) // 2, (canvas.height - height) // 2))
        return np.asarray(canvas)

    def box(self, size: Size) -> Box:
        """The part of a picture of this size that is inside the frame."""
        (left, right), (top, bottom) = map(_centre, size, self._resized(size), self.size)
        return left, top, right, bottom

    def _resized(self, size: Size) -> Size:
        """The size that the whole picture is scaled to, before it is cropped or padded."""
        width, height = size
        target_width, target_height = (int(length / self.zoom) for length in self.size)
        if self.fit == "squash":
            return target_width, target_height
        if self.fit == "crop" and target_width == target_height:
            return target_width * width // min(size), target_height * height // min(size)
        is_wider_than_frame = width * target_height > height * target_width
        if is_wider_than_frame == (self.fit == "pad"):
            return target_width, max(1, round(height * target_width / width))
        return max(1, round(width * target_height / height)), target_height


def _centre(length: int, resized: int, kept: int) -> tuple[float, float]:
    """Where the kept part of a resized side starts and ends, in pixels before the resizing."""
    kept = min(kept, resized)
    start = round((resized - kept) / 2)
    return start * length / resized, (start + kept) * length / resized


def square(picture: Image.Image, side: int, fit: Fit) -> np.ndarray:
    """Fits a picture to a square, as uint8 [side, side, 3]."""
    return Frame((side, side), fit).pixels(picture)


def thumbnail(picture: Image.Image) -> bytes:
    """The whole picture as a small JPEG without metadata."""
    scale = min(1.0, THUMBNAIL_SIDE / max(picture.size))
    width, height = (max(1, round(length * scale)) for length in picture.size)
    small = picture.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2.0)
    small.info.clear()
    buffer = io.BytesIO()
    small.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
