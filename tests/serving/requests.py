"""What the tests send to a server."""

import io
import math

from PIL import Image


def parts(*files):
    return [("image", (f"{number}.png", data)) for number, data in enumerate(files)]


def blank(megapixels, format, mode="RGB", **options):
    """A small file of a large picture."""
    side = math.isqrt(int(megapixels * 10**6))
    Image.new(mode, (side, side), "red").save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()
